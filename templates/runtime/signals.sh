# Slurm signals only the process that it started. These functions carry a signal on to the program.

# Sets gw_family to the processes below $1, parents first, without Apptainer's helpers.
# Also sets gw_name_of and gw_parent_of.
gw_find_family() {
  local -A children=()
  declare -gA gw_name_of=() gw_parent_of=()
  local file line pid state parent queue=("$1")
  for file in /proc/[0-9]*/stat; do
    read -r line <"$file" || continue
    pid=${line%% *}
    read -r state parent _ <<<"${line##*) }"
    [[ $state != Z ]] || continue
    line=${line#*(}
    gw_name_of[$pid]=${line%)*} gw_parent_of[$pid]=$parent
    children[$parent]+=" $pid"
  done
  gw_family=()
  while ((${#queue[@]})); do
    pid=${queue[0]}
    read -ra line <<<"${children[$pid]:-}"
    queue=("${queue[@]:1}" "${line[@]}")
    case ${gw_name_of[$pid]:-} in
      '' | starter* | squashfuse* | fuse-overlayfs | fuse2fs | gocryptfs) ;;
      *) if [[ $pid != "$1" || -z $gw_contained ]]; then gw_family+=("$pid"); fi ;;
    esac
  done
} 2>/dev/null

gw_any_alive() {
  local pid line
  for pid; do
    if read -r line <"/proc/$pid/stat" && [[ ${line##*) } != Z* ]]; then return 0; fi
  done
  return 1
} 2>/dev/null

# gw_terminate PID [SECONDS]
# Gives every process of the program TERM, and by default nearly all of Slurm's KillWait. The rest is for clearing up.
gw_terminate() {
  local since=$SECONDS grace=${2:-30}
  gw_terminated=1
  # A shell dies at once, and Apptainer would then unmount the image under the program that is cleaning up.
  if [[ -n $gw_contained ]]; then kill -STOP "$1"; fi
  gw_find_family "$1"
  kill -TERM "${gw_family[@]}"
  gw_nap_briefly
  if (($# < 2)) && gw_any_alive "${gw_family[@]}" && [[ $(timeout 4 scontrol show config) =~ KillWait\ *=\ *([0-9]+) ]]; then
    grace=$((BASH_REMATCH[1] < 10 ? BASH_REMATCH[1] : BASH_REMATCH[1] - 3))
  fi
  while gw_any_alive "${gw_family[@]}" && ((SECONDS - since < grace - 1)); do gw_nap_briefly; done
  if gw_any_alive "${gw_family[@]}"; then kill -KILL "${gw_family[@]}"; fi
  # The program has not started yet, and must not.
  if [[ ${#gw_family[@]} == 0 || ${gw_name_of[$1]:-} == bash ]]; then kill -TERM "$1"; fi
  kill -CONT "$1"
} 2>/dev/null

# None of gw_family would catch TERM or die of it. A tee, or a shell that sets no trap and only waits, does not count.
gw_family_ignores_term() {
  local pid
  for pid in "${gw_family[@]}"; do
    if gw_has_signal SigIgn "$pid" TERM || ! gw_any_alive "$pid" || [[ ${gw_name_of[$pid]} == tee ]]; then continue; fi
    gw_is_shell "$pid" && [[ " ${gw_parent_of[*]} " == *" $pid "* ]] && ! gw_has_signal SigCgt "$pid" TERM || return 1
  done
} 2>/dev/null

gw_is_shell() { [[ ${gw_name_of[$1]} =~ ^(ba|da|a|z)?sh$ ]]; }

gw_nap_briefly() { sleep 0.1; }

# gw_deliver SIGNAL PID SECONDS
# Signals the processes that handle the signal. It would kill the others, such as the shell of a string command or tee.
# Fails if none does.
gw_deliver() {
  local pid handlers=() tries
  local -A reached
  # The program may only just have started.
  for ((tries = 0; tries < $3 * 10 && ${#handlers[@]} == 0; tries++)); do
    gw_any_alive "$2" || break
    ((tries == 0)) || gw_nap_briefly
    gw_find_family "$2"
    reached=()
    for pid in "${gw_family[@]}"; do
      # A program's forked helpers inherit its handler, and are its own business.
      if [[ -n ${reached[${gw_parent_of[$pid]}]:-} ]]; then
        reached[$pid]=1
      elif [[ ! ${gw_name_of[$pid]} =~ ^(apptainer|singularity)$ ]] && gw_has_signal SigCgt "$pid" "$1"; then
        handlers+=("$pid")
        gw_is_shell "$pid" || reached[$pid]=1
      fi
    done
  done
  ((${#handlers[@]})) && kill "-$1" "${handlers[@]}"
} 2>/dev/null

# gw_has_signal SET PID SIGNAL: the set is SigCgt for those that it catches, or SigIgn for those that it ignores.
gw_has_signal() {
  local key mask
  while read -r key mask; do
    if [[ $key == "$1:" ]]; then return $((!(16#${mask: -8} >> ($(kill -l "$3") - 1) & 1))); fi
  done <"/proc/$2/status"
  return 1
}
