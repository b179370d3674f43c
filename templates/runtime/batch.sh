# The batch script: runs one attempt, and exits with its verdict, because Slurm starts dependents on that.
#
# Reads: GATEWAY_FAILURES SLURM_CPUS_ON_NODE SLURM_JOB_ID SLURM_JOB_NODELIST SLURM_MEM_PER_GPU gw_attempt gw_claim
#   gw_claimant gw_cpus gw_failed_worker gw_folder gw_here gw_memory_mb gw_no_step_yet gw_out_of_time gw_own_kills
#   gw_prepare gw_reason gw_servers gw_slurm_id gw_slurm_log gw_slurm_log_start gw_status gw_step_pid gw_stopping
#   gw_time_limit gw_time_percent gw_warning_signal gw_words gw_workers gw_writable
# Sets: GATEWAY_FAILURES gw_failed_worker gw_interrupted gw_no_step_yet gw_out_of_time gw_own_kills gw_reason
#   gw_slurm_log_start gw_status gw_step_pid gw_stopping gw_words

gw_no_step_yet='Unable to confirm allocation|Unable to create step[^'$'\n'']*(contact|[Cc]onnect|timed out|Zero Bytes)'

gw_batch() {
  # The gateway commits to one copy of a job by linking its Slurm id here. Any other copy must not run.
  ln -s "$gw_claimant" "$gw_claim" 2>/dev/null
  local committed
  committed=$(readlink "$gw_claim") || exit 125
  if [[ ${committed%%;*} != "$gw_claimant" ]]; then
    echo "gateway: job $SLURM_JOB_ID is a spare copy, and does not run." >&2
    exit 125
  fi

  gw_stopping='' gw_reason='' gw_words='' gw_failed_worker='' gw_out_of_time='' gw_status=0
  gw_slurm_log_start=$(stat -c %s "$gw_slurm_log" 2>/dev/null) || gw_slurm_log_start=0
  gw_own_kills=$(gw_out_of_memory_kills)
  trap 'gw_stopping=1 gw_interrupted=1' TERM
  [[ -d $gw_here ]] || mkdir -p "$gw_here"
  if gw_is_cancelled; then
    scancel "$gw_slurm_id"
    gw_stop
  fi
  if [[ -n ${gw_warning_signal:-}${gw_time_percent:-} ]]; then gw_read_clock; fi
  if ((gw_attempt > 1)) && [[ -n ${SLURM_MEM_PER_GPU:-} ]]; then gw_read_memory_per_gpu; fi
  gw_record started "nodes=$SLURM_JOB_NODELIST" "cpus=${SLURM_CPUS_ON_NODE:-$gw_cpus}" "memory_mb=$gw_memory_mb" \
    "time_limit=$gw_time_limit" "job=$SLURM_JOB_ID" || exit 125

  GATEWAY_FAILURES=0
  if ((gw_attempt > 1)); then GATEWAY_FAILURES=$(gw_attempts_followed_by retry); fi
  export GATEWAY_FAILURES

  if mkdir -p "$gw_here/outputs" "$gw_here/checkpoint" && gw_make_log_folder && gw_prepare_data; then
    setup
    gw_plan_rendezvous
    gw_describe_allocation
    gw_start_clock
    if [[ ${#gw_prepare[@]} == 0 && -z $gw_writable ]] || gw_run_step gw_on_every_node prepare; then
      gw_record running
      gw_run_step gw_launch worker
    fi
    gw_stop_clock
    gw_keep_outputs
  else
    gw_reason=launch_failed gw_words="Its folders could not be made. Check your disk quota."
  fi
  rmdir "$gw_here/outputs" "$gw_here/checkpoint" 2>/dev/null
  gw_finish
}

gw_is_cancelled() { [[ -e $gw_folder/cancelled || -e $gw_here/cancelled ]]; }

# gw_run_step LAUNCHER ROLE: sets gw_status, and on failure gw_reason, gw_failed_worker and gw_words.
gw_run_step() {
  local tries before said
  for ((tries = 0; tries < 200; tries++)); do
    [[ -z $gw_stopping ]] || gw_stop
    before=$(gw_slurm_messages)
    "$1" bash "$gw_folder/job.sbatch" "$2" >>"$gw_here/record" &
    gw_step_pid=$!
    if [[ $2 == worker ]]; then gw_start_servers; fi
    gw_await "$gw_step_pid"
    [[ -z $gw_stopping ]] || gw_stop
    gw_stop_servers
    # If srun lost the controller before it had a step, nothing has run, and it is safe to try again.
    ((gw_status != 0)) && said=$(gw_slurm_messages) && [[ ${said:${#before}} =~ $gw_no_step_yet ]] || break
    gw_nap 3
  done
  if gw_step_succeeded; then
    if [[ $2 == worker && -n ${gw_servers:-} ]]; then gw_clean_up_everywhere; fi
    return 0
  fi

  # Slurm signals the workers before this script, so their failure may be the first news of a cancel.
  if [[ -n $(gw_recorded stopped_worker) ]] || ! gw_still_running; then gw_nap 2; fi
  if [[ -n $gw_stopping ]]; then gw_stop; fi
  gw_blame_first_failure
  if [[ -n $gw_out_of_time && $gw_reason != out_of_memory ]]; then gw_reason=timeout gw_status='' gw_failed_worker='' gw_words=''; fi
  if [[ -z $gw_out_of_time ]]; then gw_clean_up_everywhere; fi
  return 1
}

gw_step_succeeded() {
  [[ -z $(gw_recorded failed) ]] || return 1
  # Slurm holds an out-of-memory kill against the step, even if a restarted worker got over it.
  if [[ -n $(gw_recorded restarted) ]]; then
    (($(gw_recorded finished | wc -l) == gw_workers))
  else
    ((gw_status == 0)) && ! gw_slurm_saw_out_of_memory
  fi
}

gw_clean_up_everywhere() (gw_on_every_node bash "$gw_folder/job.sbatch" clean_up >/dev/null)

# The first worker to fail is the cause, and the others are bystanders.
gw_blame_first_failure() {
  local failures first
  failures=$(gw_recorded failed)
  first=${failures%%$'\n'*}
  if [[ $failures =~ worker=[0-9]+\ reason=out_of_memory ]]; then
    first=${BASH_REMATCH[0]}
  elif [[ -z $first || -z $(gw_recorded restarted) ]] && gw_slurm_saw_out_of_memory; then
    first='reason=out_of_memory'
  fi
  if [[ -n $first ]]; then
    gw_reason=$(gw_field reason "$first") gw_failed_worker=$(gw_field worker "$first") gw_words=$(gw_words_of "$first")
    gw_status=$(gw_field exit "$first")
  elif ((gw_status > 128)); then
    gw_reason=exit_code
  else
    gw_reason=launch_failed gw_status='' gw_words=$(gw_slurm_messages)
    gw_words=${gw_words##*error: }
    gw_words="srun said: ${gw_words%%$'\n'*}"
  fi
  if [[ $gw_reason == out_of_memory ]]; then gw_status=137; fi
}

gw_finish() {
  if [[ -z $gw_reason ]]; then
    gw_record ended exit=0
    exit 0
  fi
  gw_requeue_if_allowed
  gw_record ended "reason=$gw_reason" "exit=$gw_status" "worker=$gw_failed_worker" -- "$gw_words"
  exit $((gw_status ? gw_status : 125))
}

# Slurm is ending this attempt. The record says why, for when Slurm has forgotten, but claims no exit code.
gw_stop() {
  local why
  case $(gw_slurm_messages) in
    *'DUE TO TIME LIMIT'*) why=timeout ;;
    *'DUE TO PREEMPTION'*) why=preempted ;;
    *'DUE TO NODE FAILURE'*) why=node_failure ;;
    *'DUE TO JOB REQUEUE'*) why=requeued ;;
    *'CANCELLED AT'*) why=cancelled ;;
    *) why=unknown ;;
  esac
  gw_record stopped "reason=$why"
  gw_keep_outputs
  exit 143
}

gw_slurm_messages() { tail -c "+$((gw_slurm_log_start + 1))" "$gw_slurm_log" 2>/dev/null; }

# For nodes whose cgroup counter the worker cannot read, or where the worker itself was killed.
gw_slurm_saw_out_of_memory() {
  (($(gw_out_of_memory_kills) > gw_own_kills)) || [[ $(gw_slurm_messages) =~ oom[-_]kill\ event|Out\ Of\ Memory ]]
}

gw_still_running() {
  local state
  state=$(timeout 10 squeue --noheader --states=all --jobs="$gw_slurm_id" --format=%T 2>/dev/null) || return 0
  [[ $state == *RUNNING* ]]
}

# A sleep that a signal cuts short.
gw_nap() {
  [[ -z $gw_stopping ]] || return 0
  sleep "$1" &
  wait $! || kill $! 2>/dev/null
}

gw_on_every_node() {
  exec srun --nodes="$gw_workers" --ntasks="$gw_workers" --ntasks-per-node=1 --cpus-per-task="$gw_cpus" \
    --mpi=none --kill-on-bad-exit=1 --wait=0 "$@"
}
