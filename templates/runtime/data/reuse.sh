# A job with "reuse" lists the files that it can read, when it starts and when it ends. The gateway compares the lists.
# In the folder "reuse", it has named the places in "tops", what to skip in "left-out", and a sweep's size in "tasks".

# Of all attempts and tasks, the first to finish its list keeps it. So no program has started before it was made.
gw_list_files_at_start() {
  local notes=$gw_folder/reuse
  [[ -e $notes/tops && ! -e $notes/began ]] || return 0
  gw_list_files >"$notes/began.$SLURM_JOB_ID" && ln -T "$notes/began.$SLURM_JOB_ID" "$notes/began"
  # A later list must not pass for the first. Without any, the job is never reused.
  [[ -e $notes/began ]] || rm -f "$notes/tops"
  rm -f "$notes/began.$SLURM_JOB_ID"
} 2>/dev/null

# The list gets its name before it is filled, so the one that was begun last stays.
gw_list_files_at_end() {
  local notes=$gw_folder/reuse
  [[ -e $notes/tops && -e $notes/began ]] && gw_is_last_task || return 0
  # shellcheck disable=SC2094 # It is renamed, not read.
  { mv -fT "$notes/ended.$SLURM_JOB_ID" "$notes/ended" && gw_list_files; } >"$notes/ended.$SLURM_JOB_ID" || :
} 2>/dev/null

# It spares the file system a walk for each task of a sweep.
gw_is_last_task() {
  local notes=$gw_folder/reuse
  [[ -e $notes/tasks ]] || return 0
  mkdir -p "$notes/done" && : >"$notes/done/$gw_task_index" || return
  # shellcheck disable=SC2012 # The names are numbers.
  (($(ls -U "$notes/done" | wc -l) >= $(<"$notes/tasks")))
}

# Prints SIZE, TIME and PATH of each. It is the time of the last change, since a copy can bring an old time of modification.
gw_list_files() {
  du --files0-from="$gw_folder/reuse/tops" --exclude-from="$gw_folder/reuse/left-out" \
    --all --count-links --bytes --time=ctime --time-style=+%s%N --null
  # It exits with 1 for a place that does not exist, which then is rightly not in the list.
  (($? <= 1)) && printf whole
}

# A job with parents lists its snapshot's working copy before it starts, which shows later runs what they had left there.
# gw_snapshot has the copy's place on the node and its path for the program. See `store/snapshots.py`.

declare gw_lists_snapshot
declare -a gw_snapshot

# Of all attempts and tasks, the first to finish its list keeps it. So no program has started before it was made.
gw_list_snapshot() {
  [[ -n $gw_lists_snapshot ]] || return 0
  local starts=${gw_snapshot[0]%/base}/starts partial=.$gw_job_id.$SLURM_JOB_ID
  [[ ${gw_snapshot[0]} == */base && ! -e $starts/$gw_job_id ]] || return 0
  # It exits with 1 if another job has just removed a file.
  (cd "${gw_snapshot[0]}" && { du --all --count-links --bytes --time --time-style=+%s%N --null || (($? == 1)); }) \
    >"$starts/$partial" && ln -T "$starts/$partial" "$starts/$gw_job_id"
  rm -f "$starts/$partial"
} 2>/dev/null
