# A packer: one Slurm job of a packed sweep. Its batch script starts one step, which takes task after task.
# It exits with 0 only if it has left nothing undone and no task has failed.

declare gw_packed gw_late_axis
declare -a gw_follows gw_axes
gw_max_tasks=100000
gw_max_idle_seconds=60

# The batch script, once the attempt is on record. It exits.
gw_run_packer() {
  if mkdir -p "$gw_packers/running" "$gw_packers/handed" && gw_prepare_inputs; then
    setup
    gw_plan_rendezvous
    gw_describe_allocation
    export GATEWAY_DEADLINE=${gw_deadline:-} GATEWAY_TIME_LIMIT=$gw_time_limit
    gw_record running
    while gw_run_packing_step; do :; done
    gw_list_files_at_end
  else
    gw_fail_set_up
  fi
  if [[ -z $gw_reason ]]; then
    gw_close_sweep
    if [[ -e $gw_packers/failed ]]; then gw_reason=exit_code gw_status=1; fi
  fi
  gw_record ended ${gw_reason:+"reason=$gw_reason"} "exit=$gw_status" -- "$gw_message"
  gw_exit_with_outcome
}

# Succeeds if another step should follow. Otherwise it sets gw_reason, unless the packer has done its part.
gw_run_packing_step() {
  local before left delay
  before=$(gw_recorded left | wc -l)
  gw_set_slurm_baseline
  gw_run_step launch packer
  left=$(gw_recorded left | tail -n "+$((before + 1))")
  unset GATEWAY_STEP_WAS_KILLED
  # The kernel, or the site's OOMKillStep, may take the whole step with a task.
  if [[ -z $left && $gw_reason == out_of_memory && -n $(gw_claim_of "$gw_packer") ]]; then
    export GATEWAY_STEP_WAS_KILLED=1
    return 0
  fi
  if [[ -z $left$gw_reason ]]; then gw_set_outcome launch_failed '' "Its record could not be written."; fi
  if [[ -z $left && $gw_reason != preempted ]]; then return 1; fi
  gw_set_outcome ''
  case ${left:-why=preempted} in
    why=done) gw_status=0 ;;
    why=preempted) gw_reason=preempted && gw_requeue_preempted ;;
    why=time)
      gw_reason=timeout
      gw_requeue continue requeued "It continues in a new attempt." "$(gw_delay 1)"
      ;;
    why=idle)
      delay=$(gw_minimum $((30 + 30 * $(gw_attempts_followed_by continue))) 600)
      gw_requeue continue requeued "It gives its node back until more of its parents' tasks have ended." "$(gw_delay "$delay")"
      export GATEWAY_MUST_STAY=1 # The site forbids requeues.
      gw_trap_term
      return 0
      ;;
  esac
  return 1
}

# For the first packer to find that every task has ended. The children start only when no packer is left in Slurm.
gw_close_sweep() {
  local claim waiting priority
  for claim in "$gw_packers"/{running,handed}/[0-9]*; do [[ ! -L $claim ]] || return 0; done
  ln -sT "$gw_packer" "$gw_packers/closed" 2>/dev/null || return 0
  gw_cancel_ruled_out_children
  while read -r waiting priority; do
    if [[ $priority == 0 ]]; then
      timeout 10 scancel "$waiting" # It is held, as after a launch that failed, and would never start.
    else
      timeout 10 scontrol update "JobId=$waiting" TimeLimit=1 # It has only to exit, and Slurm soon finds a minute.
    fi
  done 2>/dev/null < <(gw_waiting_packers)
}

# Prints their ids and priorities. An id stands for a range of them.
gw_waiting_packers() { SLURM_BITSTR_LEN=0 gw_ask squeue --jobs="$SLURM_ARRAY_JOB_ID" --states=PENDING --format='%i %Q'; }

# The step. Its last entry says why it has left.
gw_take_tasks() {
  local gw_leave_reason='' gw_tasks_run=0 gw_longest_task=0 gw_task_count index
  # A second TERM would cut short the grace period of the task that is running.
  trap '[[ -n $gw_got_term ]] || gw_signal_child TERM; gw_interrupted=1 gw_got_term=1' TERM
  trap '' USR1 USR2
  setup >&2
  gw_load_modules
  gw_check_node
  gw_count_tasks
  gw_read_pairs
  if [[ -z $gw_writable$gw_as_root ]]; then gw_inspect_image; fi
  if ((gw_attempt > 1 || ${GATEWAY_STEP_WAS_KILLED:-0})); then
    for index in $(gw_claim_of "$gw_packer"); do gw_run_task "$index"; done
  fi
  while gw_may_continue; do
    if gw_claim_next; then
      gw_run_task "$index"
    elif ((${#gw_deferred[@]})); then
      gw_wait_for_parents
    elif ! gw_take_over; then
      gw_leave_reason='done'
    fi
  done
  gw_leave
}

gw_leave() {
  local gw_attempt=${gw_packer_attempt:-$gw_attempt}
  if [[ $gw_leave_reason == stopped ]]; then
    gw_entry stopped_worker worker=0
    exit 143
  fi
  gw_entry left "why=$gw_leave_reason"
  exit 0
}

# A task starts if it is sure to fit. Where its timeout is most of the packer's, it need only be likely to.
gw_may_continue() {
  local needs=$((2 * gw_longest_task + 1))
  if [[ -n $gw_got_term && -z $gw_leave_reason ]]; then
    if ! gw_is_cancelled && [[ $(gw_ask_state) == grace ]]; then gw_leave_reason=preempted; else gw_leave_reason=stopped; fi
  fi
  if ((${gw_task_timeout:-0} > 0 && 2 * gw_task_timeout <= GATEWAY_TIME_LIMIT)); then needs=$gw_task_timeout; fi
  if [[ -z $gw_leave_reason ]] && ((gw_tasks_run)) && gw_lacks_time "$needs" && gw_any_task_left; then gw_leave_reason='time'; fi
  [[ -z $gw_leave_reason ]]
}

# gw_lacks_time SECONDS: succeeds if the packer has to leave before they are over.
gw_lacks_time() { [[ -n $GATEWAY_DEADLINE ]] && gw_time_has_come $((GATEWAY_DEADLINE - gw_requeue_margin - $1 + 1)); }

# Sets gw_task_count. A late glob is matched by the first packer to get here, or else was by the sweep that it follows.
gw_count_tasks() {
  local position count matches=$gw_folder/matches unreadable=''
  if [[ -n $gw_late_axis && ! -e $matches ]]; then
    if ((${#gw_late_glob[@]})); then gw_check_glob_folder; else gw_await_matches; fi
    gw_until_written gw_list_matches "$matches.$gw_packer"
    gw_check_matches "$matches.$gw_packer" "$unreadable"
    ln "$matches.$gw_packer" "$matches" 2>/dev/null
    rm -f "$matches.$gw_packer"
  fi
  gw_task_count=1
  for position in "${!gw_axes[@]}"; do
    if [[ ${gw_axes[position]%=*} == "$gw_late_axis" ]]; then
      count=$(gw_count_matches "$gw_folder") || gw_cannot_launch "$matches cannot be read."
      gw_axes[position]=$gw_late_axis=$count
    fi
    if [[ -z ${gw_zipped:-} || $position == 0 ]]; then ((gw_task_count *= ${gw_axes[position]#*=})); fi
  done
  ((gw_task_count <= gw_max_tasks)) ||
    gw_cannot_launch "Its glob makes $gw_task_count tasks, and a sweep may have $gw_max_tasks. Narrow the pattern."
}
