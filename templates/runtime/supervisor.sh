# The supervisor starts a process, watches it, and reads from the record how it ended. The batch script uses it for its
# steps or for a user's script, and a packer for each of its tasks.

# An attempt's outcome. The reason is empty for a success.
declare gw_reason='' gw_status=0 gw_message='' gw_failed_worker=''
# What traps share with the code that they interrupt. Every trap sets gw_interrupted.
declare gw_child_pid='' gw_interrupted='' gw_got_term='' gw_stopping='' gw_out_of_time=''
declare gw_idle_pipe=''

# gw_run_attempt RUNNER [FILE...]: the function RUNNER runs the workers. The files are removed if they stay empty.
gw_run_attempt() {
  if gw_set_up_attempt; then
    "$1"
    gw_keep_outputs
  else
    gw_fail_set_up
  fi
  gw_remove_unused_files "${@:2}"
}

gw_set_up_attempt() {
  mkdir -p "$gw_here/outputs" "$gw_here/checkpoint" && gw_make_log_folder || return
  # A packer has prepared the inputs once for all of its tasks.
  [[ -n $gw_packed ]] || gw_prepare_inputs || return
  gw_prepare_outputs
}

gw_fail_set_up() { gw_set_outcome launch_failed '' "${gw_message:-Its folders could not be made. Check your disk quota.}"; }

gw_needs_prepare() { [[ ${#gw_prepare[@]} != 0 || -n $gw_writable ]]; }

# gw_start_child COMMAND...: what it prints goes into the record. Only in ( ) is every bash sure to run its EXIT trap.
gw_start_child() {
  ("$@") >>"$gw_here/record" &
  gw_child_pid=$!
}

# gw_start_local_worker COMMAND...: with no srun in between, it and its program would otherwise ignore INT and QUIT.
gw_start_local_worker() {
  set -m
  gw_start_child "$@"
  set +m
}

# gw_supervise [WATCHER...]: waits for the child, and sets gw_status. Meanwhile each watcher runs in the background. It is
# a function that gets the child's pid, and sends a signal when its time has come:
#   USR1 warns the program of the time limit, USR2 stops it as out of time, and TERM stops it as Slurm would.
gw_supervise() {
  local watcher watchers=()
  for watcher; do
    "$watcher" "$gw_child_pid" &
    watchers+=($!)
    disown $!
  done
  gw_await "$gw_child_pid"
  gw_child_pid=''
  if ((${#watchers[@]})); then kill -KILL "${watchers[@]}" 2>/dev/null; fi
}

gw_trap_term() { trap 'gw_stopping=1 gw_interrupted=1' TERM; }

# gw_signal_child SIGNAL: fails if none is running.
gw_signal_child() { kill "-$1" "$gw_child_pid" 2>/dev/null; }

# Waits for a child and sets gw_status. A trapped signal interrupts wait, so this waits again.
gw_await() {
  while :; do
    gw_interrupted=
    wait "$1"
    gw_status=$?
    if [[ -z $gw_interrupted ]] || ((gw_status <= 128)); then return; fi
  done
}

# A sleep that a signal cuts short.
gw_sleep() {
  [[ -z $gw_stopping ]] || return 0
  sleep "$1" &
  wait $! || kill $! 2>/dev/null
}

# gw_idle SECONDS: for a watcher. It waits on a pipe that stays silent, which leaves no sleep process behind.
gw_idle() {
  [[ -n $gw_idle_pipe ]] || exec {gw_idle_pipe}<> <(:) || return
  read -rt "$1" -u "$gw_idle_pipe"
  (($? > 128))
}

# gw_insist SIGNAL PID SECONDS: for a watcher. bash may miss a signal that comes while it runs the trap of another.
gw_insist() {
  local waited
  for ((waited = 0; waited < $3; waited += 2)); do kill "-$1" "$2" 2>/dev/null && gw_idle 2 || return; done
}

gw_is_cancelled() { [[ -e $gw_folder/cancelled || -e $gw_here/cancelled || (-n ${gw_max_failures:-} && -e $gw_folder/given-up) ]]; }

# gw_set_outcome REASON [STATUS [MESSAGE [WORKER]]]
gw_set_outcome() { gw_reason=$1 gw_status=${2:-} gw_message=${3:-} gw_failed_worker=${4:-}; }

# gw_set_outcome_from ENTRY: takes it from a worker's entry "failed".
gw_set_outcome_from() {
  gw_set_outcome "$(gw_field reason "$1")" "$(gw_field exit "$1")" "$(gw_message_of "$1")" "$(gw_field worker "$1")"
}

gw_add_to_message() { gw_message+=${gw_message:+ }$1; }

gw_note_lost_lines() { gw_add_to_message "Its log lost lines to a full disk."; }

# Exits with the code that stands for the outcome. A failure that has no code of its own gets 125.
gw_exit_with_outcome() {
  [[ -n $gw_reason ]] || exit 0
  exit $((gw_status ? gw_status : 125))
}
