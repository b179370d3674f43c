# The events of which a job tells from its node, in words.

gw_alert_of_start() { gw_alert started " started. On $SLURM_JOB_NODELIST."; }

# gw_alert_of_requeue MESSAGE: the requeue of a packer is none of a task.
gw_alert_of_requeue() {
  if [[ -z $gw_packed ]] && gw_wants_alerts; then gw_alert requeued "$(gw_describe_task) was requeued. $(gw_describe_outcome "$1")"; fi
}

gw_alert_of_stall() {
  if [[ $gw_reason == stalled ]] && gw_wants_alerts; then gw_alert stalled "$(gw_describe_task) was stopped. $(gw_describe_outcome)"; fi
}

# The job or the task has ended for good. The file "first-failure" keeps the outcome for the end of the sweep.
gw_alert_of_end() {
  gw_wants_alerts && ! gw_is_cancelled || return 0
  local words=" succeeded.${gw_message:+ $gw_message}" event=succeeded
  if [[ -n $gw_reason ]]; then words="$(gw_describe_task) failed. $(gw_describe_outcome)" event=failed; fi
  if [[ -z $gw_task_index ]]; then
    gw_alert "$event" "$words"
  elif [[ -n $gw_reason ]]; then
    (set -o noclobber && echo "$gw_reason ${gw_status:-null} ${blamed:-$gw_node} T${words#, t}" >"$gw_folder/alerts/first-failure") 2>/dev/null
    gw_alert task_failed "$words"
  fi
}

# Does nothing until every task has ended. Where tasks were only cancelled, "gateway sync" tells.
gw_alert_of_sweep_end() {
  ((${#gw_axes[@]})) && gw_wants_alerts && ! gw_is_cancelled || return 0
  local tasks verdict gw_reason gw_status blamed words
  read -rd '' tasks <"$gw_folder/alerts/wanted"
  [[ -n $tasks ]] || return 0
  gw_judge_sweep "$gw_folder" "$tasks"
  if [[ $verdict == succeeded ]]; then
    gw_alert succeeded ' succeeded.'
  elif [[ $verdict == unsuccessful ]] && read -r gw_reason gw_status blamed words <"$gw_folder/alerts/first-failure"; then
    gw_alert failed " failed. $words"
  fi 2>/dev/null
}

gw_describe_task() {
  local values text
  [[ -n $gw_task_index ]] && gw_read_values || return 0
  printf -v text '%s, ' "${values[@]}"
  text=${text%, }
  printf ', task %s (%s)' "$gw_task_index" "${text:0:300}"
}

# gw_describe_outcome [MESSAGE]
gw_describe_outcome() {
  local cause="The reason is ${gw_reason//_/ }. " message=${1-$gw_message}
  if [[ $gw_reason == exit_code ]]; then cause="The command exited with code $gw_status. "; fi
  printf %s "${gw_reason:+$cause}It ran on ${blamed:-$SLURM_JOB_NODELIST}.${message:+ $message}"
}
