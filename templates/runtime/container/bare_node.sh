# A program that runs with no container, and the modules of any job.

declare gw_submit_dir
declare -a gw_modules gw_own_record

# Batch scripts are not login shells, so "module" may not be defined yet.
gw_load_module_system() {
  # shellcheck disable=SC1091
  command -v module >/dev/null || source /etc/profile >/dev/null 2>&1
}

gw_load_modules() {
  [[ -n ${gw_needs_module_system:-} ]] || return 0
  local name before=$PATH
  if ! command -v module >/dev/null; then gw_load_module_system && PATH=$before; fi
  for name in "${gw_modules[@]}"; do
    command -v module >/dev/null || gw_cannot_launch "$gw_node has no module command. Remove \"modules\"."
    module load "$name" >&2 ||
      gw_cannot_launch "The module $name could not be loaded; \"module avail\" lists them. $(module load "$name" 2>&1 | head -c 300)"
  done
}

gw_set_up_bare_node() {
  local name
  gw_output_dir=$gw_here/outputs gw_checkpoint_dir=$gw_here/checkpoint
  cd "${workdir:-$gw_scratch/home}" || exit
  if [[ -n $gw_script ]]; then
    gw_script_variables
  else
    gw_pass TMPDIR "$(gw_short_tmp)"
    # An srun in the command would otherwise wait for ever for the CPUs of the step that it is in, or miss its memory.
    gw_pass SLURM_OVERLAP 1
    for name in "${!SLURM_CPU_BIND@}" "${!SLURM_MEM_PER@}"; do export -n "${name?}"; done
    if [[ -n ${gw_given:-} ]]; then gw_pass GATEWAY_GIVEN "$gw_folder/given"; fi
  fi
  gw_passed+=("SLURM_SUBMIT_DIR=$gw_submit_dir" "${gw_own_record[@]}")
}

# The path of a socket has room for 107 bytes, and Ray adds 70 to TMPDIR.
gw_short_tmp() {
  local link=/tmp/gw.$BASHPID.$RANDOM
  if [[ ! -L $gw_scratch/short ]] && ln -sT "$gw_scratch/tmp" "$link"; then ln -sT "$link" "$gw_scratch/short" || rm "$link"; fi
  readlink "$gw_scratch/short" || echo "$gw_scratch/tmp"
} 2>/dev/null

# A name that this shell cannot export, or may be using, is set by env. Its value stays off the command line.
gw_export_here() {
  local pair name count=0 removed='' assigned='' env
  env=$(command -v env)
  for pair in "${gw_passed[@]}"; do
    name=${pair%%=*}
    if [[ $name =~ ^[A-Z][A-Z0-9_]*$ && (! -v $name || ${!name@a} == x) ]]; then
      export "${pair?}"
    elif [[ " ${gw_unwanted[*]} " != *" $name "* ]]; then
      export "GATEWAY_$((++count))=${pair#*=}"
      name=${name//\\/\\\\}
      removed+="-u GATEWAY_$count " assigned+=" '${name//\'/\\\'}'=\${GATEWAY_$count}"
    fi
  done
  gw_extend_path
  eval "$(printf '%s\n' "${gw_inside[@]}")"
  for name in "${gw_unwanted[@]}"; do export -n "${name?}"; done
  # env would take a program with = in its name for one more variable.
  if ((count)); then gw_wrapper=("$env" --split-string="$removed--$assigned" "${env%env}nice" --adjustment=0 -- "${gw_wrapper[@]}"); fi
}
