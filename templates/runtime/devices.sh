# The node's GPUs and network, and the variables by which a program finds them.

declare -a gw_passed_on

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
  gw_driver=()
  [[ -n ${1:-}${CUDA_VISIBLE_DEVICES:-}${ROCR_VISIBLE_DEVICES:-} ]] || return 0
  if [[ $(gw_vendor) == amd ]]; then gw_driver=(--rocm); else gw_driver=(--nv); fi
}

gw_pass_from_node() {
  local name pattern own=CUDA_VISIBLE_DEVICES other=ROCR_VISIBLE_DEVICES
  # AMD's libraries read both variables, and would apply one to what the other leaves.
  if [[ -n ${CUDA_VISIBLE_DEVICES+set}${ROCR_VISIBLE_DEVICES+set} ]]; then
    if [[ $(gw_vendor) == amd ]]; then own=ROCR_VISIBLE_DEVICES other=CUDA_VISIBLE_DEVICES; fi
    gw_pass "$own" "${!own-${!other}}"
    export -n "${other?}"
  fi
  for name in "${!SLINGSHOT_@}" "${!PALS_@}"; do gw_pass "$name" "${!name}"; done
  for pattern in "${gw_passed_on[@]}"; do
    for name in $(compgen -e -X "!$pattern"); do gw_pass "$name" "${!name}"; done
  done
}
