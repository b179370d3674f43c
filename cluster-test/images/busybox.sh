# shellcheck shell=bash disable=SC2034
# The smallest useful image: sh and the applets, no bash, no entry point.
TAG=busybox:latest
CONFIG='{"Cmd":["sh"],"Env":["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"]}'

fill_root() { fill_with_busybox "$1"; }

fill_with_busybox() {
  local applet
  bootstrap --variant=extract --include=busybox-static trixie "$WORK/busybox"
  mkdir -p "$1"/{bin,dev,etc,home,proc,root,sys,tmp,usr/bin,var/tmp}
  chmod 1777 "$1/tmp" "$1/var/tmp"
  cp "$WORK/busybox/usr/bin/busybox" "$1/bin/"
  for applet in $("$1/bin/busybox" --list); do
    [[ $applet == busybox ]] || ln -s busybox "$1/bin/$applet"
  done
  ln -s ../../bin/busybox "$1/usr/bin/env"
  echo 'root:x:0:0:root:/root:/bin/sh' >"$1/etc/passwd"
  echo 'root:x:0:' >"$1/etc/group"
}
