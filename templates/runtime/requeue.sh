# Retries and continuations. The job requeues itself, so it keeps its id and its dependents, and needs nobody logged in.

# How many earlier attempts ended with next=$1.
attempts_followed_by() {
  local line seen=() pattern="^@ [0-9]+ ([0-9]+) ended( [a-z]+=[^ ]*)* next=$1( |$)"
  while read -r line; do
    if [[ $line =~ $pattern ]] && ((BASH_REMATCH[1] < attempt)); then seen[BASH_REMATCH[1]]=1; fi
  done <"$here/record"
  echo "${#seen[@]}"
}

may_retry() {
  ((GATEWAY_FAILURES < ${retries:-0})) || return 1
  case $reason in
    timeout) [[ -n ${time_percent:-} ]] && return ;;
    out_of_memory) [[ -n ${memory_percent:-} ]] && return ;;
  esac
  [[ $reason != timeout ]] && exit_code_is_retried
}

exit_code_is_retried() { [[ -z ${retry_exit_codes[*]} || " ${retry_exit_codes[*]} " == *" $status "* ]]; }

# Exits, unless the failure is final.
requeue_if_allowed() {
  if is_cancelled; then return; fi
  if [[ -n ${warning_signal:-} && $reason != out_of_memory && ($reason == timeout || -n $(recorded warned)) ]]; then
    reason=timeout status='' failed_worker='' words=''
    if (($(attempts_followed_by continue) < ${continuations:-0})); then
      [[ -n $(recorded warned) ]] || words="Nothing handled SIG$warning_signal, so it ran to its time limit. "
      requeue continue requeued "${words}It continues in a new attempt."
      return
    fi
    words="It has used its ${continuations:-0} continuations."
  fi
  if may_retry; then requeue retry "$reason" "${words:+$words }Retry $((GATEWAY_FAILURES + 1)) of $retries follows."; fi
}

# requeue NEXT REASON WORDS
requeue() {
  local ending=(ended "reason=$2" "exit=$status" "worker=$failed_worker" "next=$1" --) said changes=() change outcome=$3
  local settings
  if [[ $1 == retry ]]; then plan_changes; fi
  record "${ending[@]}" "$outcome"
  # The requeue sends this script TERM, and KILL after KillWait. The changes have to be made in between.
  trap '' TERM
  # "Incomplete" makes this do nothing to a job that has been cancelled meanwhile.
  until said=$(despite_term 60 scontrol requeue Incomplete "$slurm_id" 2>&1); do
    if [[ -n $said && ! $said =~ [Tt]imed\ out|contact|[Cc]onnect|Zero\ Bytes|temporarily|standby ]]; then
      words="${words:+$words }Slurm refused to requeue it: $said"
      return
    fi
    sleep 5
  done
  for change in "${changes[@]}"; do
    IFS='|' read -ra settings <<<"${change%% *}"
    if said=$(despite_term 10 scontrol update "JobId=$slurm_id" "${settings[@]}" 2>&1); then
      outcome+=" It gets ${change#* }."
    else
      outcome+=" The site refused ${change#* }: ${said%%$'\n'*}."
    fi
    record "${ending[@]}" "$outcome"
  done
  exit $((status ? status : 125))
}

# despite_term SECONDS COMMAND...
# Some sites send TERM to all of a job's processes, and timeout passes it on even if this script ignores it.
despite_term() { timeout --signal=HUP "$1" "$BASH" -c 'trap "" TERM; exec "$@"' bash "${@:2}"; }

# Adds to changes: settings for "scontrol update", joined by |, then the same in words.
plan_changes() {
  local wanted most start
  if [[ $reason == out_of_memory && -n ${memory_percent:-} ]]; then
    # The job needs as many nodes of that size as it has workers.
    most=$(ask sinfo --Node --partition="$SLURM_JOB_PARTITION" --format=%m | sort -rn | head -n "$workers" | tail -n 1)
    wanted=$(least $((memory_mb * memory_percent / 100)) "$most" "${most_memory_mb:-}")
    if [[ -n ${SLURM_MEM_PER_CPU:-} ]] && ((wanted / cpus > SLURM_MEM_PER_CPU)); then
      changes+=("MinMemoryCPU=$((wanted / cpus)) $((wanted - wanted % cpus))M of memory")
    elif [[ -n ${SLURM_MEM_PER_GPU:-} ]] && ((wanted / ${gpus:-1} > SLURM_MEM_PER_GPU)); then
      changes+=("$(memory_per_gpu_setting $((wanted / gpus))) $((wanted - wanted % gpus))M of memory")
    elif ((wanted > memory_mb)); then
      changes+=("MinMemoryNode=$wanted ${wanted}M of memory")
    else
      outcome+=" The queue allows no more memory."
    fi
  elif [[ $reason == timeout && -n ${time_percent:-} ]]; then
    most=$(seconds_of "$(ask sinfo --partition="$SLURM_JOB_PARTITION" --format=%l | head -n 1)")
    wanted=$(($(least $((time_limit * time_percent / 100 + 59)) "$most" "${most_time:-}") / 60))
    if ((wanted * 60 > time_limit)); then
      changes+=("TimeLimit=$wanted $wanted minutes")
    else
      outcome+=" The queue allows no more time."
    fi
  fi
  if [[ -n ${retry_delay:-} ]]; then
    printf -v start '%(%s)T' -1
    changes+=("StartTime=uts$((start + retry_delay + 1)) a delay of $retry_delay seconds")
  fi
}

# Older releases write gres:gpu, and take the change only together with the request for GPUs.
memory_per_gpu_setting() {
  if [[ $(timeout 10 scontrol show job "$slurm_id" 2>/dev/null) =~ TresPer[A-Za-z]+=gres:[^[:space:]]+ ]]; then
    echo "MemPerTres=gres:gpu:$1|${BASH_REMATCH[0]}"
  else
    echo "MemPerTres=gres/gpu:$1"
  fi
}

# sbatch put this variable into the job's environment, where a later change does not reach it.
read_memory_per_gpu() {
  [[ $(ask squeue --jobs="$slurm_id" --Format=mem-per-tres:80) =~ gpu[:=]([0-9]+) ]] || return 0
  SLURM_MEM_PER_GPU=${BASH_REMATCH[1]}
  memory_mb=$((SLURM_MEM_PER_GPU * ${gpus:-1}))
}

ask() { SLURM_TIME_FORMAT=%s timeout 10 "$1" --noheader "${@:2}" 2>/dev/null; }

# The smallest of the arguments that are numbers.
least() {
  local smallest=$1 number
  for number; do
    if [[ $number =~ ^[0-9]+$ ]] && ((number < smallest)); then smallest=$number; fi
  done
  echo "$smallest"
}

# Prints nothing for "infinite".
seconds_of() {
  [[ $1 =~ ^(([0-9]+)-)?(([0-9]+):)?([0-9]+):([0-9]+)$ ]] || return 0
  local part=("${BASH_REMATCH[@]}")
  echo $((((10#0${part[2]} * 24 + 10#0${part[4]}) * 60 + 10#${part[5]}) * 60 + 10#${part[6]}))
}
