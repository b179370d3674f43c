# Makes one image and puts it into the cache, whole or not at all. Runs on the login node, or as a job.
#
# Reads: program, target, digest, source, unpack_root, needed_mb, marker, and two functions: make_image, which leaves
# $workspace/image.sif, and list_passwords, which ends each with NUL. On the login node, marker names a link to the
# workspace, and the work stops when standard input closes.

# The gateway shows such a line as it stands.
refuse() {
  echo "gateway: $1" >&2
  exit 1
}

free_mb() { df --output=avail --block-size=1M "$1" | { read -r _ && read -r free && echo "$free"; }; }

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
  local cure='Set APPTAINER_TMPDIR, or paths.unpack in the site file, to a folder' free
  local root=${APPTAINER_TMPDIR:-${SINGULARITY_TMPDIR:-${unpack_root:-$(roomiest_local_disk)}}}
  is_plain "$root" || refuse "Apptainer cannot unpack in \"$root\". $cure with an absolute path of plain characters."
  mkdir -p "$root" 2>/dev/null
  [[ -d $root && -w $root ]] || refuse "$root is not a folder that you can write to on $HOSTNAME. $cure that is."
  free=$(free_mb "$root")
  ((free >= needed_mb)) ||
    refuse "Unpacking $source takes at least ${needed_mb}M, and $root on $HOSTNAME has ${free}M free. $cure with room."
  free=$(free_mb "${target%/*}")
  ((free >= needed_mb / 4)) ||
    refuse "$source does not fit into the ${free}M left in ${target%/*}. Run \"gateway image prune\", or move paths.images."
  workspace=$root/gateway-image.$$.$RANDOM$RANDOM
}

make_and_publish() {
  local hash
  export TMPDIR=$workspace {APPTAINER,SINGULARITY}_{TMPDIR,CACHEDIR}="$workspace"
  mkdir -m 700 "$workspace" || return
  # Never on the left of "||" or "&&", which would switch "set -e" off in all that it calls.
  make_image
  [[ $? == 0 && -f $workspace/image.sif ]] || return
  [[ -n $digest ]] || hash=$(sha256sum <"$workspace/image.sif") || return
  printf '%s %s\n' "${digest:-sha256:${hash%% *}}" "$source" >"$partial" && mv "$partial" "$target.origin" || return
  # A job may be running the file that another pull has just put there.
  mv "$workspace/image.sif" "$partial" && { mv -n "$partial" "$target" || [[ -e $target ]]; }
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
