# Retries and continuations. The job requeues itself, so it keeps its id and its dependents, and needs nobody logged in.

gw_requeue_timeout=3600

# How many earlier attempts ended with next=$1.
gw_attempts_followed_by() {
  local line seen=() pattern="^@ [0-9]+ ([0-9]+) ended( [a-z]+=[^ ]*)* next=$1( |$)"
  while read -r line; do
    if [[ $line =~ $pattern ]] && ((BASH_REMATCH[1] < gw_attempt)); then seen[BASH_REMATCH[1]]=1; fi
  done <"$gw_here/record"
  echo "${#seen[@]}"
}

gw_may_retry() {
  ((GATEWAY_FAILURES < ${gw_retries:-0})) || return 1
  case $gw_reason in
    stalled) return ;;
    timeout) [[ -n ${gw_time_percent:-} ]] && return ;;
    out_of_memory) [[ -n ${gw_memory_percent:-} ]] && return ;;
  esac
  [[ $gw_reason != timeout ]] && gw_exit_code_is_retried
}

gw_exit_code_is_retried() { [[ -z ${gw_retry_exit_codes[*]} || " ${gw_retry_exit_codes[*]} " == *" $gw_status "* ]]; }

# Exits, unless the failure is final. blamed is as gw_blame_node has set it.
gw_requeue_if_allowed() {
  if gw_is_cancelled; then return; fi
  gw_move_if_port_is_taken
  gw_leave_unfit_node
  if [[ $gw_reason == preempted ]]; then
    gw_requeue_preempted
    return
  fi
  if [[ -n ${gw_warning_signal:-} && $gw_reason != out_of_memory && ($gw_reason == timeout || -n $(gw_recorded warned)) ]]; then
    blamed=''
    if gw_set_outcome_if_unsaved; then return; fi
    gw_set_outcome timeout
    if (($(gw_attempts_followed_by continue) < ${gw_continuations:-0})); then
      gw_has_recorded warned || gw_message="Nothing handled SIG$gw_warning_signal, so it ran to its time limit. "
      gw_requeue continue requeued "${gw_message}It continues in a new attempt."
      return
    fi
    gw_message="It has used its ${gw_continuations:-0} continuations."
  fi
  if [[ -n $gw_task_index && -n $blamed ]] && gw_note_failure "$blamed"; then
    gw_move_off "$blamed" "$gw_reason" "${gw_message:+$gw_message }$(gw_why_node_is_bad "$blamed")"
  fi
  if gw_may_retry; then gw_requeue retry "$gw_reason" "$(gw_retry_message)"; fi
}

gw_retry_message() { printf %s "${gw_message:+$gw_message }Retry $((GATEWAY_FAILURES + 1)) of $gw_retries follows."; }

# gw_requeue NEXT REASON MESSAGE [CHANGE...]: exits, unless Slurm refuses. A change is as gw_plan_changes describes it.
gw_requeue() {
  local ending=(ended "reason=$2" "exit=$gw_status" "worker=$gw_failed_worker" "node=${blamed:-}" "next=$1" --) changes=("${@:4}") outcome=$3
  local answer change settings since=$SECONDS
  if [[ $1 == retry ]]; then gw_plan_changes; fi
  gw_record "${ending[@]}" "$outcome"
  # The requeue sends this script TERM, and KILL after KillWait. The changes have to be made in between.
  trap '' TERM
  # "Incomplete" makes this do nothing to a job that has been cancelled meanwhile.
  until answer=$(gw_run_ignoring_term 60 scontrol requeue Incomplete "$gw_slurm_id" 2>&1); do
    if [[ -n $answer && ! $answer =~ $gw_no_answer ]]; then
      if [[ $1 == retry && $gw_reason != timeout ]]; then gw_retry_here "$3"; fi
      gw_add_to_message "Slurm refused to requeue it: $answer"
      return
    elif ((SECONDS - since > gw_requeue_timeout)); then
      gw_add_to_message "It could not be requeued, because Slurm gave no answer for $((gw_requeue_timeout / 60)) minutes."
      return
    fi
    sleep 5
  done
  for change in "${changes[@]}"; do
    IFS='|' read -ra settings <<<"${change%% *}"
    if answer=$(gw_run_ignoring_term 10 scontrol update "JobId=$gw_slurm_id" "${settings[@]}" 2>&1); then
      [[ $change != *' no delay' ]] || continue
      outcome+=" It gets ${change#* }."
    else
      outcome+=" The site refused ${change#* }: ${answer%%$'\n'*}."
    fi
    gw_record "${ending[@]}" "$outcome"
  done
  gw_alert_of_requeue "$outcome"
  exit $((gw_status ? gw_status : 125))
}

# gw_retry_here MESSAGE: for a site that forbids requeues. The attempts then share one allocation and its time limit.
gw_retry_here() {
  trap - TERM USR1 USR2
  gw_record ended "reason=$gw_reason" "exit=$gw_status" "worker=$gw_failed_worker" "here=1" "next=retry" -- \
    "$1 Slurm refuses to requeue the job, so it keeps its nodes and its size."
  gw_alert_of_requeue "$1"
  sleep "${gw_retry_delay:-0}"
  exec bash "$gw_folder/job.sbatch"
}

gw_count_retries_here() {
  local line
  export GATEWAY_RETRIES_HERE=0
  [[ -e $gw_here/record ]] || return 0
  while read -r line; do
    if [[ ${line%% -- *} == *' ended '*' here=1 '* ]]; then ((++GATEWAY_RETRIES_HERE)); fi
  done <"$gw_here/record"
}

# gw_run_ignoring_term SECONDS COMMAND...
# Some sites send TERM to all of a job's processes, and timeout passes it on even if this script ignores it.
gw_run_ignoring_term() { timeout --signal=HUP "$1" "$BASH" -c 'trap "" TERM; exec "$@"' bash "${@:2}"; }

# Adds to changes: settings for "scontrol update", joined by |, then the same in words.
gw_plan_changes() {
  local wanted most exclusion
  if [[ -n $blamed ]] && gw_plan_exclusion "$blamed" or_alone; then changes+=("$exclusion"); fi
  if [[ $gw_reason == out_of_memory && -n ${gw_memory_percent:-} ]]; then
    gw_plan_memory
    gw_ask_for_memory
  elif [[ $gw_reason == timeout && -n ${gw_time_percent:-} ]]; then
    most=$(gw_seconds_of "$(gw_ask sinfo --partition="$SLURM_JOB_PARTITION" --format=%l | head -n 1)")
    wanted=$(($(gw_minimum $((gw_time_limit * gw_time_percent / 100 + 59)) "$most" "${gw_most_time:-}") / 60))
    if ((wanted * 60 > gw_time_limit)); then
      changes+=("TimeLimit=$wanted $wanted minutes")
    else
      outcome+=" The queue allows no more time."
    fi
  fi
  if [[ -n ${gw_retry_delay:-} ]]; then changes+=("$(gw_delay "$gw_retry_delay")"); fi
}

# Sets wanted to the memory of the next attempt. The job needs as many nodes of that size as it has workers.
gw_plan_memory() {
  local most
  most=$(gw_memory_of_nodes | sort -rn | head -n "$gw_workers" | tail -n 1)
  wanted=$(gw_minimum $((gw_memory_mb * gw_memory_percent / 100)) "$most" "${gw_most_memory_mb:-}")
}

# Adds to changes what gives the job as much as is wanted.
gw_ask_for_memory() {
  local gpus=${gw_gpus:-1}
  if [[ -n $gw_packed ]]; then gpus=${SLURM_GPUS_ON_NODE:-$gpus}; fi
  if [[ -n ${SLURM_MEM_PER_CPU:-} ]] && ((wanted / gw_cpus > SLURM_MEM_PER_CPU)); then
    changes+=("MinMemoryCPU=$((wanted / gw_cpus)) $((wanted - wanted % gw_cpus))M of memory")
  elif [[ -n ${SLURM_MEM_PER_GPU:-} ]] && ((wanted / gpus > SLURM_MEM_PER_GPU)); then
    changes+=("$(gw_memory_per_gpu_setting $((wanted / gpus))) $((wanted - wanted % gpus))M of memory")
  elif ((wanted > gw_memory_mb)); then
    changes+=("MinMemoryNode=$wanted ${wanted}M of memory")
  else
    outcome+=" The queue allows no more memory."
  fi
  gw_lift_exclusions_for "$wanted"
}

# gw_delay SECONDS: prints the change that takes the place of Slurm's own two minutes.
gw_delay() {
  local now
  printf -v now '%(%s)T' -1
  echo "StartTime=uts$((now + $1 + 1)) a delay of $1 seconds"
}

gw_no_delay() { echo "$(gw_delay 1 | cut -d' ' -f1) no delay"; }

# What jobs can have on each node of the partition.
gw_memory_of_nodes() {
  local line memory
  while read -r line; do
    [[ $line =~ \ RealMemory=([0-9]+) ]] || continue
    memory=${BASH_REMATCH[1]}
    if [[ $line =~ \ MemSpecLimit=([0-9]+) ]]; then ((memory -= BASH_REMATCH[1])); fi
    echo "$memory"
  done < <(timeout 10 scontrol --oneliner show node "$(gw_ask sinfo --partition="$SLURM_JOB_PARTITION" --format=%N | paste -sd,)")
}

# Older releases write gres:gpu, and take the change only together with the request for GPUs.
gw_memory_per_gpu_setting() {
  if [[ $(timeout 10 scontrol show job "$gw_slurm_id" 2>/dev/null) =~ TresPer[A-Za-z]+=gres:[^[:space:]]+ ]]; then
    echo "MemPerTres=gres:gpu:$1|${BASH_REMATCH[0]}"
  else
    echo "MemPerTres=gres/gpu:$1"
  fi
}

# sbatch put this variable into the job's environment, where a later change does not reach it.
gw_read_memory_per_gpu() {
  [[ $(gw_ask squeue --jobs="$gw_slurm_id" --Format=mem-per-tres:80) =~ gpu[:=]([0-9]+) ]] || return 0
  SLURM_MEM_PER_GPU=${BASH_REMATCH[1]}
  gw_memory_mb=$((SLURM_MEM_PER_GPU * ${gw_gpus:-1}))
}

# The smallest of the arguments that are numbers.
gw_minimum() {
  local smallest=$1 number
  for number; do
    if [[ $number =~ ^[0-9]+$ ]] && ((number < smallest)); then smallest=$number; fi
  done
  echo "$smallest"
}
