# Puts the stack of each Python process into the log, with nothing installed in the image. Under PYTHONFAULTHANDLER, Python
# prints those of all its threads when it gets ABRT, and then dies.

gw_may_stall() { [[ -n ${gw_stall_timeout[0]:-}${gw_warning_signal:-} ]]; }

# In a worker, whose program is about to be stopped.
gw_dump_program() {
  local pid pids frozen=() has_steps='' gw_workers=${SLURM_JOB_NUM_NODES:-1} # A script is one worker, on however many nodes.
  local -A name_of parent_of
  gw_find_processes "$gw_program"
  # A shell would go on to its next command, and Apptainer would unmount the image.
  for pid in "${pids[@]}"; do
    if gw_is_shell "${name_of[$pid]}"; then frozen+=("$pid"); elif [[ ${name_of[$pid]} == srun ]]; then has_steps=1; fi
  done
  if gw_program_has_starter && ! gw_is_interpreter; then frozen+=("$gw_program"); fi
  kill -STOP "${frozen[@]}"
  # Without --mem=0, Slurm may refuse a step beside one that has all the job's memory.
  if [[ -n $has_steps ]]; then (gw_on_every_node --overlap --mem=0 --immediate=10 bash "$gw_folder/job.sbatch" stacks) </dev/null >&"${gw_err_pipe:-1}"; fi
  gw_dump_stacks "${pids[@]}"
} 2>/dev/null

# On each node of a script, for the steps that it has started. The worker sees to the processes that are in none.
gw_dump_steps() {
  local pid pids=()
  for pid in $(gw_processes_of_job); do
    if [[ $(tr '\0' '\n' <"/proc/$pid/environ") == *$'\n'SLURM_STEP_ID=* ]]; then pids+=("$pid"); fi
  done
  gw_dump_stacks "${pids[@]}"
} 2>/dev/null

# gw_dump_stacks PID...: parents come first. All stand still until their turn, since the death of one would wake its peers.
gw_dump_stacks() {
  local pid pythons=()
  for pid; do
    if gw_has_signal SigCgt "$pid" ABRT && [[ $(<"/proc/$pid/maps") == *python* ]]; then pythons=("$pid" "${pythons[@]}"); fi
  done
  ((${#pythons[@]})) || return 0
  kill -STOP "${pythons[@]}"
  sleep 1 # The other workers do the same meanwhile.
  for pid in "${pythons[@]}"; do (gw_dump_stack "$pid"); done
  gw_sleep_briefly # A tee or a parent passes the last of it on.
}

gw_dump_stack() {
  local errors=/proc/$1/fd/2 own=/proc/$BASHPID/fd elsewhere='' size='' looks=0
  echo "[gateway: the job has stalled. This is the stack of process $1 on $gw_node, which ABRT ends]" >&"${gw_err_pipe:-1}"
  if [[ -n ${gw_err_pipe:-} ]]; then
    # The program may have sent its errors to a file of its own, or to a parent that now stands still.
    if [[ (-f $errors || -p $errors) && ! $errors -ef $own/$gw_err_pipe && ! $errors -ef $own/$gw_out_pipe ]]; then
      [[ -p $errors ]] || size=$(stat --dereference -c %s "$errors")
      exec {elsewhere}<"$errors"
    fi
  fi
  # A core file could be as large as the job's memory.
  prlimit --pid="$1" --core=0:0 || echo 0 >"/proc/$1/coredump_filter"
  kill -ABRT "$1" && kill -CONT "$1"
  while gw_any_alive "$1" && ((++looks < 100)); do sleep 0.01; done
  [[ -z $elsewhere ]] || timeout --signal=KILL 0.3 tail --bytes="+$((${size:-0} + 1))" --follow <&"$elsewhere" >&"$gw_err_pipe"
}
