# One process of the job, as srun starts it on a node.

# Both are the program's pid. The first is empty unless it is running.
declare gw_program='' gw_process_group=''

gw_worker() {
  trap gw_handle_term TERM
  trap 'gw_interrupted=1; gw_warn_program 3' USR1
  trap gw_handle_out_of_time USR2
  trap 'gw_stop_sampler; gw_release_ports; [[ -n $gw_runner ]] || gw_leave_scratch' EXIT
  if [[ -n $gw_script ]]; then gw_forward_signals gw_program; fi
  # A slot has done these once for all of its tasks.
  [[ -n $gw_packed ]] || { setup >&2; gw_load_modules; gw_check_node; }
  [[ -n $gw_runner ]] || gw_make_scratch
  if [[ -z $gw_packed || -n $gw_writable$gw_as_root ]]; then gw_inspect_image; fi
  gw_note_if_fabric_is_unused
  gw_share_container
  if [[ $gw_role == worker && $gw_process_index == 0 && -z $gw_packed ]]; then
    gw_claim_ports
    export -p >"$gw_scratch/variables.new" && mv "$gw_scratch/variables.new" "$gw_scratch/variables"
  fi
  gw_start_sampler
  if [[ $gw_role == prepare ]]; then gw_run_prepare; else gw_run_command; fi
}

gw_run_prepare() {
  if ((${#gw_prepare[@]})); then
    gw_run_program "${gw_prepare[@]}"
    [[ -z $gw_reason ]] || gw_fail "${gw_reason/exit_code/prepare_failed}" "$gw_status" "$gw_message"
  fi
  trap - EXIT # What it left in /tmp and the home is for the workers.
}

gw_run_command() {
  local gw_restarts=0
  until gw_run_program "${gw_command[@]}" && [[ -z $gw_reason ]]; do
    # A failure may follow from the leader's end, of which this worker has yet to hear.
    if gw_follows_the_leader && [[ $gw_reason == exit_code && -z $gw_out_of_time ]]; then gw_sleep 3; fi
    if [[ -n $gw_out_of_time ]] && { [[ $gw_role == server ]] || gw_follows_the_leader; }; then return; fi
    if [[ -n $gw_warned$gw_out_of_time$gw_preempted || $gw_reason == launch_failed ]] || ! gw_exit_code_is_retried ||
      ((gw_restarts++ >= ${gw_replica_retries:-0})); then
      if gw_lost_a_peer; then gw_sleep 3; fi
      gw_fail "$gw_reason" "$gw_status" "$gw_message"
    fi
    gw_entry restarted "worker=$gw_worker_index" "node=$gw_node" "reason=$gw_reason" "exit=$gw_status"
    # What the failed try left running would keep its GPUs and its port.
    kill -KILL -- "-$gw_process_group" 2>/dev/null
    gw_sleep "${gw_retry_delay:-1}"
    gw_check_node
  done
  if [[ $gw_role == worker ]]; then gw_entry finished "worker=$gw_worker_index" "process=$gw_process_index"; fi
}

# Such a failure follows from another worker's, which gets a moment to be heard first.
gw_lost_a_peer() {
  ((gw_workers * gw_processes > 1)) && [[ $gw_reason == exit_code ]] &&
    [[ $(tail -c 4000 "$gw_err_file") =~ [Cc]onnection\ (closed|reset)\ by|remote\ process\ exited|ncclRemoteError ]]
}

# Runs "$@" in the container to its end. Sets gw_status, and on failure gw_reason and gw_message.
gw_run_program() {
  local kills_before kills awaited started_at files_are_cut=''
  # These last from opening the logs to closing them.
  local gw_input=/dev/null gw_out_pipe gw_err_pipe gw_copiers=() gw_timing_pid='' gw_direct_files=() gw_followers=() gw_follow_pid=''
  printf -v started_at '%(%s)T' -1
  gw_count_kills kills_before
  gw_reason='' gw_message='' gw_status=143
  if [[ -z $gw_stopping$gw_out_of_time$gw_preempted || -n $gw_runner ]]; then
    gw_read_secrets
    if [[ -n $gw_script ]]; then gw_open_script_logs; else gw_open_logs; fi
    if [[ -n $gw_runner ]]; then
      gw_await_answer 0.001 &
      awaited=$! gw_program=$gw_runner kills_before=$gw_kills_so_far started_at=$((started_at - 2))
    else
      set -m # A process group of its own, so that the program's "kill 0" is not taken for Slurm's signal.
      gw_exec_program "$@" >&"$gw_out_pipe" 2>&"$gw_err_pipe" <"$gw_input" {gw_out_pipe}>&- {gw_err_pipe}>&- &
      awaited=$! gw_program=$! gw_process_group=$!
      set +m
    fi
    # A signal that has come since the check above found no program to stop.
    if [[ -n $gw_stopping$gw_out_of_time$gw_preempted ]]; then gw_terminate "$gw_program" 4; fi
    if gw_warning_time_has_come; then
      gw_sleep 3 # Its shell and its interpreter catch signals before it does.
      gw_warn_program 30
    fi
    gw_await "$awaited" 2>/dev/null
    gw_program=''
    gw_clear_after_program
    gw_close_logs
    if [[ -n $gw_script ]] && ! gw_finish_script_files; then files_are_cut=1; fi
  fi
  gw_count_kills kills
  if [[ -n $gw_stopping ]]; then
    gw_entry stopped_worker "worker=$gw_worker_index"
    exit 143
  elif ((kills > kills_before)); then
    gw_reason=out_of_memory gw_status=137
  elif [[ -z $gw_contained ]] && gw_own_step_was_killed "$started_at"; then
    gw_reason=out_of_memory gw_status=137 gw_message='It was in a step of its own, whose srun may set a lower limit.'
  elif [[ -n $gw_out_of_time ]]; then
    gw_reason=timeout gw_status=''
  elif [[ -n $gw_contained ]] && gw_container_failed_to_start; then
    gw_reason=launch_failed gw_status=''
  elif ((gw_status != 0)); then
    gw_reason=exit_code
  elif [[ -n $gw_terminated ]]; then
    # It was told to stop, so its 0 does not say that the work is done.
    gw_reason=preempted gw_status=''
  elif [[ -n $files_are_cut ]]; then
    gw_reason=missing_output gw_status=''
  fi
  if [[ -z $gw_script && $gw_reason =~ exit_code|launch_failed ]]; then gw_message=${gw_message:+$gw_message }$(gw_find_hint "$@"); fi
}

# Slurm clears up after a job. A slot has to after each task, and a leader for the cluster that it has started.
gw_clear_after_program() {
  local is_task=$gw_packed
  if [[ -n $gw_runner ]] && gw_is_interpreter; then is_task=''; fi # A model may have helpers.
  if [[ -n $is_task && -z $gw_terminated ]]; then gw_await_leftovers; fi
  if [[ -z $gw_runner && -n $gw_packed$gw_until_leader ]]; then kill -KILL -- "-$gw_process_group" 2>/dev/null; fi
  if [[ -n $is_task ]]; then gw_kill_leftovers; fi
  # Where Slurm signals every process, a warm task may have had TERM before this worker began.
  if [[ -n $gw_runner && -n $gw_got_term && $(<"$gw_scratch/pipes/answer") == *last* ]]; then gw_terminated=1; fi
}

# gw_fail REASON STATUS [MESSAGE]
gw_fail() {
  local who=''
  if [[ $gw_role == server ]]; then who="It is parameter server $SLURM_PROCID. "; fi
  if [[ $gw_role == worker ]] && ((gw_processes > 1)); then who="The process was rank $SLURM_PROCID. "; fi
  gw_entry failed "worker=$gw_worker_index" "reason=$1" "exit=$2" "process=$gw_process_index" -- "$who${3:-}"
  # srun would kill the other workers, who may still be saving their checkpoints.
  if [[ -n $gw_warned$gw_out_of_time$gw_preempted && -z $gw_packed ]]; then exit 0; fi
  exit "${2:-125}"
}

gw_cannot_launch() { gw_fail launch_failed '' "$1"; }
