# shellcheck shell=bash disable=SC2034
# busybox with an entry point, default arguments, a working directory and a variable of its own.
# shellcheck source=cluster-test/images/busybox.sh
. "$(dirname "${BASH_SOURCE[0]}")/busybox.sh"
TAG=greeter:latest
# shellcheck disable=SC2016
CONFIG='{
  "Entrypoint": ["/bin/sh", "-c", "echo \"greeting $0 from $(pwd)\""],
  "Cmd": ["world"],
  "WorkingDir": "/srv",
  "Env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "GREETER_HOME=/srv"]
}'

fill_root() {
  fill_with_busybox "$1"
  mkdir "$1/srv"
}
