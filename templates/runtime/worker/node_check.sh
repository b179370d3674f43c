# Checks that the node can start the job. One that cannot is unfit, and the job moves to another.

# gw_node_is_unfit FAULT MESSAGE: the fault is one word, by which the same one is known on other nodes.
gw_node_is_unfit() {
  gw_entry unfit "node=$gw_node" "fault=$1"
  gw_cannot_launch "$2"
}

gw_check_node() {
  local path
  for path in "${gw_needs[@]}"; do
    [[ -e $path ]] || gw_node_is_unfit mount "$path does not exist on $gw_node. Keep it on a file system that compute nodes share."
  done
  for path in "${gw_secrets[@]#*=}"; do
    [[ -r $path && -s $path ]] || gw_cannot_launch "The secret ${path##*/} cannot be read on $gw_node. Set it again."
  done
  if [[ -n $gw_contained ]]; then
    [[ -e $gw_folder/image ]] || gw_node_is_unfit image "The image $(readlink "$gw_folder/image") does not exist on $gw_node."
    command -v "$(gw_find_apptainer)" >/dev/null ||
      gw_node_is_unfit apptainer "Apptainer is not on $gw_node. Set apptainer.path or apptainer.setup in the site file."
  else
    [[ -d ${gw_workdir:-/} ]] || gw_node_is_unfit mount "$gw_workdir does not exist on $gw_node."
  fi
  if [[ -n ${gw_gpus:-} && $gw_role =~ ^(worker|prepare|packer)$ && $gw_process_index == 0 ]]; then gw_check_gpus; fi
}

# A process may be bound to some of the job's GPUs, so it is held to those that Slurm names to it.
gw_check_gpus() {
  local listing line wanted found=0
  command -v nvidia-smi >/dev/null && [[ $(gw_vendor) == nvidia ]] || return 0
  listing=$(timeout --signal=KILL 120 nvidia-smi -L 2>&1) || gw_node_is_unfit gpus "nvidia-smi fails on $gw_node${listing:+, saying \"${listing:0:200}\"}."
  IFS=, read -ra wanted <<<"${CUDA_VISIBLE_DEVICES:-0}"
  # Under MIG a GPU has a line for each of its parts.
  while read -r line; do
    if [[ $line == *[0-9]* && $line != *Unable* ]]; then ((++found)); fi
  done <<<"$listing"
  ((found >= ${#wanted[@]})) || gw_node_is_unfit gpus "nvidia-smi shows $found of the job's ${#wanted[@]} GPUs on $gw_node."
}
