# shellcheck shell=bash disable=SC2034
# A small Debian with bash and Python, standing in for the public image of the same name.
TAG=python:3
CONFIG='{"Cmd":["python3"],"Env":["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin","LANG=C.UTF-8"]}'

fill_root() {
  bootstrap --variant=essential --include=python3,python-is-python3 "${WITHOUT_DOCS[@]}" trixie "$1"
  rm -f "$1/etc/apt/apt.conf.d/99mmdebstrap"
}
