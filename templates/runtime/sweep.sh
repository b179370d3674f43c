# A sweep's task works in a folder of its own. The gateway splits a sweep into arrays, and tells each where it starts.
#
# Reads: GATEWAY_ARRAY GATEWAY_FIRST_TASK SLURM_ARRAY_JOB_ID SLURM_ARRAY_TASK_ID SLURM_JOB_ID gw_axes gw_folder gw_logs
#   gw_task_index
# Sets: gw_claim gw_claimant gw_here gw_logs gw_slurm_id gw_slurm_log gw_task_index

gw_locate_task() {
  gw_here=$gw_folder gw_slurm_id=$SLURM_JOB_ID gw_slurm_log=$gw_folder/slurm.log gw_task_index=''
  gw_claim=$gw_folder/slurm-id gw_claimant=$SLURM_JOB_ID
  ((${#gw_axes[@]})) || return 0
  gw_task_index=$((GATEWAY_FIRST_TASK + SLURM_ARRAY_TASK_ID))
  gw_here=$gw_folder/tasks/$gw_task_index gw_logs=${gw_logs:+$gw_logs/tasks/$gw_task_index}
  # One task's SLURM_JOB_ID is the whole array's, so requeueing that would hit every task.
  gw_slurm_id=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID gw_claimant=$SLURM_ARRAY_JOB_ID
  gw_slurm_log=$gw_folder/slurm-logs/$GATEWAY_ARRAY.$SLURM_ARRAY_TASK_ID.log
  if ((GATEWAY_ARRAY > 0)); then gw_claim+=.$GATEWAY_ARRAY; fi
}

# gw_axes holds NAME=COUNT for each variable, and the file "matrix" all their values, each ended by a NUL.
gw_task_variables() {
  [[ -n $gw_task_index ]] || return 0
  local axis count stride=1 skip=0 value
  gw_pass GATEWAY_JOB_TASK_INDEX "$gw_task_index"
  for axis in "${gw_axes[@]}"; do ((stride *= ${axis#*=})); done
  for axis in "${gw_axes[@]}"; do
    count=${axis#*=}
    ((stride /= count))
    mapfile -d '' -t -n 1 -s $((skip + gw_task_index / stride % count)) value <"$gw_folder/matrix" || exit 125
    gw_pass "${axis%=*}" "${value[0]}"
    ((skip += count))
  done
}
