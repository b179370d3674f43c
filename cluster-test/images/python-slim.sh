# shellcheck shell=bash disable=SC2034
# Like the public image of this name, it has pip and apt. Its packages come from the cluster's own index.
TAG=python:3.13-slim
# With the empty settings that Docker writes, and its labels last.
CONFIG='{
  "Hostname": "", "User": "", "AttachStdin": false,
  "Env": ["PATH=/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG=C.UTF-8"],
  "Cmd": ["python3"], "ArgsEscaped": true, "Volumes": null, "WorkingDir": "", "Entrypoint": null, "OnBuild": null,
  "Labels": {"org.opencontainers.image.title": "python", "org.opencontainers.image.version": "3.13"}
}'

fill_root() {
  bootstrap --variant=apt --include=python3-pip,python3-venv,python-is-python3 "${WITHOUT_DOCS[@]}" trixie "$1"
  rm -f "$1/etc/apt/apt.conf.d/99mmdebstrap" "$1"/usr/lib/python3*/EXTERNALLY-MANAGED
  echo 'deb [trusted=yes] http://packages.test/debian ./' >"$1/etc/apt/sources.list"
}
