# One task of a packed sweep, from its claim to its end. It has the folder and the record that it would have in an array.

# gw_run_task INDEX: runs its attempts until it is over, or the packer has to leave. Then it gives up the claim.
gw_run_task() {
  local gw_task_index=$1 gw_run=$gw_attempt gw_here=$gw_folder/tasks/$1 gw_logs=${gw_logs:+$gw_logs/tasks/$1}
  local gw_attempt gw_scratch gw_shm gw_reason gw_status gw_words gw_task_state GATEWAY_FAILURES
  if [[ -L $gw_packers/handed/$1 ]]; then rm -f "$gw_packers/handed/$1"; fi
  # This also makes NFS look again.
  gw_until_written mkdir -p "$gw_here"
  while gw_read_task "$gw_here" && [[ $gw_task_state != succeeded && $gw_task_state != failed ]]; do
    gw_reason='' gw_status='' gw_words=''
    if [[ $gw_task_state == open && -n ${GATEWAY_STEP_WAS_KILLED:-} ]]; then
      gw_reason=out_of_memory gw_status=137
      gw_end_task_attempt
    elif ((++gw_attempt)) && gw_is_cancelled; then
      gw_until_written gw_record_line ended reason=by_user
    elif ! gw_parents_have_succeeded "$1"; then
      gw_until_written gw_record_line ended reason=dependency_failed -- "$gw_words"
    elif [[ -z $gw_leaving ]]; then
      gw_run_task_attempt
    else
      gw_hand_on "$1" "$gw_packer"
      return
    fi
    unset GATEWAY_STEP_WAS_KILLED
  done
  unset GATEWAY_STEP_WAS_KILLED
  if [[ $gw_task_state == failed && ! -e $gw_packers/failed ]]; then gw_until_written touch "$gw_packers/failed"; fi
  gw_until_written rm -f "$gw_packers/running/$1"
}

# gw_read_task FOLDER: sets gw_task_state to new, open, again, succeeded or failed, gw_attempt to its last attempt, and
# GATEWAY_FAILURES to the retries that it has spent.
gw_read_task() {
  local mark number kind rest spent=()
  gw_task_state=new gw_attempt=0
  while read -r mark _ number kind rest; do
    [[ $mark == @ ]] || continue
    rest=" ${rest%%--*} "
    case $kind$rest in
      started*) gw_task_state=open gw_attempt=$number ;;
      ended*' next=retry '*) gw_task_state=again spent[number]=1 ;;
      ended*' next='*) gw_task_state=again ;;
      ended*' reason='*) gw_task_state=failed ;;
      ended*' exit=0 '*) gw_task_state=succeeded ;;
    esac
  done 2>/dev/null <"$1/record"
  GATEWAY_FAILURES=${#spent[@]}
}

# After a full disk the record may end in half a line.
gw_record_line() { gw_record "$@" || { echo >>"$gw_here/record" && false; }; }

gw_run_task_attempt() {
  local began=$SECONDS gw_task_interrupted='' gw_failure=''
  gw_scratch=$gw_scratch_root/gateway.$gw_job_id.$SLURM_JOB_ID-$gw_task_index.$gw_node.$gw_attempt
  gw_shm=/dev/shm/${gw_scratch##*/}
  gw_until_written gw_record_line started "nodes=$SLURM_JOB_NODELIST" "cpus=$gw_cpus" "memory_mb=$gw_memory_mb" \
    "time_limit=${gw_task_timeout:-0}" "job=$SLURM_JOB_ID" "packer=$gw_packer" "run=$gw_run"
  if mkdir -p "$gw_here/outputs" "$gw_here/checkpoint" && gw_make_log_folder && gw_prepare_outputs; then
    if [[ ${#gw_prepare[@]} -gt 0 || -n $gw_writable ]]; then gw_supervise prepare; fi
    if [[ -z $gw_reason$gw_task_interrupted ]]; then gw_supervise worker; fi
    if [[ -e $gw_scratch ]]; then gw_clean_up >>"$gw_here/record"; fi
    if [[ -n $gw_task_interrupted ]]; then gw_reason=${gw_reason:-requeued}; fi
    gw_keep_outputs
  else
    gw_reason=launch_failed gw_words=${gw_words:-"Its folders could not be made. Check your disk quota."}
  fi
  gw_remove_unused_files "${gw_logs:-$gw_here}/$gw_attempt".0.{out,err}
  ((++gw_tasks_run, gw_longest_task = SECONDS - began > gw_longest_task ? SECONDS - began : gw_longest_task))
  gw_end_task_attempt
}

# gw_supervise ROLE: runs a worker here, with no srun, and passes on a cancel, the time limits and Slurm's TERM.
# Sets gw_reason, gw_status and gw_words. Sets gw_task_interrupted if the task was stopped for the packer's sake.
gw_supervise() {
  local entries worker line begun='' now told=''
  exec {entries}< <(gw_role=$1 && gw_copy_for_site && gw_worker)
  worker=$!
  while :; do
    if IFS= read -r -t 1 -u "$entries" line; then
      line=$begun$line begun=''
      if [[ $line == '@ '* ]]; then printf '%s\n' "$line" >>"$gw_here/record"; fi 2>/dev/null
      if [[ $line =~ ^@\ [0-9]+\ [0-9]+\ failed\ (.*) ]]; then gw_failure=${BASH_REMATCH[1]}; fi
      if [[ $line =~ ^@\ [0-9]+\ [0-9]+\ preempted\  ]]; then gw_leaving=preempted; fi
      continue
    elif (($? <= 128)); then
      break
    fi
    begun+=$line # The second may be over in the middle of a line.
    [[ -z $told ]] || continue
    printf -v now '%(%s)T' -1
    { : <"$gw_here"; } 2>/dev/null # NFS looks again.
    if [[ -n $gw_got_term ]] || gw_is_cancelled; then
      told=TERM
    elif ((${gw_task_timeout:-0} > 0 && SECONDS - began > gw_task_timeout)); then
      told=USR2
    elif [[ -n $GATEWAY_DEADLINE ]] && ((now + gw_requeue_margin > GATEWAY_DEADLINE)); then
      # The first task has had all the time that a packer can give.
      told=USR2 gw_leaving='time'
      if ((gw_tasks_run > 0)); then gw_task_interrupted=1; fi
    fi
    if [[ -n $told ]]; then kill "-$told" "$worker" 2>/dev/null; fi
  done
  exec {entries}<&-
  gw_await "$worker" 2>/dev/null
  gw_judge_worker
}

gw_judge_worker() {
  if [[ -z $gw_failure && $gw_status == 0 ]]; then
    gw_task_interrupted=''
  elif [[ -z $gw_failure ]] && gw_is_cancelled; then
    gw_reason=by_user gw_status=''
  elif [[ -n $gw_got_term$gw_task_interrupted || $gw_leaving == preempted ]]; then
    gw_task_interrupted=1 gw_status=''
  elif [[ -n $gw_failure ]]; then
    gw_reason=$(gw_field reason "$gw_failure") gw_status=$(gw_field exit "$gw_failure") gw_words=$(gw_words_of "$gw_failure")
  else
    gw_reason=exit_code
  fi
}

gw_end_task_attempt() {
  local entry=(ended "reason=$gw_reason" "exit=$gw_status")
  gw_may_go_on
  if [[ -z $gw_reason ]]; then
    gw_until_written gw_record_line ended exit=0 ${gw_words:+-- "$gw_words"}
  elif [[ -n ${gw_task_interrupted:-} && $gw_leaving == stopped ]]; then
    gw_record_line stopped reason=unknown # The packer's own end says why.
  elif [[ -n ${gw_task_interrupted:-} ]]; then
    if [[ $gw_leaving == preempted ]]; then entry[1]=reason=preempted; fi
    gw_until_written gw_record_line "${entry[@]}" next=resume -- "It is handed on."
  elif [[ $gw_reason != by_user ]] && gw_may_retry; then
    gw_until_written gw_record_line "${entry[@]}" next=retry -- "${gw_words:+$gw_words }Retry $((GATEWAY_FAILURES + 1)) of $gw_retries follows."
    gw_wait_for_retry "${gw_retry_delay:-0}"
  else
    gw_until_written gw_record_line "${entry[@]}" -- "$gw_words"
  fi
}

# gw_wait_for_retry SECONDS
gw_wait_for_retry() {
  local until=$((SECONDS + $1))
  while ((SECONDS < until + ($1 > 0))) && gw_may_go_on && ! gw_is_cancelled; do sleep 1; done
}
