# Tells the program what Slurm has allocated on its node, and how to find the GPUs.

declare gw_without_rocm

# The batch script asks once for all workers, and only for what Slurm's variables leave out.
gw_describe_allocation() {
  local line name type memory=() types=() pattern='^ *Nodes=([^ ]+) .*Mem=([0-9]+)'
  export GATEWAY_MEMORY_PER_GPU=${SLURM_MEM_PER_GPU:-0}
  if ((gw_memory_mb > 0)) && [[ -z ${gw_gpus:-} || -n ${gw_gpu_type:-} ]]; then return; fi
  while read -r line; do
    [[ $line =~ $pattern ]] || continue
    set -- "${BASH_REMATCH[@]}"
    if [[ $line =~ GRES=(.*,)?gpu:([^:\(,]+)(:[0-9]+\(|\(CNT) ]]; then type=${BASH_REMATCH[2]}; else type=-; fi
    for name in $(timeout 60 scontrol show hostnames "$2"); do memory+=("$3") types+=("$type"); done
  done < <(timeout 10 scontrol --details show job "$gw_slurm_id" 2>/dev/null)
  export GATEWAY_MEMORY_BY_NODE=${memory[*]} GATEWAY_GPU_BY_NODE=${types[*]}
}

# Slurm writes the counts like 8(x2),4.
gw_cpus_on_node() {
  local counts=${SLURM_JOB_CPUS_PER_NODE:-} index=${SLURM_NODEID:-0}
  while [[ $counts =~ ^([0-9]+)(\(x([0-9]+)\))?,?(.*) ]]; do
    if (((index -= ${BASH_REMATCH[3]:-1}) < 0)); then echo "${BASH_REMATCH[1]}" && return; fi
    counts=${BASH_REMATCH[4]}
  done
  echo "$gw_cpus"
}

gw_size_variables() {
  local node_cpus node_gpus=${SLURM_GPUS_ON_NODE:-${gw_gpus:-0}} index=${SLURM_NODEID:-0} memory types type
  local sharers=${gw_torchrun_processes:-1}
  node_cpus=$(gw_cpus_on_node)
  read -ra memory <<<"${GATEWAY_MEMORY_BY_NODE:-}"
  read -ra types <<<"${GATEWAY_GPU_BY_NODE:-}"
  : "${memory[index]:=${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * node_cpus + ${GATEWAY_MEMORY_PER_GPU:-0} * node_gpus))}}"
  type=${gw_gpu_type:-${types[index]:--}}
  if [[ $type == - && -n ${gw_gpus:-} ]]; then
    type=$(timeout 10 nvidia-smi --query-gpu=name --format=csv,noheader 2>/dev/null) || type=-
  fi
  if [[ $type == - ]]; then type=''; fi
  gw_pass GATEWAY_JOB_CPUS "$node_cpus"
  gw_pass GATEWAY_JOB_MEMORY_MB "${memory[index]}"
  gw_pass GATEWAY_JOB_GPUS "$node_gpus"
  gw_pass LEPTON_RESOURCE_ACCELERATOR_TYPE "${type%%$'\n'*}"
  if [[ -n ${gw_tasks_per_gpu:-} ]]; then
    # JAX and TensorFlow would each take nearly all of the GPU's memory at once.
    gw_pass_unless_set XLA_PYTHON_CLIENT_PREALLOCATE false
    gw_pass_unless_set TF_FORCE_GPU_ALLOW_GROWTH true
  fi
  if [[ $gw_role == prepare ]]; then sharers=1; fi
  gw_pass_unless_set OMP_NUM_THREADS $((gw_cpus > sharers ? gw_cpus / sharers : 1))
}

# Where the site does not say, the node does: by the variable that Slurm sets, or else by its driver.
gw_vendor() {
  if [[ -n ${gw_gpu_vendor:-} ]]; then
    echo "$gw_gpu_vendor"
  elif [[ -n ${ROCR_VISIBLE_DEVICES:-} && -z ${CUDA_VISIBLE_DEVICES:-} ]] || [[ -e /dev/kfd && ! -e /dev/nvidiactl ]]; then
    echo amd
  else
    echo nvidia
  fi
}

# gw_choose_driver [OPTION]: Apptainer's option for the driver, if the job asked for a GPU or Slurm gave it one anyway.
gw_choose_driver() {
  [[ -n ${1:-}${CUDA_VISIBLE_DEVICES:-}${ROCR_VISIBLE_DEVICES:-} ]] || return 0
  if [[ $(gw_vendor) != amd ]]; then gw_driver=(--nv); elif [[ -z $gw_without_rocm ]]; then gw_driver=(--rocm); fi
}

gw_gpu_variables() {
  local name devices own=CUDA_VISIBLE_DEVICES other=ROCR_VISIBLE_DEVICES pipes=${CUDA_MPS_PIPE_DIRECTORY:-/tmp/nvidia-mps}
  # AMD's libraries read both variables, and would apply one to what the other leaves.
  if [[ -n ${CUDA_VISIBLE_DEVICES+set}${ROCR_VISIBLE_DEVICES+set} ]]; then
    if [[ $(gw_vendor) == amd ]]; then own=ROCR_VISIBLE_DEVICES other=CUDA_VISIBLE_DEVICES; fi
    gw_pass "$own" "${!own-${!other}}"
    IFS=, read -ra devices <<<"${!own-${!other}}"
    # Ray and vLLM insist on this one. It counts within those that ROCR leaves.
    if [[ $own == ROCR_* && -n ${devices[0]:-} ]]; then gw_pass HIP_VISIBLE_DEVICES "$(seq -s, 0 $((${#devices[@]} - 1)))"; fi
    export -n "${other?}"
  fi
  for name in "${!CUDA_MPS_@}" ${ZE_AFFINITY_MASK+ZE_AFFINITY_MASK}; do gw_pass "$name" "${!name}"; done
  # The job's own /tmp would hide the sockets of the node's MPS server.
  if [[ -n $gw_contained && -n ${CUDA_VISIBLE_DEVICES:-} && -d $pipes ]]; then
    gw_own_mount "$pipes" /gateway/mps && gw_pass CUDA_MPS_PIPE_DIRECTORY /gateway/mps
  fi
}
