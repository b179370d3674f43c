# Preemption with a grace period. Slurm then sends TERM to the workers alone, and to everyone when the period is over.

# gw_ask_state [SECONDS]: prints running, grace, over, or nothing if the controller gives no answer.
gw_ask_state() {
  local answer
  answer=$(timeout "${1:-10}" squeue --noheader --states=all --jobs="$gw_slurm_id" --Format=state,preempttime 2>/dev/null) || return 0
  # Slurm shows SIGNALING until every node has confirmed the CONT that it sends before TERM.
  case ${answer/SIGNALING/RUNNING} in
    RUNNING*[0-9]*) echo grace ;;
    *RUNNING*) echo running ;;
    *) echo over ;;
  esac
}

# A worker's answer to TERM. In a grace period the program has all of it, and Slurm's second TERM ends it.
gw_take_term() {
  gw_interrupted=1
  # Long enough for a busy controller, and short enough that the program gets TERM within a KillWait of 10.
  if [[ -n $gw_preempted$gw_stopping ]] || gw_is_cancelled || [[ $(gw_ask_state 7) != grace ]]; then
    gw_stopping=1
    if [[ -n $gw_program ]]; then gw_terminate "$gw_program"; fi
    return
  fi
  gw_preempted=1
  local spared=''
  if [[ -n $gw_program ]] && gw_needs_no_term; then spared=1; fi
  gw_entry preempted "worker=$gw_worker_index"
  if [[ -n ${gw_warning_signal:-} ]]; then gw_warn_program 3; fi
  if [[ -n $gw_program && -z $spared$gw_warned$gw_warning ]]; then gw_terminate "$gw_program" $((365 * 86400)); fi
}

# The program has just finished, or ignores TERM, which would only kill the shell around it. Its exit code then holds.
gw_needs_no_term() {
  # At some sites Slurm signals every process, and there is no telling which have died. The sampler is one of them.
  [[ -z ${gw_sampler_pid:-} ]] || gw_any_alive "$gw_sampler_pid" || return 1
  gw_find_family "$gw_program"
  if ((${#gw_family[@]})); then gw_family_ignores_term; else [[ -z $gw_contained || -s $(gw_start_mark) ]]; fi
}

# Exits, unless Slurm refuses to requeue the job.
gw_come_back() {
  if gw_slurm_requeues_at_exit; then
    gw_record ended "reason=$gw_reason" "next=resume" -- "$gw_words"
    exit 143
  fi
  gw_requeue resume preempted "$gw_words"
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
