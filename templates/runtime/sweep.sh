# A sweep's task works in a folder of its own. The gateway splits a sweep into arrays, and tells each where it starts.

locate_task() {
  here=$folder slurm_id=$SLURM_JOB_ID slurm_log=$folder/slurm.log task_index=''
  claim=$folder/slurm-id claimant=$SLURM_JOB_ID
  ((${#axes[@]})) || return 0
  task_index=$((GATEWAY_FIRST_TASK + SLURM_ARRAY_TASK_ID))
  here=$folder/tasks/$task_index logs=${logs:+$logs/tasks/$task_index}
  # One task's SLURM_JOB_ID is the whole array's, so requeueing that would hit every task.
  slurm_id=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID claimant=$SLURM_ARRAY_JOB_ID
  slurm_log=$folder/slurm-logs/$GATEWAY_ARRAY.$SLURM_ARRAY_TASK_ID.log
  if ((GATEWAY_ARRAY > 0)); then claim+=.$GATEWAY_ARRAY; fi
}

# axes holds NAME=COUNT for each variable, and the file "matrix" all their values, each ended by a NUL.
task_variables() {
  [[ -n $task_index ]] || return 0
  local axis count stride=1 skip=0 value
  pass GATEWAY_JOB_TASK_INDEX "$task_index"
  for axis in "${axes[@]}"; do ((stride *= ${axis#*=})); done
  for axis in "${axes[@]}"; do
    count=${axis#*=}
    ((stride /= count))
    mapfile -d '' -t -n 1 -s $((skip + task_index / stride % count)) value <"$folder/matrix" || exit 125
    pass "${axis%=*}" "${value[0]}"
    ((skip += count))
  done
}
