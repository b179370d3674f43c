# A slot's runner is a shell, in the container or on the bare node, that starts task after task. Those tasks start "warm".
# An executor's interpreter is its own runner, and `executor/runner/parent.py` describes what passes between it and the slot.
#
# A runner reads requests from its input. In the folder $GATEWAY_PIPES it sends a task's output to the pipes "out" and
# "err". It then writes the task's status into "answer", with "last" if it is to get no more, and prints a line.

# The first two are the pids of the process that was started, which may be Apptainer, and of the runner itself.
declare gw_runner_group='' gw_runner='' gw_requests gw_bell gw_out_reader gw_err_reader gw_kills_so_far
declare gw_cannot_be_warm='' gw_last_warm_task='' gw_runners_secrets=''
gw_runner_patience=120

gw_is_interpreter() { [[ -e $gw_folder/given/serves ]]; }

gw_name_runners_scratch() {
  local gw_attempt=$gw_packer_attempt
  gw_name_scratch "$SLURM_JOB_ID-slot$gw_slot"
}

# Sees to it that a runner waits for this task, or else that there is none.
gw_warm_up() {
  local sources=()
  gw_name_runners_scratch
  if [[ -z ${gw_cold:-}$gw_cannot_be_warm ]] && gw_can_be_staged; then
    if [[ -n $gw_runner ]] && ! gw_runner_is_usable; then gw_stop_runner; fi
    [[ -n $gw_runner ]] || gw_start_runner || gw_cannot_be_warm=1
    if [[ -n $gw_runner ]] && gw_copy_inputs; then return 0; fi
  fi
  gw_stop_runner
}

# A runner that has died while it waited must not cost a task, and a task gets today's secrets.
gw_runner_is_usable() {
  local secrets
  gw_join_secrets secrets
  [[ $secrets == "$gw_runners_secrets" ]] && gw_any_alive "$gw_runner" && gw_inputs_fit
}

# gw_join_secrets VARIABLE
gw_join_secrets() {
  local pair value joined=''
  for pair in "${gw_secrets[@]}"; do
    IFS= read -r -d '' value <"${pair#*=}"
    joined+="${#value}:$value"
  done
  printf -v "$1" %s "$joined"
}

# Where it fails, as in an image with no shell, the cold start that follows says what is wrong, if anything is.
gw_start_runner() {
  local pipes=$gw_scratch/pipes since=$SECONDS answer pids
  local -A name_of parent_of
  gw_name_stage
  if ! (gw_make_runners_folders) &>/dev/null; then
    gw_remove_scratch "$gw_scratch"
    return 1
  fi
  # Workers hide the values that the runner has, even if a secret has been set anew since.
  gw_join_secrets gw_runners_secrets
  gw_read_secrets
  set -m
  (gw_exec_runner) <"$pipes/requests" >"$pipes/bell" 2>/dev/null &
  gw_runner_group=$!
  set +m
  exec {gw_requests}>"$pipes/requests" {gw_bell}<"$pipes/bell"
  # Only a pipe that has a writer can be opened at once. These two keep what a task prints until somebody copies it.
  { exec {gw_out_reader}<"$pipes/out"; } 3<>"$pipes/out"
  { exec {gw_err_reader}<"$pipes/err"; } 3<>"$pipes/err"
  gw_is_interpreter || gw_print_runners_script 1>&"$gw_requests" 2>/dev/null
  until gw_read_answer 1 || [[ -n $gw_got_term ]] || ((SECONDS - since > gw_runner_patience)); do :; done
  gw_find_processes "$gw_runner_group"
  [[ $answer == 0 && ${#pids[@]} != 0 ]] || return 1
  [[ -z $gw_contained || -s $gw_scratch/own.$gw_runner_group.started ]] || return 1
  gw_runner=${pids[0]}
  gw_read_secrets
  gw_count_kills gw_kills_so_far
  gw_note_processes
  gw_note_pristine
}

gw_make_runners_folders() {
  local gw_here=$gw_packer_here pipes=$gw_scratch/pipes
  gw_remove_scratch "$gw_scratch" # A step of this slot may have been killed.
  [[ ! -e $gw_scratch && ! -e $gw_shm ]] || return
  gw_make_scratch
  mkdir "$pipes" && mkfifo "$pipes"/{requests,bell,out,err} && printf '%20s\n' '' >"$pipes/answer" && gw_make_stage
}

gw_exec_runner() {
  local gw_here=$gw_stage gw_task_index='' gw_attempt=1 GATEWAY_FAILURES=0 gw_role=worker gw_is_runner=1
  trap - USR1 USR2 PIPE
  gw_copy_for_site
  gw_exec_program "${gw_command[@]}"
}

gw_pass_pipes() {
  local pipes=$gw_scratch/pipes
  if [[ -n $gw_contained ]]; then pipes=/.singularity.d/gateway-pipes && gw_own_mount "$gw_scratch/pipes" $pipes; fi
  gw_pass GATEWAY_PIPES "$pipes"
}

# Any sh has to understand it. A signal that reached the runner, as from "kill 0", may have harmed Apptainer too.
gw_print_runners_script() {
  local words
  gw_quote_words "${gw_command[@]}"
  [[ ${gw_command[0]} != "$gw_entrypoint" ]] || echo "[ -x $gw_entrypoint ] || exit"
  echo 'gateway_pipes=$GATEWAY_PIPES gateway_last=; unset GATEWAY_PIPES
    trap gateway_last=last HUP INT QUIT ALRM TERM USR1 USR2
    gateway_answer() { echo "$1 $gateway_last" 1<>"$gateway_pipes/answer" && echo; }
    gateway_run() {
      (export "$@" && exec'"$words"') >"$gateway_pipes/out" 2>"$gateway_pipes/err" </dev/null
      gateway_answer $? || exit
    }
    gateway_answer 0 || exit'
}

# gw_quote_words WORD...: sets words to them as sh reads them, each after a space.
gw_quote_words() {
  local apostrophe="'\\''"
  printf -v words " '%s'" "${@//\'/"$apostrophe"}"
}

# Has the runner start this task, with those of its variables that differ from task to task.
gw_send_request() {
  local gw_passed=() gw_failures=$GATEWAY_FAILURES words
  gw_attempt_variables
  [[ -n $gw_contained ]] || gw_folder_variables "$gw_here/outputs" "$gw_here/checkpoint" "$gw_here/metrics.0"
  gw_task_variables
  if ((${#gw_unwanted[@]})); then gw_withhold "${gw_unwanted[@]}"; fi
  gw_last_warm_task=$gw_task_index.$gw_attempt
  echo 1<>"$gw_scratch/pipes/answer"
  if gw_is_interpreter; then
    printf '%s\0' "${gw_passed[@]}" ''
  else
    gw_quote_words "${gw_passed[@]}"
    printf 'gateway_run%s\n' "$words"
  fi 1>&"$gw_requests" 2>/dev/null
}

# gw_read_answer SECONDS: sets answer, and fails if there is none yet. A runner that has died counts as killed.
# The answer is in a file, since bash may lose what it reads just as its time runs out.
gw_read_answer() {
  local status
  read -r -t "$1" -u "$gw_bell" _
  status=$?
  read -r answer <"$gw_scratch/pipes/answer"
  if [[ -z $answer ]] && ((status == 1)); then answer='137 last'; fi
  [[ -n $answer ]]
}

# Stands for the program in a worker that has taken on a warm task.
gw_await_answer() {
  local answer
  gw_ignore_signals
  until gw_read_answer "$1"; do set -- 0.5; done
  exit "${answer% *}"
}

# It lets a runner that waits end by itself, since an interpreter may have things to put away.
gw_stop_runner() {
  [[ -n $gw_runner_group ]] || return 0
  local gw_scratch gw_shm answer='' since=$SECONDS pids gw_process_group=$gw_runner_group
  local -A name_of parent_of
  gw_name_runners_scratch
  read -r answer <"$gw_scratch/pipes/answer"
  exec {gw_requests}>&- {gw_bell}<&- {gw_out_reader}<&- {gw_err_reader}<&-
  while [[ -n $answer ]] && gw_any_alive "$gw_runner_group" && ((SECONDS - since < 5)); do sleep 0.01; done
  gw_find_processes "$gw_runner_group"
  kill -KILL -- "-$gw_runner_group" "${pids[@]}"
  wait "$gw_runner_group"
  gw_runner_group='' gw_runner=''
  gw_kill_leftovers
  gw_remove_stage
  gw_remove_scratch "$gw_scratch"
} 2>/dev/null
