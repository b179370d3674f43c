# One task of a packed sweep, from its claim to its end. It has the folder and the record that it would have in an array.

# gw_run_task INDEX: runs its attempts until it is over, or hands it on if the slot has to leave.
gw_run_task() {
  local gw_task_index=$1 gw_here=$gw_folder/tasks/$1 gw_logs=${gw_logs:+$gw_logs/tasks/$1}
  local gw_attempt gw_scratch gw_shm gw_reason gw_status gw_message gw_failed_worker gw_task_state GATEWAY_FAILURES gw_failed_on
  if [[ -L $gw_packers/handed/$1 ]]; then rm -f "$gw_packers/handed/$1"; fi
  gw_refresh "$gw_here" # NFS may remember that it had no record.
  while gw_read_task "$gw_here" && [[ $gw_task_state != succeeded && $gw_task_state != failed ]]; do
    gw_set_outcome ''
    if [[ $gw_task_state == open && -n ${GATEWAY_STEP_WAS_KILLED:-} ]]; then
      gw_set_outcome out_of_memory 137
      unset GATEWAY_STEP_WAS_KILLED
      gw_end_task_attempt
    elif ((++gw_attempt)) && gw_is_cancelled; then
      gw_until_written gw_record_line ended reason=by_user
    elif ! gw_parents_have_succeeded "$1"; then
      gw_until_written gw_record_line ended reason=dependency_failed -- "$gw_message"
    elif [[ -z $gw_leave_reason ]] && { [[ $gw_task_state == new ]] || gw_may_retry_here "$1"; }; then
      gw_run_task_attempt
      [[ -n $gw_reason ]] || break
    else
      gw_hand_on "$gw_owner/$1"
      return
    fi
  done
  if [[ $gw_task_state == failed && ! -e $gw_packers/failed ]]; then gw_until_written touch "$gw_packers/failed"; fi
  gw_finished+=("$1")
}

gw_may_retry_here() {
  local need
  ! gw_needs_larger_slot "$1" && ! gw_waits_for_another_node "$1"
}

# gw_read_task FOLDER: sets gw_task_state to new, open, again, succeeded or failed, gw_attempt to its last attempt,
# GATEWAY_FAILURES to the retries that it has spent, and gw_failed_on to the node of each failure, after a space.
gw_read_task() {
  local mark number kind rest interrupted=()
  gw_task_state=new gw_attempt=0 GATEWAY_FAILURES=0 gw_failed_on=''
  while read -r mark _ number kind rest; do
    [[ $mark == @ ]] || continue
    rest=" ${rest%% -- *} "
    case $kind$rest in
      started*) gw_task_state=open gw_attempt=$number ;;
      ended*' next='*) gw_task_state=again interrupted[number]=$rest ;;
      ended*' reason='*) gw_task_state=failed ;;
      ended*' exit=0 '*) gw_task_state=succeeded ;;
    esac
  done 2>/dev/null <"$1/record"
  for rest in "${interrupted[@]}"; do gw_count_failure "$rest"; done
}

# gw_count_failure FIELDS: the first failure on a bad node spends no retry, also if the node was found out only later.
gw_count_failure() {
  local node=''
  if [[ $1 =~ \ node=([^ ]+) ]]; then node=${BASH_REMATCH[1]}; fi
  if [[ $1 == *' next=retry '* ]] && { [[ -z $node || "$gw_failed_on " == *" $node "* ]] || ! gw_is_bad_node "$node"; }; then
    ((++GATEWAY_FAILURES))
  fi
  gw_failed_on+=${node:+ $node}
}

# After a full disk the record may end in half a line.
gw_record_line() { gw_entry "$@" >>"$gw_here/record" || { echo >>"$gw_here/record" && false; }; }

gw_run_task_attempt() {
  local gw_task_began gw_task_interrupted='' gw_lost_lines='' gw_task_timeout=${gw_task_timeout:-0}
  gw_grow_timeout
  gw_until_written gw_record_line started "nodes=$SLURM_JOB_NODELIST" "node=$gw_node" "cpus=$gw_cpus" "memory_mb=$gw_memory_mb" \
    "time_limit=${gw_task_timeout:-0}" "job=$SLURM_JOB_ID" "packer=$gw_packer" "run=$gw_packer_attempt"
  gw_task_began=$SECONDS
  if gw_gather_groups; then gw_run_warm_or_cold; else gw_fail_set_up; fi
  gw_remove_groups
  if [[ -n $gw_lost_lines ]]; then gw_note_lost_lines; fi
  ((++gw_tasks_run, gw_longest_task = SECONDS - gw_task_began > gw_longest_task ? SECONDS - gw_task_began : gw_longest_task))
  gw_end_task_attempt
}

gw_run_warm_or_cold() {
  gw_note_inputs
  gw_warm_up
  gw_task_began=$SECONDS
  gw_note_task_start
  if [[ -n $gw_runner ]]; then
    gw_run_warm_attempt
  else
    gw_cut_batch
    gw_name_scratch "$SLURM_JOB_ID-$gw_task_index"
    gw_run_attempt gw_run_task_workers "${gw_logs:-$gw_here}/$gw_attempt".0.{out,err}
  fi
  gw_publish
}

gw_run_task_workers() {
  local gw_packer_ends_first=''
  gw_tell_waiters
  if ((${gw_task_timeout:-0} == 0)) || gw_lacks_time "$gw_task_timeout"; then gw_packer_ends_first=1; fi
  if gw_needs_prepare; then gw_run_task_worker prepare; fi
  if [[ -z $gw_reason$gw_task_interrupted ]]; then gw_run_task_worker worker; fi
  if [[ -z $gw_runner && -e $gw_scratch ]]; then gw_clean_up >>"$gw_here/record"; fi
  if [[ -n $gw_task_interrupted ]]; then gw_reason=requeued; fi
}

# gw_run_task_worker ROLE: sets the outcome, or else gw_task_interrupted if the task was stopped for the packer's sake.
gw_run_task_worker() {
  local failure
  gw_start_local_worker gw_task_worker "$1"
  gw_supervise gw_watch_task gw_watch_silence 2>/dev/null
  if gw_has_recorded lost_lines; then gw_lost_lines=1; fi
  if gw_has_recorded preempted; then gw_leave_reason=preempted; fi
  gw_has_recorded failed || ((gw_status != 0)) || return 0
  failure=$(gw_recorded failed)
  if [[ -z $failure ]] && gw_is_cancelled; then
    gw_set_outcome by_user
    return
  fi
  if [[ -n $gw_got_term || $gw_leave_reason == preempted ]]; then
    gw_task_interrupted=1
  elif [[ -n $gw_packer_ends_first ]] && gw_lacks_time 0; then
    gw_leave_reason='time'
    # The first task has had all the time that a packer can give.
    if ((gw_tasks_run > 0)); then gw_task_interrupted=1; fi
  fi
  if [[ -n $gw_task_interrupted ]]; then
    gw_status=''
  elif [[ $failure != *reason=out_of_memory* ]] && gw_set_outcome_if_stalled; then
    return
  elif [[ -n $failure ]]; then
    gw_set_outcome_from "$failure"
  else
    gw_reason=exit_code
  fi
}

gw_task_worker() {
  gw_role=$1
  gw_copy_for_site
  gw_worker
}

# A watcher, which does for a task what Slurm does for a job. It also passes on a TERM that came before the worker.
gw_watch_task() {
  while gw_idle 1; gw_any_alive "$1"; do
    gw_refresh "$gw_here"
    if [[ -n $gw_got_term ]] || gw_is_cancelled; then
      kill -TERM "$1"
      return
    elif ((${gw_task_timeout:-0} > 0 && SECONDS - gw_task_began > gw_task_timeout)) || gw_lacks_time 0; then
      kill -USR2 "$1"
      return
    fi
  done
} >/dev/null

gw_end_task_attempt() {
  local blamed='' growth='' words='' entry=(ended "reason=$gw_reason" "exit=$gw_status")
  gw_may_continue
  if [[ -n $gw_reason ]]; then
    gw_blame_node
    gw_alert_of_stall
  fi
  if [[ -n $blamed ]]; then entry+=("node=$blamed") && gw_cut_batch; fi
  if [[ -z $gw_reason ]]; then
    gw_note_success
    gw_until_written gw_record_line ended exit=0 ${gw_message:+-- "$gw_message"}
  elif [[ -n ${gw_task_interrupted:-} && $gw_leave_reason == stopped ]]; then
    gw_record_line stopped reason=unknown # The packer's own end says why.
  elif [[ -n ${gw_task_interrupted:-} ]]; then
    if [[ $gw_leave_reason == preempted ]]; then entry[1]=reason=preempted; fi
    gw_until_written gw_record_line "${entry[@]}" next=resume -- "It is handed on."
  elif [[ -n $blamed ]] && gw_task_found_node_unfit; then
    gw_until_written gw_record_line "${entry[@]}" next=move -- "$gw_message It is handed on."
    gw_leave_reason=${gw_leave_reason:-node}
  elif [[ -n $blamed ]] && gw_note_failure "$blamed"; then
    gw_until_written gw_record_line "${entry[@]}" next=move -- "${gw_message:+$gw_message }$(gw_why_node_is_bad "$blamed")"
    gw_leave_reason=${gw_leave_reason:-node}
  elif [[ $gw_reason != by_user ]] && gw_may_retry; then
    gw_plan_task_growth
    gw_until_written gw_record_line "${entry[@]}" next=retry ${growth:+"$growth"} -- "$(gw_retry_message)$words"
    gw_wait_for_retry "${gw_retry_delay:-0}"
  else
    gw_until_written gw_record_line "${entry[@]}" -- "$gw_message"
    gw_alert_of_end
    gw_count_final_failure
  fi
}

# gw_wait_for_retry SECONDS
gw_wait_for_retry() {
  local until=$((SECONDS + $1))
  if (($1 > 0)); then gw_cut_batch; fi
  while ((SECONDS < until + ($1 > 0))) && gw_may_continue && ! gw_is_cancelled; do sleep 1; done
}
