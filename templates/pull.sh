#!/bin/bash
# Pulls one image into the cache, whole or not at all. Runs on the login node, or as a job.
# Without a workspace it works in the job's own $TMPDIR. With one, it stops when its standard input closes.
program=$1 uri=$2 target=$3 digest=$4 auth_file=$5 workspace=$6
shift 6
tied=$workspace
workspace=${workspace:-$TMPDIR/pull}
partial=$target.$HOSTNAME.$$.partial
program=$(command -v "${program:-apptainer}" || command -v "${program:-singularity}") || {
  echo 'Neither Apptainer nor SingularityCE is installed here.' >&2
  exit 127
}

pull() {
  local login hash
  export TMPDIR=$workspace {APPTAINER,SINGULARITY}_{TMPDIR,CACHEDIR}="$workspace"
  if [[ -n $auth_file ]]; then
    login=$(<"$auth_file") || return
    export {APPTAINER,SINGULARITY}_DOCKER_USERNAME="${login%%:*}" {APPTAINER,SINGULARITY}_DOCKER_PASSWORD="${login#*:}"
  fi
  mkdir -m 700 "$workspace" && "$program" pull --disable-cache "$@" "$workspace/image.sif" "$uri" || return
  [[ -n $digest ]] || hash=$(sha256sum <"$workspace/image.sif") || return
  printf '%s %s\n' "${digest:-sha256:${hash%% *}}" "$uri" >"$partial" && mv "$partial" "$target.origin" || return
  # A job may be running the file that another pull has just put there.
  mv "$workspace/image.sif" "$partial" && { mv -n "$partial" "$target" || [[ -e $target ]]; }
}

clean_up() {
  kill -KILL -- "-$puller" ${watcher:+"$watcher"}
  for _ in {1..50}; do
    kill -0 -- "-$puller" || break
    sleep 0.1
  done
  chmod -R u+rwX "$workspace"
  rm -rf "$workspace" "$partial"
} 2>/dev/null

set -m # The pull gets a process group of its own.
pull "$@" </dev/null &
puller=$! watcher=''
trap clean_up EXIT
if [[ -n $tied ]]; then
  {
    read -r _
    kill -KILL -- "-$puller"
  } &
  watcher=$!
  disown "$watcher"
fi
set +m
wait "$puller"
