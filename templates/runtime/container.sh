# What the program sees: its variables, its own folders, and where it starts.

# Apptainer drops a carriage return from a variable, so it travels as this and is put back inside.
RETURN_MARK=$'\x1e\x1f'

find_apptainer() {
  command -v "${apptainer:-apptainer}" || command -v "${apptainer:-singularity}" || printf '%s' "${apptainer:-apptainer}"
}

# Batch scripts are not login shells, so "module" may not be defined yet.
load_module_system() {
  # shellcheck disable=SC1091
  command -v module >/dev/null || source /etc/profile >/dev/null 2>&1
}

# Replaces this process with the container, running "$@" or else the image's entrypoint.
become() {
  local name pair prefix='' value passed=() inside=() verb=exec own_mounts=() home=/gateway/home
  local output_dir=/gateway/output checkpoint_dir=/gateway/checkpoint own_files=$scratch/own.$BASHPID
  # When memory runs out the kernel should kill the program, not the script that reports it.
  { echo 1000 >/proc/self/oom_score_adj; } 2>/dev/null
  for name in "${!APPTAINERENV_@}" "${!SINGULARITYENV_@}"; do unset "$name"; done
  unset {APPTAINER,SINGULARITY}_{BIND,BINDPATH,MOUNT}
  if [[ -n $contained ]]; then
    own_mount "$scratch/tmp" /tmp
    own_mount "$scratch/tmp" /var/tmp
    own_mount "$scratch/shm" /dev/shm
    own_mount "$here/outputs" "$output_dir"
    own_mount "$here/checkpoint" "$checkpoint_dir"
    mount_output_folders
    hosts_table >"$own_files.hosts"
    own_mount "$own_files.hosts" /etc/hosts
    if (($# == 0)); then verb=run; fi
    workdir=${workdir:-$(image_workdir)}
    prefix=APPTAINERENV_
    # Apptainer under this name reads SingularityCE's variables too.
    if [[ $(find_apptainer) =~ singularity[^/]*$ ]]; then prefix=SINGULARITYENV_; fi
  else
    output_dir=$here/outputs checkpoint_dir=$here/checkpoint
    pass TMPDIR "$scratch/tmp"
    pass HOME "$scratch/home"
    cd "${workdir:-$scratch/home}" || exit
  fi
  job_variables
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
  for pair in "${passed[@]}"; do
    if [[ -n $contained && $pair == HOME=* ]]; then
      home=${pair#*=}
    elif [[ -n $contained && $pair == *$'\r'* ]]; then
      export "$prefix${pair//$'\r'/$RETURN_MARK}"
      inside+=("gateway_return=\$'\\r'; export ${pair%%=*}=\"\${${pair%%=*}//$RETURN_MARK/\$gateway_return}\"")
    else
      # The only way in that Apptainer neither splits nor evaluates.
      export "$prefix$pair"
    fi
  done
  # Apptainer runs this inside the container, after the image's own set-up.
  printf '%s\n' "${inside[@]}" >"$own_files.sh"
  own_mount "$own_files.sh" /.singularity.d/env/99-zz-gateway.sh
  # It lets variables in right after 99-base.sh, which a folder that it did not build itself lacks.
  if [[ -d $folder/image && ! -e $folder/image/.singularity.d/env/99-base.sh ]]; then
    : >"$own_files.empty"
    own_mount "$own_files.empty" /.singularity.d/env/99-base.sh
  fi
  container "$@"
}

pass() { passed+=("$1=$2"); }

# Gives way to a mount of the user's at the same place.
own_mount() {
  [[ " ${replaced[*]} " != *" $2 "* ]] || return 0
  own_mounts+=(--mount "type=bind,\"source=${1//\"/\"\"}\",\"destination=${2//\"/\"\"}\"")
}

job_variables() {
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

# Apptainer ignores an image's WORKDIR, but keeps it in the SIF.
image_workdir() {
  local program id rest pattern='"WorkingDir": *"(/[^"]*)"'
  program=$(find_apptainer)
  while read -r id rest; do
    if [[ $rest == *JSON* && $("$program" sif dump "$id" "$folder/image") =~ $pattern ]]; then
      printf '%b' "${BASH_REMATCH[1]}"
      return
    fi
  done < <("$program" sif list "$folder/image")
  printf /
} 2>/dev/null
