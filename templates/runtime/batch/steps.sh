# Starts a step with srun, and finds out how it ended.

declare -a gw_step_options

# gw_run_step LAUNCHER ROLE [WATCHER...]: sets the outcome, and fails unless that is a success.
gw_run_step() {
  local tries before slurm_log state servers_pid=''
  # The controller may have missed the end of an earlier step. srun would then wait for ever for that step's CPUs.
  local gw_srun_options=(--immediate=10)
  if [[ $2 != prepare ]]; then gw_srun_options+=("${gw_step_options[@]}" "${gw_slot_options[@]}"); fi
  for ((tries = 0; tries < 200; tries++)); do
    [[ -z $gw_stopping ]] || gw_stop
    before=$(gw_slurm_messages)
    gw_start_child "$1" bash "$gw_folder/job.sbatch" "$2"
    if [[ $2 == worker ]] && ((${gw_servers:-0} > 0)); then
      gw_watch_servers "$gw_child_pid" &
      servers_pid=$!
    fi
    gw_supervise "${@:3}"
    [[ -z $gw_stopping ]] || gw_stop
    if [[ -n $servers_pid ]]; then gw_stop_servers "$servers_pid"; fi
    # If srun got no step, nothing has run, and it is safe to try again.
    ((gw_status != 0)) || break
    slurm_log=$(gw_slurm_messages)
    if [[ ${slurm_log:${#before}} =~ $gw_no_step_yet ]]; then
      gw_srun_options+=(--overlap)
      gw_sleep 3
    elif [[ ${slurm_log:${#before}} == *'Unable to create step'*'(gres)'* && -z ${SLURM_JOB_GPUS:-} ]] && ((tries == 0)); then
      gw_srun_options+=(--gres=none) # select/linear may give a node without naming its GPUs.
    else
      break
    fi
  done
  # Workers that start after the grace period has begun would hear nothing of it.
  if gw_step_succeeded "$2" && [[ $2 == worker || -z $(gw_recorded preempted) ]]; then
    if [[ $2 == worker && (-n ${gw_servers:-}${gw_joint_restarts:-} || (-n $gw_until_leader && $gw_status != 0)) ]]; then gw_clean_up_everywhere; fi
    return 0
  fi

  # Slurm signals the workers before this script, so their failure may be the first news of a cancel.
  state=$(gw_ask_state)
  if [[ $state == over ]]; then gw_sleep 10; elif gw_has_recorded stopped_worker; then gw_sleep 2; fi
  if [[ -n $gw_stopping ]]; then gw_stop; fi
  gw_set_outcome_from_first_failure
  if [[ -n $gw_out_of_time && $gw_reason != out_of_memory ]]; then gw_set_outcome timeout; fi
  if gw_set_outcome_if_stalled; then gw_out_of_time=1; fi
  if [[ $state == grace ]] || gw_has_recorded preempted; then gw_set_outcome preempted; fi
  if [[ -z $gw_out_of_time$gw_packed ]] && ! gw_may_restart_all; then gw_clean_up_everywhere; fi
  return 1
}

gw_step_succeeded() {
  if gw_has_recorded failed; then return 1; fi
  if [[ $1 == worker && -n $gw_until_leader ]]; then
    gw_leader_has_finished
  elif gw_has_recorded restarted; then
    # Slurm holds an out-of-memory kill against the step, even if a restarted worker got over it.
    (($(gw_recorded finished | wc -l) == gw_workers * gw_processes))
  else
    ((gw_status == 0)) && ! gw_slurm_saw_out_of_memory
  fi
}

gw_clean_up_everywhere() {
  if ((gw_workers == 1)); then
    (gw_clean_up)
  else
    for _ in 1 2 3; do (gw_on_every_node --overlap bash "$gw_folder/job.sbatch" clean_up) && break; done
  fi
} >>"$gw_here/record"

# The first worker to fail is the cause, and the others are bystanders.
gw_set_outcome_from_first_failure() {
  local failures first killed=$'\n''worker=[0-9]+ reason=out_of_memory'
  failures=$(gw_recorded failed)
  first=${failures%%$'\n'*}
  if [[ $'\n'$failures =~ $killed ]]; then
    first=${BASH_REMATCH[0]:1}
  elif [[ -z $first || -z $(gw_recorded restarted) || -n ${gw_joint_restarts:-} ]] && gw_slurm_saw_out_of_memory; then
    first='reason=out_of_memory'
  fi
  if [[ -n $first ]]; then
    gw_set_outcome_from "$first"
  elif ((gw_status > 128 && gw_status != 255)); then
    gw_reason=exit_code
  else
    gw_reason=launch_failed gw_status='' gw_message=$(gw_slurm_messages)
    gw_message=${gw_message##*error: } gw_message=${gw_message##*srun: }
    gw_message="srun said: ${gw_message%%$'\n'*}"
  fi
  if [[ $gw_reason == out_of_memory ]]; then gw_status=137; fi
}

gw_on_every_node() {
  exec srun --nodes="$gw_workers" --ntasks="$gw_workers" --ntasks-per-node=1 ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$gw_cpus"} \
    --mpi=none --kill-on-bad-exit=1 --wait=0 "${gw_srun_options[@]}" "$@"
}

# With "until: leader" the job is over when its first process has finished.

declare gw_until_leader

# A watcher. srun passes USR2 on, and the other workers then stop their programs.
gw_watch_leader() {
  local entry
  while read -r entry; do
    if [[ $entry == '@ '*" $gw_attempt finished worker=0 process=0" ]]; then kill -USR2 "$1" && return; fi
  done < <(tail --lines=+1 --follow --sleep-interval=0.2 --pid="$1" "$gw_here/record")
} 2>/dev/null

gw_leader_has_finished() { [[ $(gw_recorded finished) == *'worker=0 process=0'* ]]; }

gw_follows_the_leader() { [[ -n $gw_until_leader && $gw_rank != 0 ]]; }

# Parameter servers run beside the workers, as a step of their own. They stop when the workers finish.

# gw_watch_servers PID: a server that fails stops the workers, whose srun has this pid.
gw_watch_servers() {
  gw_start_child launch_servers bash "$gw_folder/job.sbatch" server
  trap 'gw_interrupted=1; gw_signal_child USR2' USR2
  gw_supervise
  if ((gw_status != 0)); then kill -USR2 "$1"; fi
}

# gw_stop_servers PID: the pid is that of gw_watch_servers.
gw_stop_servers() {
  kill -USR2 "$1" 2>/dev/null
  wait "$1"
}
