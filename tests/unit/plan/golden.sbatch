#!/bin/bash
# Written by slurm-gateway. The rest of this job's logic is in runtime.sh, in its folder.
#SBATCH --job-name=demo-xxxxxxxx
#SBATCH --partition=big
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=34816M
#SBATCH --gres=gpu:a100:2
#SBATCH --time=1-12:00:00
#SBATCH --requeue
#SBATCH --constraint=ib
#SBATCH --chdir=/test/state/jobs/demo-xxxxxxxx
#SBATCH --output=slurm.log
#SBATCH --open-mode=append
#SBATCH --export=ALL

job_id=demo-xxxxxxxx
job_name=demo
folder=/test/state/jobs/demo-xxxxxxxx
logs=/test/state/jobs/demo-xxxxxxxx
workers=2
processes=1
time_limit=129600
disk_mb=10240
shm_mb=2048
scratch_root=''
contained=yes
apptainer=''
needs=(/test/work)
targets=(/data)
workdir=/data
variables=('TAG=it'"'"'s 007')
gpus=2
gpu_type=a100
torchrun_processes=2
command=(
  /bin/sh
  -c
  'for _shell in bash /bin/bash /bin/sh; do command -v $_shell >/dev/null && exec $_shell -c "$0"; done'
  'python train.py --tag "$TAG"'
)
gw_settings='job_id job_name folder logs workers processes time_limit disk_mb shm_mb scratch_root contained apptainer needs targets workdir variables gpus gpu_type torchrun_processes command'

# Runs first, on every node.
setup() {
  gw_load_module_system
  module load apptainer
  :
}

# Starts the workers. "$@" is this script again, which then calls container.
launch() {
  exec srun --nodes=2 --ntasks=2 --ntasks-per-node=1 --cpus-per-task="$gw_cpus" \
    --mpi=none --kill-on-bad-exit=1 --wait=0 "${gw_srun_options[@]}" "$@"
}

launcher_variables() {
  # What a bare torchrun reads in place of its options.
  gw_pass PET_NNODES "$gw_workers"
  gw_pass PET_NODE_RANK "$gw_worker_index"
  gw_pass PET_NPROC_PER_NODE 2
  gw_pass PET_MASTER_ADDR "${GATEWAY_HOSTS%% *}"
  gw_pass PET_MASTER_PORT "$GATEWAY_PORT"
  # Lightning starts a process for each device, unless one of these tells it that somebody else has.
  [[ ${SLURM_GPUS_ON_NODE:-${gw_gpus:-}} == 1 ]] || gw_withhold LOCAL_RANK SLURM_NTASKS
  gw_pass PL_TRAINER_NUM_NODES "$gw_workers"
}

# Becomes the command "$@".
container() {
  gw_choose_driver --nv
  exec "$(gw_find_apptainer)" --quiet "$verb" \
    --cleanenv --no-eval --no-mount cwd,tmp,hostfs "${gw_driver[@]}" \
    --home "$gw_scratch/home:$home" "${own_mounts[@]}" \
    --mount type=bind,source=/test/work,destination=/data,ro \
    --pwd "$workdir" "$gw_container_image" "$@"
}

source "$folder/runtime.sh" || exit 125
main "$@"
