# A job that goes on after its time limit has to stop itself first: once Slurm has timed it out, it is over for good.

REQUEUE_MARGIN=10

# Sets time_limit and deadline. Slurm knows best, since a retry or an admin may have changed the limit.
read_clock() {
  local start end
  read -r start end < <(ask squeue --jobs="$slurm_id" --format='%S %e')
  if [[ $start$end =~ ^[0-9]+$ ]]; then
    time_limit=$((end - start)) deadline=$end
  elif ((time_limit > 0)) && [[ -z ${deadline:-} ]]; then
    printf -v start '%(%s)T' -1
    deadline=$((start + time_limit))
  fi
}

# Runs in the background. USR1 tells the batch script to warn the workers, and USR2 to stop them.
keep_time() {
  if [[ -n ${warning_signal:-} ]] && ! warning_time_has_come; then sleep_until_left "$warn_before" && kill -USR1 $$; fi
  sleep_until_left "$REQUEUE_MARGIN" && kill -USR2 $$
}

# A worker whose program starts after that moment warns it without being told.
warning_time_has_come() {
  local now
  printf -v now '%(%s)T' -1
  [[ -n ${GATEWAY_WARN_AT:-} ]] && ((now >= GATEWAY_WARN_AT))
}

sleep_until_left() {
  local now
  while printf -v now '%(%s)T' -1 && ((deadline - $1 > now)); do
    sleep $((deadline - $1 - now))
    read_clock
  done
}

start_clock() {
  [[ -n ${deadline:-} ]] || return 0
  [[ -n ${warning_signal:-} ]] || ((GATEWAY_FAILURES < ${retries:-0})) || return 0
  if [[ -n ${warning_signal:-} ]]; then export GATEWAY_WARN_AT=$((deadline - warn_before)); fi
  # srun passes both signals on to every worker.
  trap 'interrupted=1; kill -USR1 "$step_pid"' USR1
  trap 'interrupted=1 out_of_time=1; kill -USR2 "$step_pid"' USR2
  keep_time &
  clock_pid=$!
}

stop_clock() {
  trap '' USR1 USR2
  if [[ -n ${clock_pid:-} ]]; then kill "$clock_pid" 2>/dev/null; fi
}
