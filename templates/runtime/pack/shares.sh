# How a packer's CPUs, memory and GPUs are shared among its slots. What counts is what Slurm gave, not what was asked.

declare gw_task_memory_mb
declare -a gw_slot_options

# In the batch script. Exports how many slots there are, and the memory of each if Slurm tracks that.
gw_divide_allocation() {
  local megabytes=${GATEWAY_MEMORY_BY_NODE:-$gw_memory_mb} packers=${SLURM_ARRAY_TASK_COUNT:-1} room limits
  limits=($((gw_cpus / ${gw_task_cpus:-1})) "${gw_most_slots:-}")
  if [[ -n ${gw_task_memory_mb:-} ]]; then
    if ((megabytes > 1)); then room=$megabytes; else room=$(gw_memory_of_host); fi
    limits+=($((room / gw_task_memory_mb)))
  fi
  if [[ -n ${gw_gpus:-} ]]; then limits+=($(($(gw_count_gpus) * ${gw_tasks_per_gpu:-1} / gw_gpus))); fi
  if [[ -n ${gw_max_parallel:-} ]]; then limits+=($((gw_max_parallel / packers + (gw_packer < gw_max_parallel % packers)))); fi
  GATEWAY_SLOTS=$(gw_minimum "${limits[@]}")
  export GATEWAY_SLOTS=$((GATEWAY_SLOTS > 0 ? GATEWAY_SLOTS : 1)) GATEWAY_SLOT_MEMORY=''
  if ((megabytes > 1)); then GATEWAY_SLOT_MEMORY=$(gw_minimum $((megabytes / GATEWAY_SLOTS)) "${gw_task_memory_mb:-}"); fi
  gw_slot_options=()
  if ((GATEWAY_SLOTS > 1)); then gw_slot_options+=(--overlap); fi
  if ((${GATEWAY_SLOT_MEMORY:-$megabytes} < megabytes)); then gw_slot_options+=("--mem=${GATEWAY_SLOT_MEMORY}M"); fi
}

# select/linear may give a node without naming its GPUs.
gw_count_gpus() { echo "${SLURM_GPUS_ON_NODE:-${gw_node_gpus:-$gw_gpus}}"; }

gw_memory_of_host() {
  local kilobytes
  read -r _ kilobytes _ </proc/meminfo
  echo $((kilobytes / 1024))
}

# In a slot's step, which sees all CPUs and GPUs. Narrows them, and Slurm's variables, to what a task would have alone.
# Fails if no GPU is left for this slot: a whole node may have more of them than its steps get.
gw_take_share() {
  local name
  gw_cpus=${gw_task_cpus:-$((gw_cpus > GATEWAY_SLOTS ? gw_cpus / GATEWAY_SLOTS : 1))}
  gw_memory_mb=${GATEWAY_SLOT_MEMORY:-${gw_task_memory_mb:-0}}
  if ((GATEWAY_SLOTS > 1)); then gw_bind_to_cpus; fi
  export SLURM_CPUS_ON_NODE=$gw_cpus SLURM_JOB_CPUS_PER_NODE=$gw_cpus GATEWAY_MEMORY_BY_NODE=$gw_memory_mb
  if [[ -n ${SLURM_CPUS_PER_TASK:-} ]]; then SLURM_CPUS_PER_TASK=$gw_cpus; fi
  export -n SLURM_TRES_PER_TASK
  [[ -n ${gw_gpus:-} ]] || return 0
  if [[ -z ${CUDA_VISIBLE_DEVICES:-}${ROCR_VISIBLE_DEVICES:-} ]] && (($(gw_count_gpus) > gw_gpus)); then
    CUDA_VISIBLE_DEVICES=$(seq -s, 0 $(($(gw_count_gpus) - 1)))
    export CUDA_VISIBLE_DEVICES
  fi
  export SLURM_GPUS_ON_NODE=$gw_gpus
  for name in CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES GPU_DEVICE_ORDINAL ZE_AFFINITY_MASK; do
    if [[ -n ${!name:-} ]]; then gw_take_gpus "$name" || return; fi
  done
}

# gw_take_gpus VARIABLE: slots that share GPUs go round them, so that a few tasks do not crowd on one.
gw_take_gpus() {
  local IFS=, devices groups
  read -ra devices <<<"${!1}"
  groups=$((${#devices[@]} > gw_gpus ? ${#devices[@]} / gw_gpus : 1))
  ((gw_slot < groups * ${gw_tasks_per_gpu:-1})) || return 1
  printf -v "$1" %s "${devices[*]:gw_slot % groups * gw_gpus:gw_gpus}"
}

# Programs size their pools by the CPUs that they may use. Where Slurm confines no job, those are not ours to divide.
gw_bind_to_cpus() {
  local IFS=, range cpu allowed=()
  [[ $(</proc/self/status) =~ Cpus_allowed_list:[[:space:]]+([0-9,-]+) ]] || return 0
  for range in ${BASH_REMATCH[1]}; do
    for ((cpu = ${range%-*}; cpu <= ${range#*-}; cpu++)); do allowed+=("$cpu"); done
  done
  ((GATEWAY_SLOTS * gw_cpus <= ${#allowed[@]} && ${#allowed[@]} <= ${SLURM_CPUS_ON_NODE:-0})) || return 0
  taskset --cpu-list --pid "${allowed[*]:gw_slot * gw_cpus:gw_cpus}" $$
} &>/dev/null
