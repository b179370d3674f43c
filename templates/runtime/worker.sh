# One process of the job, as srun starts it on a node.

worker() {
  stopping='' program='' warning='' warned='' out_of_time=''
  trap 'stopping=1 interrupted=1; if [[ -n $program ]]; then terminate "$program"; fi' TERM
  trap 'interrupted=1; warn_program 3' USR1
  trap 'interrupted=1 out_of_time=1; if [[ -n $program ]]; then terminate "$program" 4; fi' USR2
  trap 'stop_sampler; release_ports; leave_scratch' EXIT
  setup >&2
  check_node
  make_scratch
  study_image
  if [[ $role == worker && $process_index == 0 ]]; then
    claim_ports
    export -p >"$scratch/variables.new" && mv "$scratch/variables.new" "$scratch/variables"
  fi
  start_sampler
  failures=${GATEWAY_FAILURES:-0}
  if [[ $role == prepare ]]; then run_prepare; else run_command; fi
}

run_prepare() {
  if ((${#prepare[@]})); then
    run_program "${prepare[@]}"
    [[ -z $reason ]] || fail "${reason/exit_code/prepare_failed}" "$status" "$words"
  fi
  trap - EXIT # What it left in /tmp and the home is for the workers.
}

run_command() {
  local restarts=0
  until run_program "${command[@]}" && [[ -z $reason ]]; do
    if [[ $role == server && -n $out_of_time ]]; then return; fi
    if [[ -n $warned$out_of_time || $reason == launch_failed ]] || ! exit_code_is_retried ||
      ((restarts++ >= ${replica_retries:-0})); then
      if lost_a_peer; then nap 3; fi
      fail "$reason" "$status" "$words"
    fi
    entry restarted "worker=$worker_index" "reason=$reason" "exit=$status"
    ((failures++))
    # What the failed try left running would keep its GPUs and its port.
    kill -KILL -- "-$process_group" 2>/dev/null
    nap "${retry_delay:-1}"
    check_node
  done
  if [[ $role == worker ]]; then entry finished "worker=$worker_index"; fi
}

# Such a failure follows from another worker's, which gets a moment to be heard first.
lost_a_peer() {
  ((workers * processes > 1)) && [[ $reason == exit_code ]] &&
    [[ $(tail -c 4000 "$err_file") =~ [Cc]onnection\ (closed|reset)\ by|remote\ process\ exited|ncclRemoteError ]]
}

# Runs "$@" in the container to its end. Sets status, and on failure reason and words.
run_program() {
  local kills_before
  kills_before=$(out_of_memory_kills)
  reason='' words=''
  if [[ -z $stopping$out_of_time ]]; then
    open_logs
    set -m # A process group of its own, so that the program's "kill 0" is not taken for Slurm's signal.
    become "$@" >&"$out_pipe" 2>&"$err_pipe" </dev/null {out_pipe}>&- {err_pipe}>&- &
    program=$! process_group=$!
    set +m
    if warning_time_has_come; then
      nap 3 # Its shell and its interpreter catch signals before it does.
      warn_program 30
    fi
    await "$program" 2>/dev/null
    program=''
    close_logs
  fi
  if [[ -n $stopping ]]; then
    entry stopped_worker "worker=$worker_index"
    exit 143
  elif (($(out_of_memory_kills) > kills_before)); then
    reason=out_of_memory status=137
  elif [[ -n $out_of_time ]]; then
    reason=timeout status=''
  elif [[ -n $contained && $status == 255 && $(tail -n 3 "$err_file") =~ FATAL:\ {3}([^$'\n']*) ]]; then
    reason=launch_failed status='' words="Apptainer said: ${BASH_REMATCH[1]}"
  elif ((status != 0)); then
    reason=exit_code
  fi
  if [[ -n $contained && $reason =~ exit_code|launch_failed ]]; then words=${words:+$words }$(find_cure "$@"); fi
}

# fail REASON STATUS [WORDS]
fail() {
  local who=''
  if [[ $role == server ]]; then who="It is parameter server $SLURM_PROCID. "; fi
  if [[ $role == worker ]] && ((processes > 1)); then who="The process was rank $SLURM_PROCID. "; fi
  entry failed "worker=$worker_index" "reason=$1" "exit=$2" "process=$process_index" -- "$who${3:-}"
  # srun would kill the other workers, who may still be saving their checkpoints.
  if [[ -n $warned$out_of_time ]]; then exit 0; fi
  exit "${2:-125}"
}

# warn_program SECONDS: how long it may take to set up its handler.
warn_program() {
  [[ -n $program && -z $warning$warned ]] || return 0
  warning=1 # The trap may run meanwhile, and a second signal could interrupt the saving.
  if deliver "${warning_signal:-USR1}" "$program" "$1" && [[ -n ${warning_signal:-} ]]; then
    warned=1
    entry warned "worker=$worker_index"
  fi
  warning=''
}

cannot_launch() { fail launch_failed '' "$1"; }

check_node() {
  local path
  for path in "${needs[@]}"; do
    [[ -e $path ]] || cannot_launch "$path does not exist on $node. Keep it on a file system that compute nodes share."
  done
  for path in "${secrets[@]#*=}"; do
    [[ -r $path && -s $path ]] || cannot_launch "The secret ${path##*/} cannot be read on $node. Set it again."
  done
  [[ -n $contained ]] || return 0
  [[ -e $folder/image ]] || cannot_launch "The image $(readlink "$folder/image") does not exist on $node."
  command -v "$(find_apptainer)" >/dev/null ||
    cannot_launch "Apptainer is not on $node. Set apptainer.path or apptainer.setup in the site file."
}

# srun would report such a kill as exit 1, and a parent that outlives its child would not report it at all.
out_of_memory_kills() {
  local controllers path file key count
  while IFS=: read -r _ controllers path; do
    [[ $path == *step_* ]] || continue
    case ,$controllers, in
      *,memory,*) file=/sys/fs/cgroup/memory$path/memory.oom_control ;;
      ,,) file=/sys/fs/cgroup$path/memory.events ;;
      *) continue ;;
    esac
    [[ -r $file ]] || continue
    while read -r key count; do
      if [[ $key == oom_kill ]]; then echo "$count" && return; fi
    done <"$file"
  done </proc/self/cgroup
  echo 0
}
