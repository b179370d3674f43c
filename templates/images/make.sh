# Makes one image and puts it into the cache, whole or not at all. Runs on the login node, or as a job.
#
# Reads: program, target, digest, source, unpack_root, needed_mb, marker, logins_file, and two functions: make_image, which leaves
# $workspace/image.sif, and list_passwords, which ends each with NUL. On the login node, marker names a link to the
# workspace, and the work stops when standard input closes.

# The gateway shows such a line as it stands.
refuse() {
  echo "gateway: $1" >&2
  exit 1
}

free_mb() { df --output=avail --block-size=1M "$1" | { read -r _ && read -r free && echo "$free"; }; }

# has_room FOLDER MEGABYTES: df knows nothing of a quota, so the room is taken for a moment, where that is quick.
has_room() {
  local said='' file=$1/gateway-room.$HOSTNAME.$$.partial
  (($(free_mb "$1") > $2)) || return
  if [[ $(stat --file-system --format=%T "$1") != tmpfs ]]; then said=$(LC_ALL=C fallocate --length "$(($2 + 1))M" "$file" 2>&1); fi
  rm -f "$file"
  [[ ! $said =~ No\ space|quota ]]
}

refuse_full_cache() { refuse "$source does not fit into ${target%/*}. Run \"gateway image prune\", or move paths.images."; }

# Prints the least that this process's cgroups allow, in MB, or nothing.
memory_limit_mb() {
  local controllers path file bytes least=''
  while IFS=: read -r _ controllers path; do
    [[ ,$controllers, =~ ^,,$|,memory, ]] || continue
    path=/sys/fs/cgroup${controllers:+/memory}$path
    while [[ $path == /sys/fs/cgroup* ]]; do
      for file in "$path"/memory.{max,high,limit_in_bytes}; do
        if read -r bytes <"$file" && [[ $bytes =~ ^[0-9]{1,15}$ ]] && ((bytes < ${least:-bytes + 1})); then least=$bytes; fi
      done
      path=${path%/*}
    done
  done </proc/self/cgroup
  if [[ -n $least ]]; then echo $((least >> 20)); fi
} 2>/dev/null

# By itself it takes a quarter of the machine's memory, whatever the cgroup allows. Apptainer finds it on PATH, unless it
# has its own, as from 1.4 it may. Then only "build" passes options on.
limit_mksquashfs() {
  local most real options
  most=$(memory_limit_mb)
  [[ -n $most ]] || return 0
  most=$((most / 4 < 64 ? 64 : most / 4 > 1024 ? 1024 : most / 4))
  options="-mem ${most}M -processors $(($(nproc) < most / 32 ? $(nproc) : most / 32))"
  export APPTAINER_MKSQUASHFS_ARGS="$options $APPTAINER_MKSQUASHFS_ARGS"
  real=$(PATH=$PATH:/usr/sbin:/sbin command -v mksquashfs) && mkdir "$workspace/bin" || return 0
  printf '#!/bin/sh\n[ $# -lt 2 ] || set -- "$@" %s\nexec %q "$@"\n' "$options" "$real" >"$workspace/bin/mksquashfs"
  chmod +x "$workspace/bin/mksquashfs" && PATH=$workspace/bin:$PATH
}

# Apptainer's build splits and evaluates the path of its temporary folder.
is_plain() { [[ $1 =~ ^/[A-Za-z0-9_@+./-]*$ ]]; }

# Unpacking on a network file system is slow, or fails. A tmpfs takes memory, so it comes last.
roomiest_local_disk() {
  local folder best='' most=-1 room
  for folder in "${TMPDIR:-}" /var/tmp /tmp "${target%/*}"; do
    is_plain "$folder" && [[ -w $folder && $(findmnt --noheadings --output OPTIONS --target "$folder") != *noexec* ]] || continue
    room=$(free_mb "$folder")
    case $(stat --file-system --format=%T "$folder") in
      tmpfs) room=$((room > needed_mb)) ;;
      ext* | xfs | btrfs | zfs | f2fs | overlayfs) room=$((room > needed_mb ? 2 + room / 1024 : 0)) ;;
      *) continue ;;
    esac
    # The cache's folder is for when no other has room.
    if [[ $folder == "${target%/*}" ]] && ((most > 0)); then break; fi
    if ((room > most)); then best=$folder most=$room; fi
  done
  echo "${best:-/tmp}"
} 2>/dev/null

choose_workspace() {
  local cure='Set APPTAINER_TMPDIR, or paths.unpack in the site file, to a folder'
  local root=${APPTAINER_TMPDIR:-${SINGULARITY_TMPDIR:-${unpack_root:-$(roomiest_local_disk)}}}
  is_plain "$root" || refuse "Apptainer cannot unpack in \"$root\". $cure with an absolute path of plain characters."
  mkdir -p "$root" 2>/dev/null
  [[ -d $root && -w $root ]] || refuse "$root is not a folder that you can write to on $HOSTNAME. $cure that is."
  has_room "$root" "$needed_mb" ||
    refuse "Unpacking $source takes at least ${needed_mb}M, and $root on $HOSTNAME has less room. $cure with more."
  has_room "${target%/*}" $((needed_mb / 4)) || refuse_full_cache
  echo "Unpacking in $root on $HOSTNAME"
  workspace=$root/gateway-image.$$.$RANDOM$RANDOM
}

make_and_publish() {
  local hash
  export TMPDIR=$workspace {APPTAINER,SINGULARITY}_{TMPDIR,CACHEDIR}="$workspace"
  mkdir -m 700 "$workspace" || return
  # The usual level, 9, takes several times as long, for a file that is a little smaller.
  export APPTAINER_MKSQUASHFS_ARGS=${APPTAINER_MKSQUASHFS_ARGS:--comp gzip -Xcompression-level 3}
  limit_mksquashfs
  # Never on the left of "||" or "&&", which would switch "set -e" off in all that it calls.
  make_image
  [[ $? == 0 && -f $workspace/image.sif ]] || return
  [[ -n $digest ]] || hash=$(sha256sum <"$workspace/image.sif") || return
  printf '%s %s\n' "${digest:-sha256:${hash%% *}}" "$source" >"$partial" || refuse_full_cache
  mv "$partial" "$target.origin" || refuse_full_cache
  mv "$workspace/image.sif" "$partial" || refuse_full_cache
  # A job may be running the file that another pull has just put there.
  mv -n "$partial" "$target" || [[ -e $target ]]
}

make_with_passwords_masked() {
  local password masker status
  while IFS= read -r -d '' password; do gw_add_secret "$password"; done < <(list_passwords)
  if ((${#gw_masked[@]})); then
    exec > >(gw_mask) 2>&1
    masker=$!
  fi
  make_and_publish
  status=$?
  exec &>/dev/null
  # A step may have left a server running, which holds the pipe open.
  if [[ -n ${masker:-} ]]; then timeout 3 tail --pid="$masker" --follow --sleep-interval=0.05 /dev/null; fi
  return "$status"
}

clean_up() {
  kill -KILL -- "-$maker" ${watcher:+"$watcher"}
  for _ in {1..50}; do
    kill -0 -- "-$maker" || break
    sleep 0.1
  done
  chmod -R u+rwX "$workspace"
  # A build that was cut short may leave files of the user's subordinate ids.
  rm -rf --one-file-system "$workspace" || unshare --map-auto --map-root-user rm -rf --one-file-system "$workspace"
  rm -f "$partial" ${marker:+"$marker"}
  # A job that Slurm stops may be requeued, and then needs its recipe again.
  if [[ -n ${recipe:-} && -n $marker$finished ]]; then rm -rf "$recipe"; fi
} 2>/dev/null

main() {
  program=$(command -v "${program:-apptainer}" || command -v "${program:-singularity}") || {
    echo 'Neither Apptainer nor SingularityCE is installed here.' >&2
    exit 127
  }
  if [[ -n $logins_file ]]; then export APPTAINER_AUTH_FILE=$logins_file SINGULARITY_AUTHFILE=$logins_file; fi
  choose_workspace
  partial=$target.$HOSTNAME.$$.partial watcher='' finished=''
  if [[ -n $marker ]]; then ln -sfT "$workspace" "$marker"; fi
  set -m # The work gets a process group of its own.
  make_with_passwords_masked </dev/null &
  maker=$!
  trap clean_up EXIT
  if [[ -n $marker ]]; then
    {
      read -r _
      kill -KILL -- "-$maker"
    } &
    watcher=$!
    disown "$watcher"
  fi
  set +m
  wait "$maker"
  local status=$?
  if ((status <= 128)); then finished=yes; fi
  exit $((status != 0))
}
