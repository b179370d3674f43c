# An sbatch script of the user's. It runs once, beside the batch script, so that all of the allocation is left to its srun.

declare gw_script
declare gw_got_signal=''
declare -a gw_array

# gw_run_script [WATCHER...]: it takes the place of gw_run_step.
gw_run_script() {
  local state
  [[ -z $gw_stopping ]] || gw_stop
  gw_forward_signals gw_child_pid
  gw_start_local_worker exec bash "$gw_folder/job.sbatch" worker
  gw_supervise "$@"
  # TERM may be the script's own --signal, and a script may requeue itself and exit. Only Slurm can tell.
  state=$(gw_ask_state)
  if [[ $state == over || (-z $state && -n $gw_got_term) ]]; then
    { gw_slurm_messages >>"$(gw_stream_file 1)"; } 2>/dev/null
    gw_stop
  fi
  gw_trap_term
  if gw_has_recorded failed || ((gw_status != 0)); then gw_set_outcome_from_first_failure; fi
  if [[ -n $gw_out_of_time && $gw_reason != out_of_memory ]]; then gw_set_outcome timeout; fi
  gw_set_outcome_if_stalled
  # In a grace period Slurm signals its steps, or sends its --signal. It may have gone on to exit 0 with half its work.
  if [[ $state == grace ]] && { [[ -n $gw_reason$gw_got_signal ]] || ! gw_steps_missed_the_preemption; }; then
    gw_set_outcome preempted
  fi
  gw_failed_worker=''
}

# gw_forward_signals VARIABLE: to the process that it names, which under sbatch would have got them.
gw_forward_signals() {
  local signal signals=(HUP INT QUIT ALRM URG XCPU WINCH)
  [[ -n ${gw_warning_signal:-}${gw_time_percent:-} ]] || signals+=(USR1 USR2)
  # shellcheck disable=SC2064 # The names are filled in now.
  for signal in "${signals[@]}"; do trap "gw_forward_signal $signal \"\$$1\"" "$signal"; done
  # shellcheck disable=SC2064
  trap "gw_interrupted=1 gw_got_signal=1 gw_got_term=1; kill -TERM \"\$$1\" 2>/dev/null || gw_stopping=1" TERM
}

# gw_forward_signal SIGNAL PID: USR2 is also how the worker hears of a stall.
gw_forward_signal() {
  if [[ $1 == USR2 && $gw_role == worker ]] && gw_may_stall && gw_has_recorded stalled; then
    gw_handle_out_of_time
    return
  fi
  gw_interrupted=1 gw_got_signal=1
  kill "-$1" "$2" 2>/dev/null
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
  gw_stand_in_for_scontrol
}
