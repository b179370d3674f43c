# What a slot does when tasks fail on its node. One that fails them at once would otherwise use up the whole sweep.

declare gw_stopped_doubting='' gw_retries_here=''
gw_patience_for_evidence=60
gw_patience_for_own_slots=10
gw_tasks_worth_a_move=100

# Before a slot claims more tasks. Otherwise it sets gw_leave_reason.
gw_may_use_node() {
  local standing=sound
  [[ -z ${GATEWAY_KEEPS_NODE:-} ]] || return 0
  if ((gw_batch_size <= 1)) || [[ -e $gw_folder/nodes/$gw_node/bad ]]; then gw_judge_node "$gw_node"; fi
  if [[ $standing == alone && -z $gw_stopped_doubting ]] && gw_any_task_left; then gw_await_evidence; fi
  if [[ $standing == bad ]]; then gw_leave_reason=node; fi
  gw_may_continue
}

# Where no success elsewhere comes in time, the packer may leave all the same, to try another node.
gw_await_evidence() {
  local since=$SECONDS others
  others=$(gw_ask squeue --jobs="$SLURM_ARRAY_JOB_ID" --states=RUNNING,CONFIGURING --format=%N)
  while [[ $standing == alone ]] && gw_any_may_succeed "$others" && ((SECONDS - since < gw_patience_for_evidence)); do
    gw_may_continue && sleep 0.5 || return 0
    gw_judge_node "$gw_node"
  done
  [[ $standing == alone ]] || return 0
  if { gw_any_may_succeed "$others" || gw_is_worth_a_first_move; } && ! gw_other_slots_go_on; then
    gw_mark_node "$gw_node" suspect
    standing=bad
  else
    gw_stopped_doubting=1
  fi
}

# gw_any_may_succeed NODES: whether another of them has no streak of failures.
gw_any_may_succeed() {
  local node history
  for node in $1; do
    gw_read_history "$gw_folder/nodes/$node/history"
    gw_ends_in_streak "$gw_least_streak" || return 0
  done
  return 1
}

gw_is_worth_a_first_move() {
  local tried=("$gw_folder"/nodes/*/history)
  ((${#tried[@]} == 1 && gw_task_count - gw_cursor >= gw_tasks_worth_a_move))
}

# A task that outlasts the failures shows that the node can run some.
gw_other_slots_go_on() {
  local since=$SECONDS
  while [[ -n $(gw_claims_of "$gw_packer.") ]]; do
    ((SECONDS - since < gw_patience_for_own_slots)) && [[ -z $gw_got_term ]] || return 0
    gw_sleep_briefly
  done
  return 1
}

# After a task's attempt, which may have found too little scratch space. Succeeds if it should try another node.
gw_task_found_node_unfit() {
  local entry fault
  [[ $gw_reason == launch_failed && "$gw_failed_on " != *" $gw_node "* ]] && entry=$(gw_recorded unfit) || return
  fault=$(gw_field fault "$entry")
  gw_mark_node "$gw_node" "unfit.$fault"
  ! gw_is_own_fault "unfit.$fault" && (($(gw_count_unfit_nodes "$fault") < gw_nodes_of_own_fault))
}

# gw_waits_for_another_node INDEX: the task has failed here alone, and no task has succeeded here since.
gw_waits_for_another_node() {
  local gw_task_state gw_attempt GATEWAY_FAILURES gw_failed_on history standing
  [[ -z $gw_retries_here$gw_stopped_doubting${GATEWAY_KEEPS_NODE:-} ]] || return 1
  gw_read_task "$gw_folder/tasks/$1"
  [[ $gw_failed_on == " $gw_node" ]] && gw_read_history "$gw_folder/nodes/$gw_node/history" && [[ $history == *x ]] || return 1
  gw_judge_node "$gw_node"
  [[ $standing != excused ]]
}

# Only such tasks are left. They run here if the node has lately shown that it works. Fails if there are none.
gw_decide_on_retries() {
  local history
  [[ $gw_passed_over == *node* ]] || return 1
  gw_read_history "$gw_folder/nodes/$gw_node/history"
  if [[ $history == *.* ]] && ! gw_ends_in_streak "$gw_least_streak" || gw_other_slots_go_on; then gw_retries_here=1; else gw_leave_reason=node; fi
}

# In the batch script, when its slots have left for that. It exits, or succeeds if they should start again after all.
gw_move_packer() {
  local gw_task_count hint
  gw_count_tasks
  read -r hint 2>/dev/null <"$gw_packers/next"
  if ! gw_any_handed_on && ((10#${hint:-0} >= gw_task_count)); then return 1; fi
  gw_move_off "$gw_node" requeued "Tasks have failed on $gw_node."
  gw_set_outcome '' 0
  # Packers that have yet to come to the sweep's end will find what this one has handed on.
  if gw_is_bad_node "$gw_node" && ((10#${hint:-0} < gw_task_count && ${#gw_follows[@]} == 0)) &&
    gw_any_may_succeed "$(gw_ask squeue --jobs="$SLURM_ARRAY_JOB_ID" --states=RUNNING --format=%N)"; then
    gw_set_outcome launch_failed '' "Tasks fail on $gw_node and succeed elsewhere, so it has left them to the other packers."
    return 1
  fi
  export GATEWAY_KEEPS_NODE=1
}
