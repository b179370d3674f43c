# The job's script ends by calling this: with no argument as the batch script, or with a role under srun.

# What this process is, and where it works. A slot has local ones in their place while it runs a task.
declare gw_role gw_node gw_attempt gw_worker_index gw_rank gw_process_index gw_processes gw_cpus gw_memory_mb
declare gw_here gw_logs gw_task_index gw_packer gw_packers gw_slurm_id gw_slurm_log

main() {
  gw_copy_from_script
  gw_node=${SLURMD_NODENAME:-$HOSTNAME}
  if [[ ${1:-} == enter || ${1:-} == relay ]]; then gw_join_worker; fi
  gw_locate_task
  if (($# == 0)); then gw_count_retries_here; fi
  gw_attempt=$((${SLURM_RESTART_COUNT:-0} + ${GATEWAY_RETRIES_HERE:-0} + 1))
  gw_locate_public
  gw_worker_index=${SLURM_NODEID:-0}
  gw_cpus=${SLURM_CPUS_PER_TASK:-${SLURM_CPUS_ON_NODE:-1}}
  if [[ -n $gw_script ]]; then gw_cpus=${SLURM_CPUS_ON_NODE:-1}; fi
  local gpus=${gw_gpus:-0}
  if [[ -n $gw_packed ]]; then gpus=${SLURM_GPUS_ON_NODE:-$gpus}; fi
  gw_memory_mb=${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * gw_cpus + ${SLURM_MEM_PER_GPU:-0} * gpus))}
  gw_locate_scratch
  gw_role=${1:-batch}
  gw_rank=${SLURM_PROCID:-0} gw_process_index=${SLURM_LOCALID:-0}
  case $gw_role in
    server) gw_rank=$((gw_workers + gw_rank)) gw_worker_index=$gw_rank gw_process_index=0 ;;
    prepare) gw_processes=1 ;;
    worker | enter | packer) if [[ -z ${SLURM_CPUS_PER_TASK:-} ]]; then gw_cpus=$((gw_cpus > gw_processes ? gw_cpus / gw_processes : 1)); fi ;;
  esac
  gw_copy_for_site
  case $gw_role in
    batch) gw_batch ;;
    worker | prepare | server) gw_worker ;;
    packer) gw_slot=${GATEWAY_SLOT:-0} && gw_take_tasks ;;
    clean_up) gw_clean_up ;;
    stacks) gw_dump_steps ;;
    enter) gw_enter "${@:2}" ;;
    relay) gw_relay "$2" ;;
  esac
}

gw_locate_task() {
  gw_here=$gw_folder gw_slurm_id=$SLURM_JOB_ID gw_slurm_log=$gw_folder/slurm.log gw_task_index=''
  ((${#gw_axes[@]})) || return 0
  # One task's SLURM_JOB_ID is the whole array's, so requeueing that would hit every task.
  gw_slurm_id=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
  gw_slurm_log=$gw_folder/slurm-logs/$GATEWAY_ARRAY.$SLURM_ARRAY_TASK_ID.log
  if [[ -n $gw_packed ]]; then
    gw_packer=$SLURM_ARRAY_TASK_ID gw_packers=$gw_folder/packers gw_here=$gw_folder/packers/tasks/$SLURM_ARRAY_TASK_ID
  else
    gw_task_index=$((GATEWAY_FIRST_TASK + SLURM_ARRAY_TASK_ID))
    gw_here=$gw_folder/tasks/$gw_task_index gw_logs=${gw_logs:+$gw_logs/tasks/$gw_task_index}
  fi
}
