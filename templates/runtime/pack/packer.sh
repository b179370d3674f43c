# A packer: one Slurm job of a packed sweep. Its batch script divides the allocation into slots, and runs a step for each.
# It exits with 0 only if it has left nothing undone and no task has failed.

declare gw_packed gw_slot

# The batch script, once the attempt is on record. It exits.
gw_run_packer() {
  local second_chances=1
  if mkdir -p "$gw_packers/running" "$gw_packers/handed" && gw_prepare_inputs; then
    setup
    gw_plan_rendezvous
    gw_describe_allocation
    gw_divide_allocation
    export GATEWAY_DEADLINE=${gw_deadline:-} GATEWAY_TIME_LIMIT=$gw_time_limit
    gw_record running
    # It may have other slots than before.
    if ((gw_attempt > 1)); then gw_hand_on_claims_of "$gw_packer."; fi
    while gw_run_slots; do :; done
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

# Succeeds if the slots should start again. Otherwise it sets gw_reason, unless the packer has done its part.
gw_run_slots() {
  local before slot ports pids=() pid left
  before=$(gw_recorded left | wc -l)
  rm -f "$gw_here/idle"
  mapfile -t ports < <(gw_free_ports "$GATEWAY_SLOTS")
  trap 'gw_stopping=1 gw_interrupted=1; kill -TERM "${pids[@]}" 2>/dev/null' TERM
  for ((slot = 0; slot < GATEWAY_SLOTS; slot++)); do
    gw_run_slot "$slot" "${ports[slot]}" &
    pids+=($!)
  done
  for pid in "${pids[@]}"; do gw_await "$pid"; done
  gw_trap_term
  [[ -z $gw_stopping ]] || gw_stop
  mapfile -t -s "$before" left < <(gw_recorded left)
  gw_follow_slots "${left[@]}"
}

# gw_run_slot SLOT PORT: runs its step, and sees to it that the record says why the slot has left.
gw_run_slot() {
  local gw_slot=$1 before
  export GATEWAY_SLOT=$1 GATEWAY_PORT=$2
  gw_trap_term
  before=$(gw_recorded left)
  while gw_set_outcome '' && gw_set_slurm_baseline; do
    gw_run_step launch packer
    [[ $(gw_recorded left) == "$before" ]] || return 0
    # The kernel, or the site's OOMKillStep, may take the whole step with a task.
    [[ $gw_reason == out_of_memory && -n $(gw_claims_of "$gw_packer.$gw_slot/") ]] || break
    export GATEWAY_STEP_WAS_KILLED=1
  done
  gw_hand_on_claims_of "$gw_packer.$gw_slot/"
  if [[ $gw_reason == preempted ]]; then
    gw_record left why=preempted
  elif [[ -n $gw_reason ]]; then
    gw_record left why=failed "reason=$gw_reason" "exit=$gw_status" -- "$gw_message"
  fi
}

# gw_follow_slots ENTRY...: does what the gravest of the slots' reasons to leave calls for.
gw_follow_slots() {
  local entry delay
  local -A entry_for=()
  for entry; do entry_for[$(gw_field why "$entry")]=$entry; done
  gw_set_outcome ''
  if [[ -n ${entry_for[preempted]:-} ]]; then
    gw_reason=preempted
    gw_requeue_preempted
  elif [[ -n ${entry_for[time]:-} ]]; then
    gw_reason=timeout
    gw_requeue continue requeued "It continues in a new attempt." "$(gw_no_delay)"
  elif [[ -n ${entry_for[node]:-} ]]; then
    gw_set_outcome '' 0
    gw_move_packer && return
  elif [[ -n ${entry_for[memory]:-} ]]; then
    gw_grow_packer
    return 0
  elif [[ -n ${entry_for[idle]:-} ]]; then
    delay=$(gw_minimum $((30 + 30 * $(gw_attempts_followed_by continue))) 600)
    gw_requeue continue requeued "It gives its node back until more of its parents' tasks have ended." "$(gw_delay "$delay")"
    export GATEWAY_MUST_STAY=1 # The site forbids requeues.
    return 0
  elif [[ -n ${entry_for[failed]:-} ]]; then
    gw_set_outcome_from "${entry_for[failed]}"
    gw_leave_unfit_node
    # The other slots may have left before this one's tasks were handed on.
    if gw_any_handed_on && ((second_chances-- > 0)); then return 0; fi
  elif (($# < GATEWAY_SLOTS)); then
    gw_set_outcome launch_failed '' "Its record could not be written."
  else
    gw_status=0
  fi
  return 1
}

# For the first packer to find that every task has ended. The children start only when no packer is left in Slurm.
gw_close_sweep() {
  local claim waiting priority
  for claim in "$gw_packers"/{running,handed}/[0-9]*; do [[ ! -L $claim ]] || return 0; done
  ln -sT "$gw_packer" "$gw_packers/closed" 2>/dev/null || return 0
  gw_cancel_ruled_out_children
  gw_alert_of_sweep_end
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
