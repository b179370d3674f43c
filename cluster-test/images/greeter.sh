# shellcheck shell=bash disable=SC2034
# busybox with an entry point, default arguments, a working directory and a variable of its own.
# Its labels come first, and two of them look like settings.
# shellcheck source=cluster-test/images/busybox.sh
. "$(dirname "${BASH_SOURCE[0]}")/busybox.sh"
TAG=greeter:latest
# shellcheck disable=SC2016
CONFIG='{
  "Labels": {"maintainer": "Greeters <hello@example.org>", "WorkingDir": "/label", "build": "{\"User\":\"label\"}"},
  "ExposedPorts": {"8080/tcp": {}},
  "Entrypoint": ["/bin/sh", "-c", "echo \"greeting $0 from $(pwd)\""],
  "Cmd": ["world"],
  "WorkingDir": "/srv",
  "Env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "GREETER_HOME=/srv"]
}'

fill_root() {
  fill_with_busybox "$1"
  mkdir "$1/srv"
}
