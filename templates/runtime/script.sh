# An sbatch script of the user's. It runs once, beside the batch script, so that all of the allocation is left to its srun.
# gw_streams has the patterns of its --output, --error and --input.
#
# Reads: SLURM_ARRAY_JOB_ID SLURM_JOB_ID SLURM_JOB_USER SLURM_OPEN_MODE SLURM_RESTART_COUNT gw_array gw_attempt
#   gw_err_file gw_err_pipe gw_folder gw_got_term gw_here gw_input gw_job_name gw_logs gw_open_mode gw_out_of_time
#   gw_out_pipe gw_reason gw_status gw_step_pid gw_stopping gw_streams gw_submit_dir gw_task_index gw_time_percent
#   gw_warning_signal gw_workdir
# Sets: gw_copiers gw_err_file gw_err_pipe gw_failed_worker gw_got_term gw_input gw_interrupted gw_out_pipe gw_passed
#   gw_reason gw_status gw_step_pid gw_stopping gw_words

declare gw_script gw_open_mode
declare -a gw_streams gw_array

# In place of gw_run_step.
gw_run_script() {
  local state
  [[ -z $gw_stopping ]] || gw_stop
  gw_forward_signals gw_step_pid
  set -m # Otherwise it would ignore INT and QUIT.
  bash "$gw_folder/job.sbatch" worker >>"$gw_here/record" &
  gw_step_pid=$!
  set +m
  gw_await "$gw_step_pid"
  # TERM may be the script's own --signal, and a script may requeue itself and exit. Only Slurm can tell.
  state=$(gw_ask_state)
  if [[ $state == over || (-z $state && -n $gw_got_term) ]]; then
    { gw_slurm_messages >>"$(gw_stream_file 1)"; } 2>/dev/null
    gw_stop
  fi
  trap 'gw_stopping=1 gw_interrupted=1' TERM
  if [[ -n $(gw_recorded failed) || $gw_status != 0 ]]; then gw_blame_first_failure; fi
  if [[ -n $gw_out_of_time && $gw_reason != out_of_memory ]]; then gw_reason=timeout gw_status='' gw_words=''; fi
  # Only its steps have heard of the grace period, and it may have gone on without them.
  if [[ $state == grace ]]; then gw_reason=preempted gw_status='' gw_words=''; fi
  gw_failed_worker=''
}

# gw_forward_signals VARIABLE: to the process that it names, which under sbatch would have got them.
gw_forward_signals() {
  local signal signals=(HUP INT QUIT ALRM URG XCPU WINCH)
  gw_got_term=''
  [[ -n ${gw_warning_signal:-}${gw_time_percent:-} ]] || signals+=(USR1 USR2)
  # shellcheck disable=SC2064 # The names are filled in now.
  for signal in "${signals[@]}"; do trap "gw_interrupted=1; kill -$signal \"\$$1\" 2>/dev/null" "$signal"; done
  # shellcheck disable=SC2064
  trap "gw_interrupted=1 gw_got_term=1; kill -TERM \"\$$1\" 2>/dev/null || gw_stopping=1" TERM
}

# gw_stream_file POSITION: fills in a pattern of gw_streams, as Slurm does.
gw_stream_file() {
  local rest=${gw_streams[$1]} path='' value
  if [[ $rest == *\\* ]]; then path=${rest//\\/} rest=''; fi
  while [[ $rest =~ ^([^%]*)%([0-9]*)(.)(.*)$ ]]; do
    set -- "${BASH_REMATCH[@]}"
    case $4 in
      A) value=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID} ;;
      a) value=${gw_task_index:-4294967294} ;;
      b) value=$((${gw_task_index:-4294967294} % 10)) ;;
      j | J) value=$SLURM_JOB_ID ;;
      n | t) value=0 ;;
      r) value=${SLURM_RESTART_COUNT:-0} ;;
      N) value=${HOSTNAME%%.*} ;;
      s) value='batch' ;;
      u) value=${SLURM_JOB_USER:-$(id -un)} ;;
      x) value=$gw_job_name ;;
      %) value=% ;;
      *) value=%$3$4 ;;
    esac
    if [[ -n $3 && $4 == [AabjJntr] ]]; then printf -v value '%0*d' $((10#$3 > 10 ? 10 : 10#$3)) "$value"; fi
    path+=$2$value rest=$5
  done
  path+=$rest
  [[ $path == /* ]] || path=${gw_workdir:-$gw_submit_dir}/$path
  printf %s "$path"
}

# In place of gw_open_logs. What it prints goes to its own files, and to the job's logs.
gw_open_script_logs() {
  local out err path log=${gw_logs:+$gw_logs/$gw_attempt.0}
  out=$(gw_stream_file 0) err=$(gw_stream_file 1) gw_input=$(gw_stream_file 2)
  [[ -r $gw_input ]] || gw_cannot_launch "Its --input $gw_input cannot be read."
  for path in "$out" "$err"; do
    { mkdir -p "${path%/*}/" && : >>"$path"; } 2>/dev/null || gw_cannot_launch "$path cannot be written. Change --output or --error."
    if [[ $gw_open_mode != a ]]; then : >"$path"; fi
  done
  exec {gw_out_pipe}> >(gw_keep_twice "$out" "${log:+$log.out}")
  gw_copiers=($!)
  if [[ $err == "$out" ]]; then
    exec {gw_err_pipe}>&"$gw_out_pipe"
    gw_err_file=${log:+$log.out}
  else
    exec {gw_err_pipe}> >(gw_keep_twice "$err" "${log:+$log.err}")
    gw_copiers+=($!) gw_err_file=${log:+$log.err}
  fi
  gw_err_file=${gw_err_file:-$err}
  if [[ -n $log ]]; then gw_start_timing "$log"; fi
}

gw_keep_twice() {
  trap '' HUP INT QUIT ALRM XCPU TERM USR1 USR2
  exec >/dev/null
  tee --append "$1" | gw_keep "${2:-/dev/null}"
}

# The caller's variables, below those that Slurm and the site have set for this job.
gw_script_variables() {
  local pair pairs name
  export -n SLURM_OPEN_MODE # The batch script's own, which the script's srun would take over.
  [[ -z $gw_open_mode ]] || gw_passed+=("SLURM_OPEN_MODE=$gw_open_mode")
  mapfile -d '' -t pairs <"$gw_folder/given/environment" || exit 125
  for pair in "${pairs[@]}"; do
    name=${pair%%=*}
    if [[ ! $name =~ ^[A-Z][A-Z0-9_]*$ || $name =~ ^(PATH|HOME|USER|LOGNAME|LD_LIBRARY_PATH|MODULEPATH)$ ]] ||
      [[ ${!name@a} != *x* || ($name == TMPDIR && $TMPDIR == /tmp && -w ${pair#*=}) ]]; then
      gw_passed+=("$pair")
    fi
  done
  gw_passed+=("SLURM_JOB_NAME=$gw_job_name" "${gw_array[@]}")
}
