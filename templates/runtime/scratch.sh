# A job's own /tmp, /dev/shm and home on each node, shared by its processes there.

locate_scratch() {
  local rest=$scratch_root name
  scratch_root=
  # The site's path may name variables that only the node has. They expand, and nothing else does.
  while [[ $rest =~ ^([^$]*)\$\{?([A-Za-z_][A-Za-z0-9_]*)\}?(.*)$ ]]; do
    name=${BASH_REMATCH[2]} rest=${BASH_REMATCH[3]}
    scratch_root+=${BASH_REMATCH[1]}${!name:-}
  done
  scratch_root+=$rest
  scratch_root=${scratch_root:-${SLURM_TMPDIR:-${TMPDIR:-/tmp}}}
  scratch=$scratch_root/gateway.$job_id.$SLURM_JOB_ID.$attempt
  shm=/dev/shm/${scratch##*/}
}

make_scratch() {
  local path
  mkdir -p "$scratch_root" 2>/dev/null
  for path in "$scratch" "$shm"; do
    mkdir -m 700 "$path" 2>/dev/null
    [[ -O $path && ! -L $path ]] || cannot_launch "$path could not be made on $node."
  done
  mkdir -p "$scratch"/{tmp,home}
  # Apptainer refuses to bind one path below /dev onto another, but follows a link.
  ln -sT "$shm" "$scratch/shm" 2>/dev/null
  # The first process on a node checks the space, before any other can use it.
  if ln -sT "$here/record" "$scratch/record" 2>/dev/null; then
    remove_abandoned_scratch
    require_space "$scratch" "$disk_mb" resources.disk
    require_space "$shm" "$shm_mb" resources.shm
  fi
}

require_space() {
  (($2 > 0)) || return 0
  local free
  free=$(df --output=avail --block-size=1M "$1" | tail -n 1)
  ((free >= $2)) || cannot_launch "$3 asks for $2M, but ${1%/*} on $node has only $((free))M free. Ask for less."
}

# The last process to leave a node clears up.
leave_scratch() {
  # With parameter servers about, the batch script does it, unless Slurm is stopping the job.
  [[ -z ${servers:-} || -n $stopping ]] || return 0
  : >"$scratch/left.$SLURM_LOCALID"
  local left=("$scratch"/left.*)
  if ((${#left[@]} >= processes)); then clean_up; fi
} 2>/dev/null

clean_up() {
  each_output copy_from_scratch
  remove_scratch "$scratch"
}

remove_scratch() {
  local paths=("/dev/shm/${1##*/}" "$1")
  rm -rf --one-file-system "${paths[@]}" && return
  chmod -R u+rwX "${paths[@]}"
  # Under "user: root", files may belong to the user's subordinate ids.
  rm -rf --one-file-system "${paths[@]}" || unshare --map-auto --map-root-user rm -rf --one-file-system "${paths[@]}"
} 2>/dev/null

# What an attempt leaves when it is killed outright goes with this user's next job on the node.
remove_abandoned_scratch() {
  local other its_attempt over
  for other in "$scratch_root"/gateway.*.*.*; do
    [[ $other != "$scratch" && -O $other && ! -L $other && -f $other/record ]] || continue
    its_attempt=${other##*.}
    over="@ [0-9]+ ($its_attempt (ended|stopped)|$((its_attempt + 1)) started) "
    if [[ $(<"$other/record") =~ $over ]]; then remove_scratch "$other"; fi
  done
} 2>/dev/null
