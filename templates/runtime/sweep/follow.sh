# With "each" a task waits for one task of another sweep, and with "by" for a group. gw_follows has those sweeps' folders, and
# gw_task_inputs three words for each output to mount: FOLDER, NAME and TARGET. gw_pairs has a word for each sweep, which lists
# the tasks that each of this one's follows, like "0,1 2". Where that is empty, a task follows the one with its own index.

declare -a gw_task_inputs gw_pairs
declare -A gw_followed_task
declare gw_parents_are_over gw_idle_since gw_asked_about_parents

# Sets gw_followed_task, by the parent's id and this sweep's task.
gw_read_pairs() {
  local position parent tasks task index
  for position in "${!gw_pairs[@]}"; do
    parent=${gw_follows[position]##*/} index=0
    read -ra tasks <<<"${gw_pairs[position]}"
    for task in "${tasks[@]}"; do gw_followed_task[$parent/$index]=$task index=$((index + 1)); done
  done
}

# gw_find_followed PARENT INDEX: sets followed to the folders of the parent's tasks that this one follows.
gw_find_followed() {
  local indexes=${gw_followed_task[${1##*/}/$2]:-$2}
  # shellcheck disable=SC2206 # They are numbers.
  followed=(${indexes//,/ })
  followed=("${followed[@]/#/"$1/tasks/"}")
}

# gw_parents_have_decided INDEX: whether all have succeeded, or one never will.
gw_parents_have_decided() {
  local parent followed folder gw_task_state gw_attempt GATEWAY_FAILURES gw_failed_on waits=''
  [[ -z $gw_parents_are_over ]] || return 0
  for parent in "${gw_follows[@]}"; do
    gw_find_followed "$parent" "$1"
    for folder in "${followed[@]}"; do
      gw_read_task "$folder"
      if [[ $gw_task_state == failed ]]; then return 0; fi
      if [[ $gw_task_state != succeeded ]]; then waits=1 && break; fi
    done
  done
  [[ -z $waits ]]
}

# gw_parents_have_succeeded INDEX: otherwise it sets gw_message.
gw_parents_have_succeeded() {
  local parent followed folder gw_task_state gw_attempt GATEWAY_FAILURES gw_failed_on
  gw_idle_since=''
  for parent in "${gw_follows[@]}"; do
    gw_find_followed "$parent" "$1"
    for folder in "${followed[@]}"; do
      gw_refresh "$parent/tasks" "$folder"
      gw_read_task "$folder"
      if [[ $gw_task_state != succeeded ]]; then
        gw_message="Task ${folder##*/} of ${parent##*/} did not succeed."
        return 1
      fi
    done
  done
}

# Waits a moment. A packer that has had nothing to do for long leaves, since its parents may need its node.
gw_wait_for_parents() {
  local now
  printf -v now '%(%s)T' -1
  : "${gw_idle_since:=$now}"
  if ((now - ${gw_asked_about_parents:-0} >= 10)); then
    gw_asked_about_parents=$now
    if gw_parents_have_left_slurm; then gw_parents_are_over=1 && return; fi
  fi
  if gw_lacks_time 0; then gw_leave_reason='time'; fi
  if [[ -z ${GATEWAY_MUST_STAY:-} ]] && ((now - gw_idle_since > gw_max_idle_seconds)); then
    if gw_packer_is_busy; then gw_idle_since=$now; else gw_leave_reason=idle && : >"$gw_packer_here/idle"; fi
  fi
  sleep 1
}

# The slots of a packer leave together, and only if none of them has had a task since this one began to wait.
gw_packer_is_busy() {
  local last=0
  { read -r last <"$gw_packer_here/busy"; } 2>/dev/null
  ((last > gw_idle_since)) || [[ -n $(gw_claims_of "$gw_packer.") ]]
}

# The gateway submits a job only once Slurm has all of its parents.
gw_parents_have_left_slurm() {
  local names parent
  names=$'\n'$(gw_ask squeue --all --user="$UID" --format=%j)$'\n'
  [[ $names == *$'\n'"$gw_job_id"$'\n'* ]] || return 1
  for parent in "${gw_follows[@]}"; do
    if [[ $names == *$'\n'"${parent##*/}"[.$'\n']* ]]; then return 1; fi
  done
}

# Waits until the sweep that it follows has matched its glob.
gw_await_matches() {
  until gw_refresh "${gw_follows[0]}" && [[ -e ${gw_follows[0]}/matches ]]; do
    if [[ -n $gw_parents_are_over ]]; then gw_fail dependency_failed '' "${gw_follows[0]##*/} ended before it had any tasks."; fi
    gw_may_continue || gw_leave
    gw_wait_for_parents
  done
}

# Sets sources to the places of this task's inputs. The FOLDER of one that it has gathered itself is a dash.
gw_find_task_inputs() {
  local followed
  sources=()
  set -- "${gw_task_inputs[@]}"
  while (($#)); do
    if [[ $1 == - ]]; then
      sources+=("$gw_here/grouped/$2")
    else
      gw_find_followed "$1" "${gw_task_index:-0}"
      sources+=("${followed[0]}/results/$2")
    fi
    shift 3
  done
}

# An optional output that the task never wrote is an empty folder. A runner has places for copies instead.
gw_mount_task_inputs() {
  local sources position source
  gw_find_task_inputs
  for position in "${!sources[@]}"; do
    source=${sources[position]}
    if [[ -z $gw_task_index ]]; then source=$gw_scratch/inputs/$position; fi
    [[ -e $source ]] || { source=$gw_scratch/nothing && mkdir -p "$source"; }
    gw_own_mount "$source" "${gw_task_inputs[3 * position + 2]}" ro
  done
}
