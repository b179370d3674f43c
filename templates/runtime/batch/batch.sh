# The batch script: runs one attempt, and exits with its verdict, because Slurm starts dependents on that.

gw_batch() {
  gw_exit_if_spare_copy
  gw_exit_if_over
  gw_exit_if_ruled_out
  gw_set_slurm_baseline
  gw_trap_term
  [[ -d $gw_here ]] || mkdir -p "$gw_here"
  if gw_is_cancelled; then
    timeout 60 scancel "$gw_slurm_id"
    gw_stop
  fi
  if [[ -n ${gw_warning_signal:-}${gw_time_percent:-}$gw_packed ]]; then gw_read_clock; fi
  if ((gw_attempt > 1)) && [[ -n ${SLURM_MEM_PER_GPU:-} ]]; then gw_read_memory_per_gpu; fi
  gw_record started "nodes=$SLURM_JOB_NODELIST" "node=$gw_node" "cpus=${SLURM_CPUS_ON_NODE:-$gw_cpus}" "memory_mb=$gw_memory_mb" \
    "time_limit=$gw_time_limit" "job=$SLURM_JOB_ID" || exit 125
  gw_alert_of_start
  if [[ -n $gw_packed ]]; then gw_run_packer; fi

  local gw_failed_on=''
  export GATEWAY_FAILURES=0 GATEWAY_RESTARTS=0
  if ((gw_attempt > 1)); then gw_read_failures; fi
  if [[ -n $gw_task_index ]] && gw_is_bad_node "$gw_node"; then gw_move_off "$gw_node" requeued "Other tasks have failed on $gw_node."; fi

  gw_run_attempt gw_run_workers
  gw_publish
  gw_finish
}

gw_read_failures() {
  local gw_task_state gw_attempt
  gw_read_task "$gw_here"
}

# The gateway commits to one copy of a job by linking its Slurm id. Any other copy must not run.
gw_exit_if_spare_copy() {
  local claim=$gw_folder/slurm-id id=${gw_slurm_id%_*} committed
  if ((${#gw_axes[@]} && GATEWAY_ARRAY > 0)); then claim+=.$GATEWAY_ARRAY; fi
  [[ -L $claim ]] || ln -s "$id" "$claim" 2>/dev/null
  committed=$(readlink "$claim") || exit 125
  [[ ${committed%%;*} != "$id" ]] || return 0
  echo "gateway: job $SLURM_JOB_ID is a spare copy, and does not run." >&2
  exit 125
}

gw_run_workers() {
  local gw_watchers=(gw_watch_silence)
  setup
  gw_note_checkpoint
  gw_note_inputs
  [[ -n $gw_script ]] || { gw_plan_rendezvous; gw_describe_allocation; }
  if gw_needs_clock; then
    gw_listen_to_clock
    gw_watchers+=(gw_watch_clock)
  fi
  if [[ -n $gw_script ]]; then
    gw_record running
    gw_run_script "${gw_watchers[@]}"
  elif ! gw_needs_prepare || gw_run_step gw_on_every_node prepare "${gw_watchers[@]}"; then
    gw_record running
    if [[ -n $gw_until_leader ]]; then gw_watchers+=(gw_watch_leader); fi
    until gw_run_step launch worker "${gw_watchers[@]}" || ! gw_may_restart_all; do gw_prepare_restart; done
  fi
  trap '' USR1 USR2
  gw_list_files_at_end
}

gw_finish() {
  local blamed
  if gw_has_recorded lost_lines; then gw_note_lost_lines; fi
  gw_note_restarts
  if [[ -z $gw_reason ]]; then
    if [[ -n $gw_task_index ]]; then gw_note_success; fi
    gw_record ended exit=0 ${gw_message:+-- "$gw_message"}
    gw_cancel_ruled_out_children
    gw_alert_of_end
    gw_alert_of_sweep_end
    exit 0
  fi
  gw_blame_node
  gw_alert_of_stall
  gw_requeue_if_allowed
  gw_record ended "reason=$gw_reason" "exit=$gw_status" "worker=$gw_failed_worker" -- "$gw_message"
  if [[ $gw_reason != preempted ]]; then
    gw_alert_of_end
    gw_count_final_failure
    gw_alert_of_sweep_end
  fi
  gw_exit_with_outcome
}

# Slurm is ending this attempt. The record says why, for when Slurm has forgotten, but claims no exit code.
gw_stop() {
  local why
  [[ -z $gw_slot ]] || exit 143 # The packer speaks for its slots.
  case $(gw_slurm_messages) in
    *'DUE TO TIME LIMIT'*) why=timeout ;;
    *'DUE TO PREEMPTION'*) why=preempted ;;
    *'DUE TO NODE FAILURE'*) why=node_failure ;;
    *'DUE TO JOB REQUEUE'*) why=requeued ;;
    *'CANCELLED AT'*) why=cancelled ;;
    *) why=unknown ;;
  esac
  gw_record stopped "reason=$why"
  [[ -n $gw_packed ]] || gw_keep_outputs
  gw_list_files_at_end
  if [[ $why == timeout ]]; then gw_count_final_failure; fi
  exit 143
}
