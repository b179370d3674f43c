# The batch script: runs one attempt, and exits with its verdict, because Slurm starts dependents on that.

NO_STEP_YET='Unable to confirm allocation|Unable to create step[^'$'\n'']*(contact|[Cc]onnect|timed out|Zero Bytes)'

batch() {
  # The gateway commits to one copy of a job by linking its Slurm id here. Any other copy must not run.
  ln -s "$claimant" "$claim" 2>/dev/null
  local committed
  committed=$(readlink "$claim") || exit 125
  if [[ ${committed%%;*} != "$claimant" ]]; then
    echo "gateway: job $SLURM_JOB_ID is a spare copy, and does not run." >&2
    exit 125
  fi

  stopping='' reason='' words='' failed_worker='' out_of_time='' status=0
  slurm_log_start=$(stat -c %s "$slurm_log" 2>/dev/null) || slurm_log_start=0
  own_kills=$(out_of_memory_kills)
  trap 'stopping=1 interrupted=1' TERM
  [[ -d $here ]] || mkdir -p "$here"
  if is_cancelled; then
    scancel "$slurm_id"
    stop
  fi
  if [[ -n ${warning_signal:-}${time_percent:-} ]]; then read_clock; fi
  if ((attempt > 1)) && [[ -n ${SLURM_MEM_PER_GPU:-} ]]; then read_memory_per_gpu; fi
  record started "nodes=$SLURM_JOB_NODELIST" "cpus=${SLURM_CPUS_ON_NODE:-$cpus}" "memory_mb=$memory_mb" \
    "time_limit=$time_limit" "job=$SLURM_JOB_ID" || exit 125

  GATEWAY_FAILURES=0
  if ((attempt > 1)); then GATEWAY_FAILURES=$(attempts_followed_by retry); fi
  export GATEWAY_FAILURES

  if mkdir -p "$here/outputs" "$here/checkpoint" && make_log_folder && prepare_data; then
    setup
    plan_rendezvous
    describe_allocation
    start_clock
    if [[ ${#prepare[@]} == 0 && -z $writable ]] || run_step on_every_node prepare; then
      record running
      run_step launch worker
    fi
    stop_clock
    keep_outputs
  else
    reason=launch_failed words="Its folders could not be made. Check your disk quota."
  fi
  rmdir "$here/outputs" "$here/checkpoint" 2>/dev/null
  finish
}

is_cancelled() { [[ -e $folder/cancelled || -e $here/cancelled ]]; }

# run_step LAUNCHER ROLE: sets status, and on failure reason, failed_worker and words.
run_step() {
  local tries before said
  for ((tries = 0; tries < 200; tries++)); do
    [[ -z $stopping ]] || stop
    before=$(slurm_messages)
    "$1" bash "$folder/job.sbatch" "$2" >>"$here/record" &
    step_pid=$!
    if [[ $2 == worker ]]; then start_servers; fi
    await "$step_pid"
    [[ -z $stopping ]] || stop
    stop_servers
    # If srun lost the controller before it had a step, nothing has run, and it is safe to try again.
    ((status != 0)) && said=$(slurm_messages) && [[ ${said:${#before}} =~ $NO_STEP_YET ]] || break
    nap 3
  done
  if step_succeeded; then
    if [[ $2 == worker && -n ${servers:-} ]]; then clean_up_everywhere; fi
    return 0
  fi

  # Slurm signals the workers before this script, so their failure may be the first news of a cancel.
  if [[ -n $(recorded stopped_worker) ]] || ! still_running; then nap 2; fi
  if [[ -n $stopping ]]; then stop; fi
  blame_first_failure
  if [[ -n $out_of_time && $reason != out_of_memory ]]; then reason=timeout status='' failed_worker='' words=''; fi
  if [[ -z $out_of_time ]]; then clean_up_everywhere; fi
  return 1
}

step_succeeded() {
  [[ -z $(recorded failed) ]] || return 1
  # Slurm holds an out-of-memory kill against the step, even if a restarted worker got over it.
  if [[ -n $(recorded restarted) ]]; then
    (($(recorded finished | wc -l) == workers))
  else
    ((status == 0)) && ! slurm_saw_out_of_memory
  fi
}

clean_up_everywhere() (on_every_node bash "$folder/job.sbatch" clean_up >/dev/null)

# The first worker to fail is the cause, and the others are bystanders.
blame_first_failure() {
  local failures first
  failures=$(recorded failed)
  first=${failures%%$'\n'*}
  if [[ $failures =~ worker=[0-9]+\ reason=out_of_memory ]]; then
    first=${BASH_REMATCH[0]}
  elif [[ -z $first || -z $(recorded restarted) ]] && slurm_saw_out_of_memory; then
    first='reason=out_of_memory'
  fi
  if [[ -n $first ]]; then
    reason=$(field reason "$first") failed_worker=$(field worker "$first") words=$(words_of "$first")
    status=$(field exit "$first")
  elif ((status > 128)); then
    reason=exit_code
  else
    reason=launch_failed status='' words=$(slurm_messages)
    words=${words##*error: }
    words="srun said: ${words%%$'\n'*}"
  fi
  if [[ $reason == out_of_memory ]]; then status=137; fi
}

finish() {
  if [[ -z $reason ]]; then
    record ended exit=0
    exit 0
  fi
  requeue_if_allowed
  record ended "reason=$reason" "exit=$status" "worker=$failed_worker" -- "$words"
  exit $((status ? status : 125))
}

# Slurm is ending this attempt. The record says why, for when Slurm has forgotten, but claims no exit code.
stop() {
  local why
  case $(slurm_messages) in
    *'DUE TO TIME LIMIT'*) why=timeout ;;
    *'DUE TO PREEMPTION'*) why=preempted ;;
    *'DUE TO NODE FAILURE'*) why=node_failure ;;
    *'DUE TO JOB REQUEUE'*) why=requeued ;;
    *'CANCELLED AT'*) why=cancelled ;;
    *) why=unknown ;;
  esac
  record stopped "reason=$why"
  keep_outputs
  exit 143
}

slurm_messages() { tail -c "+$((slurm_log_start + 1))" "$slurm_log" 2>/dev/null; }

# For nodes whose cgroup counter the worker cannot read, or where the worker itself was killed.
slurm_saw_out_of_memory() {
  (($(out_of_memory_kills) > own_kills)) || [[ $(slurm_messages) =~ oom[-_]kill\ event|Out\ Of\ Memory ]]
}

still_running() {
  local state
  state=$(timeout 10 squeue --noheader --states=all --jobs="$slurm_id" --format=%T 2>/dev/null) || return 0
  [[ $state == *RUNNING* ]]
}

# A sleep that a signal cuts short.
nap() {
  [[ -z $stopping ]] || return 0
  sleep "$1" &
  wait $! || kill $! 2>/dev/null
}

on_every_node() {
  exec srun --nodes="$workers" --ntasks="$workers" --ntasks-per-node=1 --cpus-per-task="$cpus" \
    --mpi=none --kill-on-bad-exit=1 --wait=0 "$@"
}
