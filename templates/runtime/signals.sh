# Slurm signals only the process that it started. These functions carry a signal on to the program.

# Sets family to the processes below $1, parents first, without Apptainer's helpers.
find_family() {
  local -A children=() name_of=()
  local file line pid state parent queue=("$1")
  for file in /proc/[0-9]*/stat; do
    read -r line <"$file" || continue
    pid=${line%% *}
    read -r state parent _ <<<"${line##*) }"
    [[ $state != Z ]] || continue
    line=${line#*(}
    name_of[$pid]=${line%)*}
    children[$parent]+=" $pid"
  done
  family=()
  while ((${#queue[@]})); do
    pid=${queue[0]}
    read -ra line <<<"${children[$pid]:-}"
    queue=("${queue[@]:1}" "${line[@]}")
    case ${name_of[$pid]:-} in
      '' | starter* | squashfuse* | fuse-overlayfs | fuse2fs | gocryptfs) ;;
      *) if [[ $pid != "$1" || -z $contained ]]; then family+=("$pid"); fi ;;
    esac
  done
} 2>/dev/null

any_alive() {
  local pid line
  for pid; do
    if read -r line <"/proc/$pid/stat" && [[ ${line##*) } != Z* ]]; then return 0; fi
  done
  return 1
} 2>/dev/null

# Gives every process of the program TERM, and nearly all of Slurm's KillWait. The rest is for clearing up.
terminate() {
  local since=$SECONDS grace=30
  # A shell dies at once, and Apptainer would then unmount the image under the program that is cleaning up.
  if [[ -n $contained ]]; then kill -STOP "$1"; fi
  find_family "$1"
  kill -TERM "${family[@]}"
  nap_briefly
  if any_alive "${family[@]}" && [[ $(timeout 2 scontrol show config) =~ KillWait\ *=\ *([0-9]+) ]]; then
    grace=${BASH_REMATCH[1]}
  fi
  while any_alive "${family[@]}" && ((SECONDS - since < grace - 1)); do nap_briefly; done
  if any_alive "${family[@]}"; then kill -KILL "${family[@]}"; fi
  if ((${#family[@]} == 0)); then kill -TERM "$1"; fi
  kill -CONT "$1"
} 2>/dev/null

nap_briefly() { sleep 0.1; }
