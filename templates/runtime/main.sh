# The job's script ends by calling this: with no argument as the batch script, or with a role under srun.

main() {
  if [[ ${1:-} == enter || ${1:-} == relay ]]; then join_worker; fi
  attempt=$((${SLURM_RESTART_COUNT:-0} + 1))
  locate_task
  locate_public
  node=${SLURMD_NODENAME:-$HOSTNAME}
  worker_index=${SLURM_NODEID:-0}
  cpus=${SLURM_CPUS_PER_TASK:-1}
  memory_mb=${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * cpus + ${SLURM_MEM_PER_GPU:-0} * ${gpus:-0}))}
  locate_scratch
  role=${1:-batch}
  rank=${SLURM_PROCID:-0} process_index=${SLURM_LOCALID:-0}
  case $role in
    server) rank=$((workers + rank)) worker_index=$rank process_index=0 ;;
    prepare) processes=1 ;;
  esac
  case $role in
    batch) batch ;;
    worker | prepare | server) worker ;;
    clean_up) clean_up ;;
    enter) enter "${@:2}" ;;
    relay) relay "$2" ;;
  esac
}
