# A sweep's children follow its verdict, which its tasks' records give. Slurm knows only how its Slurm jobs ended, so it
# just lets a child start once they all have. `reconcile/parents.py` describes the files "awaits" and "children".

# The batch script of a child, before anything is on record. It exits if a sweep has ruled the job out.
gw_exit_if_ruled_out() {
  [[ -e $gw_folder/awaits ]] && gw_is_ruled_out || return 0
  # As a cancelled job it is to its own children what it would be if Slurm had ruled it out.
  for _ in {1..10}; do
    gw_cancel_job_in "$gw_folder"
    sleep 3
  done
  exit 125
}

gw_is_ruled_out() {
  local when tasks sweep verdict
  [[ ! -e $gw_folder/ruled-out ]] || return 0
  while read -r when tasks sweep; do
    gw_judge_sweep "$sweep" "$tasks"
    # No Slurm job is left to do what is still open.
    if [[ ${verdict/open/unsuccessful} != "$when" ]]; then
      gw_mark_ruled_out "$gw_folder" "$sweep" "$verdict"
      return 0
    fi
  done <"$gw_folder/awaits" || exit 125
  return 1
}

# The sweep's last Slurm job cancels the children that it rules out, so that they need not wait for a node to learn it.
gw_cancel_ruled_out_children() {
  local link child when tasks sweep verdict=''
  for link in "$gw_folder"/children/*; do
    [[ -e $link/awaits ]] || continue
    child=$(readlink "$link") || continue
    while read -r when tasks sweep; do
      [[ ${sweep##*/} == "$gw_job_id" ]] || continue
      [[ -n $verdict ]] || gw_judge_sweep "$gw_folder" "$tasks"
      # Somebody may have requeued an array's failed task, which its record does not show yet.
      [[ $verdict == succeeded || ($verdict == unsuccessful && -n $gw_packed) ]] || return 0
      if [[ $verdict != "$when" ]] && gw_mark_ruled_out "$child" "$sweep" "$verdict"; then gw_cancel_job_in "$child"; fi
    done <"$child/awaits"
  done
}

# gw_judge_sweep FOLDER TASKS: sets verdict to succeeded, unsuccessful, or open if a task has not ended.
gw_judge_sweep() {
  local gw_task_state gw_attempt GATEWAY_FAILURES gw_failed_on tasks=$2 matched ranges range index
  verdict=succeeded
  [[ ! -e $1/succeeded ]] || return 0
  gw_refresh "$1" "$1/tasks"
  if [[ $tasks == x* ]]; then
    matched=$(gw_count_matches "$1") || { verdict=open && return; }
    tasks=0-$((${tasks#x} * matched - 1))
  fi
  IFS=, read -ra ranges <<<"$tasks"
  # From the last task down, since that finds an open one soonest.
  for ((range = ${#ranges[@]} - 1; range >= 0; range--)); do
    for ((index = ${ranges[range]#*-}; index >= ${ranges[range]%%-*}; index--)); do
      gw_refresh "$1/tasks/$index"
      gw_read_task "$1/tasks/$index"
      case $gw_task_state in
        succeeded) ;;
        failed) verdict=unsuccessful ;;
        *) verdict=open && return ;;
      esac
    done
  done
  # It saves every later child, and each of its tasks, from reading all records again.
  if [[ $verdict == succeeded ]]; then { : >"$1/succeeded"; } 2>/dev/null; fi
}

# gw_mark_ruled_out CHILD SWEEP VERDICT
gw_mark_ruled_out() {
  local ended='did not succeed'
  if [[ $3 == succeeded ]]; then ended=succeeded; fi
  printf 'Never ran, because it depends on %s, which %s.' "${2##*/}" "$ended" >"$1/ruled-out"
}

# gw_cancel_job_in FOLDER: each of its parts, by name, since Slurm reuses ids.
gw_cancel_job_in() {
  local name
  for name in $(gw_part_names "$1"); do timeout 60 scancel --user="$UID" --name="$name"; done
}

gw_part_names() {
  local claim
  for claim in "$1"/slurm-id*; do
    if [[ -L $claim ]]; then echo "${1##*/}${claim##*/slurm-id}"; fi
  done
}
