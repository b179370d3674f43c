# Preemption with a grace period. Slurm then sends TERM to the workers alone, and to everyone when the period is over.

# Exits, unless Slurm refuses to requeue the job.
gw_requeue_preempted() {
  if gw_slurm_requeues_at_exit; then
    gw_record ended "reason=$gw_reason" "next=resume" -- "$gw_message"
    exit 143
  fi
  gw_requeue resume preempted "$gw_message"
}

# From 24.05 Slurm requeues a job that exits in its grace period, but holds it at the MaxBatchRequeue-th time. A job
# that requeues itself is not counted. Slurm then requeues it once more at its real end, for which one count is kept.
gw_slurm_requeues_at_exit() {
  local config
  config=$(timeout 10 scontrol show config 2>/dev/null)
  [[ $config =~ SLURM_VERSION\ *=\ *([0-9]+) ]] && ((BASH_REMATCH[1] >= 24)) &&
    [[ $config =~ MaxBatchRequeue\ *=\ *([0-9]+) ]] && (($(gw_attempts_followed_by resume) + 3 <= BASH_REMATCH[1]))
}

# Slurm may requeue a job that has come to its end, as preempted or for a node that failed. This attempt then only gives
# Slurm the same exit code again. `lifecycle/judge.py` follows the same rule.
gw_exit_if_over() {
  ((${SLURM_RESTART_COUNT:-0} > 0)) && [[ -e $gw_here/record ]] || return 0
  local kind rest ending='' status
  while read -r _ _ _ kind rest; do
    case $kind in
      started) ending='' ;;
      ended) ending=$rest ;;
    esac
  done <"$gw_here/record"
  [[ -n $ending && -z $(gw_field next "$ending") ]] || return 0
  status=$(gw_field exit "$ending")
  if [[ -n $(gw_field reason "$ending") ]]; then status=$((status ? status : 125)); fi
  case $(gw_last_attempt_in_accounting) in
    PREEMPTED | NODE_FAIL) ;;
    '' | PENDING | RUNNING) ((status == 0)) || return 0 ;;
    *) return 0 ;; # Somebody asked for this requeue.
  esac
  echo "gateway: the job has ended already, and does not run again." >&2
  gw_record repeated "exit=$status"
  exit "$status"
}

gw_last_attempt_in_accounting() {
  local id state states=()
  while IFS='|' read -r id state; do
    if [[ $id == "$gw_slurm_id" ]]; then states+=("$state"); fi
  done < <(gw_ask sacct --parsable2 --allocations --duplicates --jobs="$gw_slurm_id" --name="$SLURM_JOB_NAME" --format=jobid,state)
  echo "${states[SLURM_RESTART_COUNT - 1]:-}"
}
