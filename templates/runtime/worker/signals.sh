# Slurm signals only the process that it started. These functions carry a signal on to the program.

declare gw_terminated='' gw_preempted='' gw_sending_warning='' gw_warned='' gw_only_step_ends=''

# Sets pids to the processes below $1, parents first, without Apptainer's helpers, and fills the maps name_of and parent_of.
# Each caller has its own three, since a trap may call this while another caller still uses them.
gw_find_processes() {
  local -A children=()
  local pid name state parent group ticks all queue=("$1") below
  pids=() name_of=() parent_of=()
  # A node with many slots has many processes, and the step's own are few.
  if [[ -n $gw_step_processes ]]; then mapfile -t all <"$gw_step_processes"; else all=(/proc/[0-9]*); fi
  for pid in "${all[@]#/proc/}"; do
    gw_read_process "$pid" && [[ $state != Z ]] || continue
    name_of[$pid]=$name parent_of[$pid]=$parent
    children[$parent]+=" $pid"
  done
  while ((${#queue[@]})); do
    pid=${queue[0]}
    read -ra below <<<"${children[$pid]:-}"
    queue=("${queue[@]:1}" "${below[@]}")
    if [[ -z ${name_of[$pid]:-} ]] || gw_is_apptainers "${name_of[$pid]}"; then continue; fi
    if [[ $pid != "$1" ]] || ! gw_program_has_starter; then pids+=("$pid"); fi
  done
} 2>/dev/null

# gw_read_process PID: sets name, state, parent, group, and the ticks since boot at which it started.
gw_read_process() {
  local line
  read -r line <"/proc/$1/stat" || return
  name=${line#*(} name=${name%)*}
  # shellcheck disable=SC2086 # The fields are numbers.
  set -- ${line##*) }
  state=$1 parent=$2 group=$3 ticks=${20}
} 2>/dev/null

gw_is_apptainers() { [[ $1 =~ ^(starter(-suid)?|appinit|squashfuse(_ll)?|fuse-overlayfs|fuse2fs|gocryptfs)$ ]]; }

# The process that we know is then not the program itself, but Apptainer or a runner.
gw_program_has_starter() { [[ -n $gw_contained$gw_runner ]]; }

gw_any_alive() {
  local pid name state parent group ticks
  for pid; do
    if gw_read_process "$pid" && [[ $state != Z ]]; then return 0; fi
    # Under hidepid, /proc does not show a setuid starter.
    if [[ ! -e /proc/$pid ]] && kill -0 "$pid" 2>/dev/null; then return 0; fi
  done
  return 1
}

# gw_terminate PID [SECONDS]
# Gives every process of the program TERM, or its image's STOPSIGNAL, and by default nearly all of Slurm's KillWait. The
# rest is for clearing up.
gw_terminate() {
  local since=$SECONDS grace=${2:-30} pids
  local -A name_of parent_of
  gw_terminated=1
  # A shell dies at once, and Apptainer would then unmount the image under the program that is cleaning up.
  if gw_program_has_starter; then kill -STOP "$1"; fi
  gw_find_processes "$1"
  kill "-${gw_image_stop_signal:-TERM}" "${pids[@]}"
  kill -CONT "${pids[@]}"
  gw_sleep_briefly
  if (($# < 2)) && gw_any_alive "${pids[@]}" && [[ $(timeout 4 scontrol show config) =~ KillWait\ *=\ *([0-9]+) ]]; then
    grace=$((BASH_REMATCH[1] < 10 ? BASH_REMATCH[1] : BASH_REMATCH[1] - 3))
  fi
  while gw_any_alive "${pids[@]}" && ((SECONDS - since < grace - 1)); do gw_sleep_briefly; done
  if gw_any_alive "${pids[@]}"; then kill -KILL "${pids[@]}"; fi
  # The program has not started yet, and must not.
  if [[ ${#pids[@]} == 0 || ${name_of[$1]:-} == bash ]]; then kill -TERM "$1"; fi
  kill -CONT "$1"
} 2>/dev/null

gw_is_shell() { [[ $1 =~ ^(ba|da|a|z)?sh$ ]]; }

gw_sleep_briefly() { sleep 0.1; }

# gw_signal_handlers SIGNAL PID SECONDS
# Signals the processes that handle the signal. It would kill the others, such as the shell of a string command or tee.
# Fails if none does.
gw_signal_handlers() {
  local pid pids handlers=() tries
  local -A reached name_of parent_of
  # The program may only just have started.
  for ((tries = 0; tries < $3 * 10 && ${#handlers[@]} == 0; tries++)); do
    gw_any_alive "$2" || break
    ((tries == 0)) || gw_sleep_briefly
    gw_find_processes "$2"
    reached=()
    for pid in "${pids[@]}"; do
      # A program's forked helpers inherit its handler, and are its own business.
      if [[ -n ${reached[${parent_of[$pid]}]:-} ]]; then
        reached[$pid]=1
      elif [[ ! ${name_of[$pid]} =~ ^(apptainer|singularity)$ ]] && gw_has_signal SigCgt "$pid" "$1"; then
        handlers+=("$pid")
        gw_is_shell "${name_of[$pid]}" || reached[$pid]=1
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

# A worker's answer to TERM. In a grace period the program has all of it, and Slurm's second TERM ends it.
gw_handle_term() {
  local state=''
  gw_interrupted=1
  # A packed task hears of a cancel from Slurm and from its watcher. A second TERM could interrupt the program's cleanup.
  [[ -z $gw_stopping ]] || return 0
  # Long enough for a busy controller, and short enough that the program gets TERM within a KillWait of 10.
  [[ -n $gw_preempted ]] || gw_is_cancelled || state=$(gw_ask_state 7)
  if [[ $state != grace ]]; then
    gw_stopping=1
    if [[ $state == running ]]; then gw_only_step_ends=1; fi
    if [[ -n $gw_program ]]; then gw_terminate "$gw_program"; fi
    return
  fi
  gw_preempted=1
  local spared=''
  if [[ -n $gw_program ]] && gw_needs_no_term; then spared=1; fi
  gw_entry preempted "worker=$gw_worker_index"
  if [[ -n ${gw_warning_signal:-} ]]; then gw_warn_program 3; fi
  if [[ -n $gw_program && -z $spared$gw_warned$gw_sending_warning ]]; then gw_terminate "$gw_program" $((365 * 86400)); fi
}

# A worker's answer to USR2, which says that its time is up, or that the job has stalled.
gw_handle_out_of_time() {
  gw_interrupted=1
  [[ -z $gw_out_of_time ]] || return 0 # A second signal would cut the stacks short.
  gw_out_of_time=1
  [[ -n $gw_program ]] || return 0
  if gw_may_stall && gw_has_recorded stalled; then gw_dump_program; fi
  gw_terminate "$gw_program" 4
}

# The program has just finished, or ignores TERM, which would only kill the shell around it. Its exit code then holds.
gw_needs_no_term() {
  local pid pids looks
  local -A name_of parent_of ignores=()
  # At some sites Slurm signals every process, and there is no telling which have died. The sampler is one of them.
  [[ -z $gw_sampler_pid ]] || gw_any_alive "$gw_sampler_pid" || return 1
  for ((looks = 0; looks < 3; looks++)); do
    gw_find_processes "$gw_program"
    ((${#pids[@]})) || [[ -z $gw_contained || -s $(gw_start_mark) ]] || return 1
    # None may catch TERM or die of it. A tee, or a shell that sets no trap and only waits, does not count.
    for pid in "${pids[@]}"; do
      # One that has ended meanwhile has ignored what its parent does.
      if gw_has_signal SigIgn "$pid" TERM || { [[ -n ${ignores[${parent_of[$pid]}]:-} ]] && ! gw_any_alive "$pid"; }; then
        ignores[$pid]=1
        continue
      fi
      [[ ${name_of[$pid]} != tee ]] || continue
      gw_is_shell "${name_of[$pid]}" && [[ " ${parent_of[*]} " == *" $pid "* ]] && ! gw_has_signal SigCgt "$pid" TERM && continue
      # It may have been the program's last, or one of many in a loop.
      gw_any_alive "$pid" || continue 2
      return 1
    done
    return 0
  done
  return 1
} 2>/dev/null

# gw_warn_program SECONDS: how long it may take to set up its handler.
gw_warn_program() {
  [[ -n $gw_program && -z $gw_sending_warning$gw_warned ]] || return 0
  gw_sending_warning=1 # The trap may run meanwhile, and a second signal could interrupt the saving.
  if gw_signal_handlers "${gw_warning_signal:-USR1}" "$gw_program" "$1" && [[ -n ${gw_warning_signal:-} ]]; then
    gw_warned=1
    gw_entry warned "worker=$gw_worker_index"
  fi
  gw_sending_warning=''
}
