# What the program sees: its variables, its own folders, and where it starts.

# Apptainer drops a carriage return from a variable, so it travels as this and is put back inside.
RETURN_MARK=$'\x1e\x1f'
ENTRYPOINT=/.singularity.d/runscript

find_apptainer() {
  command -v "${apptainer:-apptainer}" || command -v "${apptainer:-singularity}" || printf '%s' "${apptainer:-apptainer}"
}

# Batch scripts are not login shells, so "module" may not be defined yet.
load_module_system() {
  # shellcheck disable=SC1091
  command -v module >/dev/null || source /etc/profile >/dev/null 2>&1
}

# Replaces this process with the container, running "$@".
become() {
  local name pair value passed=() inside=() verb=exec own_mounts=() home job_home
  local output_dir=/gateway/output checkpoint_dir=/gateway/checkpoint own_files=$scratch/own.$BASHPID
  # When memory runs out the kernel should kill the program, not the script that reports it.
  { echo 1000 >/proc/self/oom_score_adj; } 2>/dev/null
  for name in "${!APPTAINERENV_@}" "${!SINGULARITYENV_@}"; do unset "$name"; done
  unset {APPTAINER,SINGULARITY}_{BIND,BINDPATH,MOUNT}
  if [[ -n $contained ]]; then
    own_mounts=("${image_options[@]}")
    own_mount "$scratch/tmp" /tmp
    own_mount "$scratch/tmp" /var/tmp
    own_mount "$scratch/shm" /dev/shm
    own_mount "$here/outputs" "$output_dir"
    own_mount "$here/checkpoint" "$checkpoint_dir"
    mount_output_folders
    hosts_table >"$own_files.hosts"
    own_mount "$own_files.hosts" /etc/hosts
    mount_image_variables
    if [[ $1 == "$ENTRYPOINT" ]]; then
      shift
      if (($# == 0)) || ! is_squashfs; then verb=run; fi
    fi
    workdir=${workdir:-${image_workdir:-/}}
  else
    output_dir=$here/outputs checkpoint_dir=$here/checkpoint
    pass TMPDIR "$scratch/tmp"
    pass HOME "$scratch/home"
    cd "${workdir:-$scratch/home}" || exit
  fi
  job_variables
  size_variables
  rank_variables
  for name in CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES; do
    if [[ -n ${!name+set} ]]; then pass "$name" "${!name}"; fi
  done
  lepton_variables
  if [[ $role != prepare ]]; then launcher_variables; fi
  passed+=("${variables[@]}")
  task_variables
  for pair in "${secrets[@]}"; do
    value=''
    IFS= read -r -d '' value <"${pair#*=}"
    pass "${pair%%=*}" "$value"
  done
  if [[ -n $contained ]]; then export_to_container; else export_here; fi
  container "$@"
}

export_here() {
  export "${passed[@]}"
  extend_path
  eval "$(printf '%s\n' "${inside[@]}")"
  unset "${unwanted[@]}"
}

export_to_container() {
  local pair name prefix=APPTAINERENV_ wanted_home='' own_path=''
  # Apptainer under this name reads SingularityCE's variables too.
  if [[ $(find_apptainer) =~ singularity[^/]*$ ]]; then prefix=SINGULARITYENV_; fi
  for pair in "${passed[@]}"; do
    if [[ $pair == HOME=* ]]; then wanted_home=${pair#*=}; fi
  done
  choose_home "$wanted_home"
  inside+=("$(exports "HOME=$job_home")")
  for pair in "${passed[@]}"; do
    name=${pair%%=*}
    if [[ $name == HOME || " ${unwanted[*]} " == *" $name "* ]]; then
      continue
    elif [[ $name == PATH ]]; then
      own_path=yes inside+=("$(exports "$pair")")
    elif [[ $pair == *$'\r'* ]]; then
      export "$prefix${pair//$'\r'/$RETURN_MARK}"
      inside+=("gateway_return=\$'\\r'; export $name=\"\${$name//$RETURN_MARK/\$gateway_return}\"")
    else
      # The only way in that Apptainer neither splits nor evaluates.
      export "$prefix$pair"
    fi
  done
  extend_path
  if [[ -z $own_path ]]; then inside+=('export PATH="${PATH:+$PATH:}${HOME%/}/.local/bin"'); fi
  for name in "${unwanted[@]}"; do
    # Apptainer puts back what it was started with, and what it always sets, unless that is empty.
    if [[ $name =~ ^(LANG|PATH)$ ]]; then inside+=("$name="); else export -n "${name?}" && inside+=("unset $name"); fi
  done
  # It adds this folder of the node's libraries to LD_LIBRARY_PATH, also when there are none.
  inside+=('for library in /.singularity.d/libs/*; do
    if [ -e "$library" ]; then export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:-/.singularity.d/libs}"
    elif [ -n "${LD_LIBRARY_PATH:-}" ]; then export LD_LIBRARY_PATH="${LD_LIBRARY_PATH%:/.singularity.d/libs}"; fi
    break
  done')
  # Apptainer runs this inside the container, after the image's own set-up.
  printf '%s\n' "${inside[@]}" >"$own_files.sh"
  own_mount "$own_files.sh" /.singularity.d/env/99-zz-gateway.sh
}

extend_path() {
  local each first=''
  for each in "${path_first[@]}"; do
    if [[ $each == /* ]]; then first+=$(quoted "$each"):; else first+='"$HOME"'$(quoted "${each:1}"):; fi
  done
  if [[ -n $first ]]; then inside+=("export PATH=$first\"\$PATH\""); fi
}

pass() { passed+=("$1=$2"); }

# The image's own value holds, and so does the job's.
pass_unless_set() { inside+=("[ -n \"\${$1+set}\" ] || $(exports "$1=$2")"); }

# own_mount SOURCE TARGET [ro]: gives way to a mount of the user's at the same place.
own_mount() {
  local target
  for target in "${targets[@]}"; do [[ $target != "$2" ]] || return 0; done
  own_mounts+=(--mount "$(bind_option "$@")")
}

bind_option() {
  printf 'type=bind,"source=%s","destination=%s"' "${1//\"/\"\"}" "${2//\"/\"\"}"
  if [[ ${3:-} == ro ]]; then printf ,ro; fi
}

job_variables() {
  local user=${SLURM_JOB_USER:-$(id -un)}
  if [[ -n ${as_root:-} ]]; then user=root; fi
  pass_unless_set USER "$user"
  pass_unless_set LOGNAME "$user"
  pass PYTHONUNBUFFERED 1
  pass GATEWAY_JOB_ID "$job_id"
  pass GATEWAY_JOB_NAME "$job_name"
  pass GATEWAY_JOB_ATTEMPT "$attempt"
  pass GATEWAY_JOB_FAILURE_COUNT "$failures"
  pass GATEWAY_JOB_WORKER_INDEX "$worker_index"
  pass GATEWAY_JOB_TOTAL_WORKERS "$workers"
  pass GATEWAY_JOB_OUTPUT_DIR "$output_dir"
  pass GATEWAY_JOB_CHECKPOINT_DIR "$checkpoint_dir"
}
