# With max_failures, each task that fails for good leaves a file in the folder "failed". The one that reaches the limit
# writes the file "given-up", and cancels the sweep. gw_max_failures is a count, or hundredths of a percent with a % after.

gw_count_final_failure() {
  [[ -n ${gw_max_failures:-} && -n $gw_task_index ]] && ! gw_is_cancelled || return 0
  local failed limit=$gw_max_failures gw_task_count=${gw_task_count:-}
  mkdir -p "$gw_folder/failed" && : >"$gw_folder/failed/$gw_task_index"
  if [[ $limit == *% ]]; then
    [[ -n $gw_task_count ]] || gw_count_tasks
    limit=$(((${limit%\%} * gw_task_count + 9999) / 10000))
  fi
  gw_refresh "$gw_folder/failed"
  failed=("$gw_folder"/failed/*)
  ((${#failed[@]} >= limit)) || return 0
  : >"$gw_folder/given-up"
  gw_cancel_job_in "$gw_folder"
}
