# What the program sees: its variables, its own folders, and where it starts.

# Apptainer drops a carriage return from a variable, so it travels as this and is put back inside.
gw_return_mark=$'\x1e\x1f'
gw_entrypoint=/.singularity.d/runscript

gw_find_apptainer() {
  command -v "${gw_apptainer:-apptainer}" || command -v "${gw_apptainer:-singularity}" || printf '%s' "${gw_apptainer:-apptainer}"
}

# Replaces this process with the container, running "$@".
gw_exec_program() {
  local name pair value gw_passed=() gw_inside=() gw_wrapper=() gw_driver=() gw_job_home gw_container_image
  local gw_failures=$((${GATEWAY_FAILURES:-0} + ${GATEWAY_RESTARTS:-0} + ${gw_restarts:-0}))
  # The script's container block reads these, and a site's may too.
  local verb=exec own_mounts=() home workdir=$gw_workdir
  local gw_output_dir=/gateway/output gw_checkpoint_dir=/gateway/checkpoint gw_own_files=$gw_scratch/own.$BASHPID
  # When memory runs out the kernel should kill the program, not the script that reports it.
  { echo 1000 >/proc/self/oom_score_adj; } 2>/dev/null
  # A file for each node, since appends from several get mixed up over NFS.
  local gw_metrics=$gw_here/metrics.$gw_worker_index
  { : >>"$gw_metrics"; } 2>/dev/null || gw_metrics=/dev/null
  if [[ -n $gw_contained ]]; then
    own_mounts=("${gw_image_options[@]}")
    gw_own_mount "$gw_scratch/tmp" /tmp
    gw_own_mount "$gw_scratch/tmp" /var/tmp
    gw_own_mount "$gw_scratch/shm" /dev/shm
    gw_own_mount "$gw_here/outputs" "$gw_output_dir"
    gw_own_mount "$gw_here/checkpoint" "$gw_checkpoint_dir"
    gw_mount_output_folders
    if ((${#gw_swept_inputs[@]})); then gw_own_mount "$gw_folder/values" /gateway/values ro; fi
    gw_mount_task_inputs
    if [[ $gw_metrics != /dev/null ]]; then gw_own_mount "$gw_metrics" /gateway/metrics.jsonl && gw_metrics=/gateway/metrics.jsonl; fi
    if [[ -n ${gw_given:-} ]]; then gw_own_mount "$gw_folder/given" /gateway/given ro && gw_pass GATEWAY_GIVEN /gateway/given; fi
    gw_hosts_table >"$gw_own_files.hosts"
    gw_own_mount "$gw_own_files.hosts" /etc/hosts
    gw_mount_image_variables
    if [[ $1 == "$gw_entrypoint" ]]; then
      shift
      if (($# == 0)) || ! gw_is_squashfs; then verb=run; fi
    fi
    workdir=${workdir:-${gw_image_workdir:-/}}
  else
    gw_set_up_bare_node
  fi
  gw_job_variables
  if gw_may_stall; then gw_pass PYTHONFAULTHANDLER 1; fi
  # What a script's Python holds in its buffer is no sign of life, and ABRT would lose it.
  if [[ -z $gw_script ]] || gw_may_stall; then gw_pass PYTHONUNBUFFERED 1; fi
  if [[ -z $gw_script ]]; then
    gw_size_variables
    gw_rank_variables
    gw_gpu_variables
    gw_network_variables
    gw_lepton_variables
    if [[ $gw_role != prepare ]]; then launcher_variables; fi
    gw_pass_site_variables
  fi
  gw_passed+=("${gw_variables[@]}")
  if [[ -z $gw_script ]]; then gw_keep_workers_off_the_proxy; fi
  gw_task_variables
  if [[ -n ${gw_is_runner:-} ]]; then gw_pass_pipes; fi
  for pair in "${gw_secrets[@]}"; do
    value=''
    IFS= read -r -d '' value <"${pair#*=}"
    gw_pass "${pair%%=*}" "$value"
  done
  if [[ -n $gw_contained ]]; then gw_export_to_container; else gw_export_here; fi
  if [[ -n $gw_contained ]]; then gw_add_start_mark "${gw_wrapper[@]}" "$@"; fi
  if [[ -n ${gw_is_runner:-} ]] && ! gw_is_interpreter; then
    verb='exec'
    if [[ -n $gw_contained ]]; then set -- /bin/sh -s; else set -- "$BASH" -s; fi
  elif [[ -n $gw_is_holder ]]; then
    verb='exec' gw_wrapper=()
    set -- /bin/sh -c 'trap "" HUP INT QUIT TERM USR1 USR2; read -r _'
  fi
  gw_join_or_offer
  container "${gw_wrapper[@]}" "$@"
}

gw_export_to_container() {
  local pair name prefix=APPTAINERENV_ wanted_home='' own_path=''
  # Apptainer under this name reads SingularityCE's variables too.
  if [[ $(gw_find_apptainer) =~ singularity[^/]*$ ]]; then prefix=SINGULARITYENV_; fi
  for pair in "${gw_passed[@]}"; do
    if [[ $pair == HOME=* ]]; then wanted_home=${pair#*=}; fi
  done
  gw_choose_home "$wanted_home"
  if [[ $gw_role != enter && ($gw_job_home != /gateway/home || $home != /gateway/home) ]]; then
    printf '%s\0' "$home" "$gw_job_home" >"$gw_scratch/homes"
  fi
  gw_export_inside HOME "$gw_job_home"
  for pair in "${gw_passed[@]}"; do
    name=${pair%%=*}
    if [[ $name == HOME || " ${gw_unwanted[*]} " == *" $name "* ]]; then
      continue
    elif [[ $name == PATH ]]; then
      own_path=yes && gw_export_inside PATH "${pair#*=}"
    elif [[ $pair == *$'\r'* ]]; then
      export "$prefix${pair//$'\r'/$gw_return_mark}"
      gw_inside+=("gateway_return=\$'\\r'; export $name=\"\${$name//$gw_return_mark/\$gateway_return}\"")
    else
      # The only way in that Apptainer neither splits nor evaluates.
      export "$prefix$pair"
    fi
  done
  gw_extend_path
  if [[ -z $own_path ]]; then gw_inside+=('export PATH="${PATH:+$PATH:}${HOME%/}/.local/bin"'); fi
  for name in "${gw_unwanted[@]}"; do
    # Apptainer puts back what it was started with, and what it always sets, unless that is empty.
    if [[ $name =~ ^(LANG|PATH)$ ]]; then gw_inside+=("$name="); else export -n "${name?}" && gw_inside+=("unset $name"); fi
  done
  # It adds this folder of the node's libraries to LD_LIBRARY_PATH, also when there are none.
  gw_inside+=('for gateway_library in /.singularity.d/libs/*; do
    if [ -e "$gateway_library" ]; then export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:-/.singularity.d/libs}"
    elif [ -n "${LD_LIBRARY_PATH:-}" ]; then export LD_LIBRARY_PATH="${LD_LIBRARY_PATH%:/.singularity.d/libs}"; fi
    break
  done')
  # Apptainer runs this inside the container, after the image's own set-up.
  printf '%s\n' "${gw_inside[@]}" >"$gw_own_files.sh"
  gw_own_mount "$gw_own_files.sh" /.singularity.d/env/99-zz-gateway.sh
}

gw_extend_path() {
  local each quoted first=''
  for each in "${gw_path_first[@]}"; do
    if [[ $each != /* ]]; then first+='"$HOME"' each=${each:1}; fi
    gw_quote quoted "$each"
    first+=$quoted:
  done
  if [[ -n $first ]]; then gw_inside+=("export PATH=$first\"\$PATH\""); fi
}

gw_pass() { gw_passed+=("$1=$2"); }

# gw_export_inside NAME VALUE [PREFIX]: sets it in the container's own shell, after the image's set-up.
gw_export_inside() {
  local quoted
  gw_quote quoted "$2"
  gw_inside+=("${3:-}export $1=$quoted")
}

# The image's own value holds, and so does the job's.
gw_pass_unless_set() { gw_export_inside "$1" "$2" "[ -n \"\${$1+set}\" ] || "; }

# gw_own_mount SOURCE TARGET [ro]: gives way to a mount of the user's at the same place.
gw_own_mount() {
  local target
  for target in "${gw_targets[@]}"; do [[ $target != "$2" ]] || return 0; done
  gw_add_mount "$@"
}

# gw_add_mount SOURCE TARGET [ro]: adds Apptainer's option for it to own_mounts.
gw_add_mount() {
  local bind
  printf -v bind 'type=bind,"source=%s","destination=%s"' "${1//\"/\"\"}" "${2//\"/\"\"}"
  if [[ ${3:-} == ro ]]; then bind+=,ro; fi
  own_mounts+=(--mount "$bind")
}

gw_job_variables() {
  local user=${SLURM_JOB_USER:-$(id -un)}
  if [[ -n ${gw_as_root:-} ]]; then user=root; fi
  gw_pass_unless_set USER "$user"
  gw_pass_unless_set LOGNAME "$user"
  gw_pass GATEWAY_JOB_ID "$gw_job_id"
  gw_pass GATEWAY_JOB_NAME "$gw_job_name"
  gw_pass GATEWAY_JOB_WORKER_INDEX "$gw_worker_index"
  gw_pass GATEWAY_JOB_TOTAL_WORKERS "$gw_workers"
  gw_attempt_variables
  gw_folder_variables "$gw_output_dir" "$gw_checkpoint_dir" "$gw_metrics"
}

gw_attempt_variables() {
  gw_pass GATEWAY_JOB_ATTEMPT "$gw_attempt"
  gw_pass GATEWAY_JOB_FAILURE_COUNT "$gw_failures"
  [[ -n $gw_script ]] || gw_pass LEPTON_JOB_FAILURE_COUNT "$gw_failures"
}

# gw_folder_variables OUTPUTS CHECKPOINT METRICS
gw_folder_variables() {
  gw_pass GATEWAY_JOB_OUTPUT_DIR "$1"
  gw_pass GATEWAY_JOB_CHECKPOINT_DIR "$2"
  gw_pass GATEWAY_JOB_METRICS "$3"
}
