# A job's own /tmp, /dev/shm and home on each node, shared by its processes there.

declare gw_scratch_root gw_scratch gw_shm

gw_locate_scratch() {
  local rest=$gw_scratch_root name
  gw_scratch_root=
  # The site's path may name variables that only the node has. They expand, and nothing else does.
  while [[ $rest =~ ^([^$]*)\$\{?([A-Za-z_][A-Za-z0-9_]*)\}?(.*)$ ]]; do
    name=${BASH_REMATCH[2]} rest=${BASH_REMATCH[3]}
    gw_scratch_root+=${BASH_REMATCH[1]}${!name:-}
  done
  gw_scratch_root+=$rest
  if [[ -z $gw_scratch_root ]]; then
    gw_scratch_root=${SLURM_TMPDIR:-${TMPDIR:-/tmp}}
    if gw_is_noexec "$gw_scratch_root" && [[ -w /var/tmp ]] && ! gw_is_noexec /var/tmp; then gw_scratch_root=/var/tmp; fi
  fi
  gw_name_scratch "$SLURM_JOB_ID"
}

# gw_name_scratch ID: with the node's name, since a site's scratch space may be shared.
gw_name_scratch() {
  gw_scratch=$gw_scratch_root/gateway.$gw_job_id.$1.$gw_node.$gw_attempt
  gw_shm=/dev/shm/${gw_scratch##*/}
}

gw_is_noexec() {
  local point options found='' longest=0
  while read -r _ point _ options _; do
    if [[ $1/ == "${point%/}"/* ]] && ((${#point} >= longest)); then found=$options longest=${#point}; fi
  done </proc/self/mounts
  [[ ,$found, == *,noexec,* ]]
}

gw_make_scratch() {
  local path
  [[ -d $gw_scratch_root ]] || mkdir -p "$gw_scratch_root" 2>/dev/null
  mkdir -m 700 "$gw_scratch" "$gw_shm" 2>/dev/null
  for path in "$gw_scratch" "$gw_shm"; do
    [[ -O $path && ! -L $path ]] || gw_node_is_unfit scratch "$path could not be made on $gw_node."
  done
  mkdir -p "$gw_scratch"/{tmp,home}
  # Apptainer refuses to bind one path below /dev onto another, but follows a link.
  ln -sT "$gw_shm" "$gw_scratch/shm" 2>/dev/null
  # The first process on a node checks the space, before any other can use it.
  if ln -sT "$gw_here/record" "$gw_scratch/record" 2>/dev/null; then
    gw_remove_abandoned_scratch
    gw_require_space "$gw_scratch" "$gw_disk_mb" resources.disk
    gw_require_space "$gw_shm" "$gw_shm_mb" resources.shm
  fi
}

gw_require_space() {
  (($2 > 0)) || return 0
  local free
  free=$(df --output=avail --block-size=1M "$1" | tail -n 1)
  ((free >= $2)) || gw_node_is_unfit space "$3 asks for $2M, but ${1%/*} on $gw_node has only $((free))M free. Ask for less."
}

# The last process to leave a node clears up.
gw_leave_scratch() {
  # With parameter servers about, the batch script does it, unless Slurm is stopping the job.
  [[ -z ${gw_servers:-} || -n $gw_stopping ]] || return 0
  : >"$gw_scratch/left.${GATEWAY_RESTARTS:-0}.$SLURM_LOCALID"
  local left=("$gw_scratch/left.${GATEWAY_RESTARTS:-0}".*)
  # So it does where all workers may be restarted, and would need their files.
  [[ -z ${gw_joint_restarts:-} || -n $gw_out_of_time || (-n $gw_stopping && -z $gw_only_step_ends) ]] || return 0
  if ((${#left[@]} >= gw_processes)); then gw_clean_up; fi
} 2>/dev/null

gw_clean_up() {
  (gw_keep_from_scratch)
  gw_remove_scratch "$gw_scratch"
}

gw_remove_scratch() {
  local paths=("/dev/shm/${1##*/}" "$1")
  gw_stop_sharing "$1"
  if [[ -L $1/short ]]; then rm -f "$(readlink "$1/short")"; fi
  rm -rf --one-file-system "${paths[@]}" && return
  chmod -R u+rwX "${paths[@]}"
  # Under "user: root", files may belong to the user's subordinate ids.
  rm -rf --one-file-system "${paths[@]}" || unshare --map-auto --map-root-user rm -rf --one-file-system "${paths[@]}"
} 2>/dev/null

# What an attempt leaves when it is killed outright goes with this user's next job on the node.
gw_remove_abandoned_scratch() {
  local other its_attempt over
  for other in "$gw_scratch_root"/gateway.*."$gw_node".*; do
    [[ $other != "$gw_scratch" && -O $other && ! -L $other && -f $other/record ]] || continue
    its_attempt=${other##*.}
    over="@ [0-9]+ ($its_attempt (ended|stopped)|$((its_attempt + 1)) started) "
    if [[ $(<"$other/record") =~ $over ]]; then gw_remove_scratch "$other"; fi
  done
} 2>/dev/null
