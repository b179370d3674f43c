# A job that goes on after its time limit has to stop itself first: once Slurm has timed it out, it is over for good.

gw_requeue_margin=10
declare gw_time_limit gw_deadline

# Sets gw_time_limit and gw_deadline. Slurm knows best, since a retry or an admin may have changed the limit.
# But in a grace period of preemption it shows the period's end in place of the limit.
gw_read_clock() {
  local start end preempted
  read -r start end preempted < <(gw_ask squeue --jobs="$gw_slurm_id" --Format=starttime,endtime,preempttime)
  if [[ $start$end =~ ^[0-9]+$ && $preempted != [1-9]* ]]; then
    gw_time_limit=$((end - start)) gw_deadline=$end
  elif ((gw_time_limit > 0)) && [[ -z ${gw_deadline:-} ]]; then
    printf -v start '%(%s)T' -1
    gw_deadline=$((start + gw_time_limit))
  fi
}

# A watcher. Its signals go through the batch script, which has to know that the time ran out.
gw_watch_clock() {
  if [[ -n ${gw_warning_signal:-} ]] && ! gw_warning_time_has_come; then gw_sleep_until_left "$gw_warn_before" && kill -USR1 $$; fi
  gw_sleep_until_left "$gw_requeue_margin" && gw_insist USR2 $$ "$gw_requeue_margin"
}

# A worker whose program starts after that moment warns it without being told.
gw_warning_time_has_come() { [[ -n ${GATEWAY_WARN_AT:-} ]] && gw_time_has_come "$GATEWAY_WARN_AT"; }

gw_time_has_come() {
  local now
  printf -v now '%(%s)T' -1
  ((now >= $1))
}

# gw_sleep_until_left SECONDS: it always asks Slurm before it returns, since the limit may have been raised.
gw_sleep_until_left() {
  local now
  while :; do
    printf -v now '%(%s)T' -1
    if ((now < gw_deadline - $1)); then sleep $((gw_deadline - $1 - now)); fi
    gw_read_clock
    if gw_time_has_come $((gw_deadline - $1)); then return; fi
  done
}

gw_needs_clock() {
  [[ -n ${gw_deadline:-} ]] || return 1
  [[ -n ${gw_warning_signal:-} ]] || ((GATEWAY_FAILURES < ${gw_retries:-0}))
}

gw_listen_to_clock() {
  if [[ -n ${gw_warning_signal:-} ]]; then export GATEWAY_WARN_AT=$((gw_deadline - gw_warn_before)); fi
  # srun passes both signals on to every worker.
  trap 'gw_interrupted=1; gw_signal_child USR1' USR1
  trap 'gw_interrupted=1; [[ -n $gw_out_of_time ]] || gw_note_time_is_up; gw_signal_child USR2' USR2
}

# The entry "stalled" has the workers dump their stacks.
gw_note_time_is_up() {
  gw_out_of_time=1
  if gw_has_stopped_saving; then gw_record stalled; fi
}
