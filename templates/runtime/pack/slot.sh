# A slot: one step of a packer, which runs one task at a time. It claims short tasks in batches, which saves processes.

declare gw_late_axis
declare -a gw_follows gw_axes
gw_max_tasks=100000
gw_max_idle_seconds=60
gw_max_batch_size=64

# The step. Its last entry says why it has left.
gw_take_tasks() {
  local gw_leave_reason='' gw_tasks_run=0 gw_longest_task=0 gw_task_count gw_owner=$gw_packer.$gw_slot
  local gw_packer_here=$gw_here gw_packer_attempt=$gw_attempt gw_batch_size=1 gw_claimed=() gw_finished=() gw_passed_over
  # A second TERM would cut short the grace period of the task that is running.
  trap '[[ -n $gw_got_term ]] || gw_signal_child TERM; gw_interrupted=1 gw_got_term=1' TERM
  trap '' USR1 USR2
  trap : PIPE
  gw_take_share || { gw_leave_reason='done' && gw_leave; }
  gw_copy_for_site
  setup >&2
  gw_load_modules
  gw_check_node
  gw_count_tasks
  gw_read_pairs
  if [[ -z $gw_writable$gw_as_root ]]; then gw_inspect_image; fi
  gw_survey_processes
  if [[ -n ${GATEWAY_STEP_WAS_KILLED:-} ]]; then
    mapfile -t gw_claimed < <(gw_claims_of "$gw_owner/")
    gw_claimed=("${gw_claimed[@]#*/}")
    gw_run_batch
    unset GATEWAY_STEP_WAS_KILLED
  fi
  while gw_may_continue && gw_may_use_node; do
    if gw_claim_batch; then
      gw_run_batch
    elif gw_decide_on_retries; then
      continue
    elif [[ $gw_passed_over == *memory* ]]; then
      gw_leave_reason=memory
    elif ((${#gw_deferred[@]})); then
      gw_wait_for_parents
    elif { [[ -n $gw_passed_over ]] || ! gw_await_spare_claims; } && ! gw_take_over; then
      gw_leave_reason='done'
    fi
  done
  gw_leave
}

# Runs the tasks in gw_claimed. Batches grow while they are quick, and shrink towards the sweep's end.
gw_run_batch() {
  local index since=$SECONDS
  if ((${#gw_claimed[@]})); then gw_make_task_folders "${gw_claimed[@]/#/"$gw_folder/tasks/"}"; fi
  while ((${#gw_claimed[@]})); do
    index=${gw_claimed[0]} gw_claimed=("${gw_claimed[@]:1}")
    gw_run_task "$index"
    if ((SECONDS - since > 1)) || ! gw_may_continue; then gw_cut_batch; fi
  done
  if ((${#gw_follows[@]})); then { printf '%(%s)T\n' -1 1<>"$gw_packer_here/busy"; } 2>/dev/null; fi
  gw_release_finished
  ((gw_batch_size = gw_batch_size ? 2 * gw_batch_size : 1))
  while ((gw_batch_size > gw_max_batch_size || gw_batch_size > 1 + (gw_task_count - gw_cursor) / 8)); do ((gw_batch_size /= 2)); done
}

# gw_make_task_folders FOLDER...: with those that each attempt would have to make in them.
gw_make_task_folders() {
  local inner=()
  [[ -n $gw_contained ]] || inner+=("${@/%//outputs}" "${@/%//checkpoint}")
  if ((${#gw_outputs[@]})); then inner+=("${@/%//results}"); fi
  gw_until_written mkdir -p "$@" "${inner[@]}"
}

# A task takes its time, so the rest of its batch is for other slots. The next batch is a single task.
gw_cut_batch() {
  gw_release_finished
  gw_hand_on "${gw_claimed[@]/#/"$gw_owner/"}"
  gw_claimed=() gw_batch_size=0
}

gw_leave() {
  local gw_attempt=$gw_packer_attempt gw_task_index=''
  gw_stop_runner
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
  if [[ -z $gw_leave_reason ]] && ((${#gw_follows[@]})) && [[ -e $gw_packer_here/idle ]]; then gw_leave_reason=idle; fi
  [[ -z $gw_leave_reason ]]
}

# gw_lacks_time SECONDS: succeeds if the packer has to leave before they are over.
gw_lacks_time() { [[ -n $GATEWAY_DEADLINE ]] && gw_time_has_come $((GATEWAY_DEADLINE - gw_requeue_margin - $1 + 1)); }

# Sets gw_task_count. A late glob is matched by the first slot to get here, or else was by the sweep that it follows.
gw_count_tasks() {
  local position count matches=$gw_folder/matches unreadable=''
  if [[ -n $gw_late_axis && ! -e $matches ]]; then
    if ((${#gw_late_glob[@]})); then gw_check_glob_folder; else gw_await_matches; fi
    gw_until_written gw_list_matches "$matches.$gw_owner"
    gw_check_matches "$matches.$gw_owner" "$unreadable"
    ln "$matches.$gw_owner" "$matches" 2>/dev/null
    rm -f "$matches.$gw_owner"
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
