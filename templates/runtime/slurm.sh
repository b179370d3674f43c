# Asks Slurm about this job, and reads what it has said in its log.

gw_no_answer='imed out|contact|onnect|Zero Bytes|temporarily|standby|Unexpected m|(send|receive|shutdown) failure|uthentication|Rate limit|establish'
gw_no_step_yet='Unable to confirm allocation|Unable to create step[^'$'\n'']*'
gw_no_step_yet+="($gw_no_answer|busy|disabled|[Pp]rolog|not yet ready)"
declare gw_slurm_log_start gw_own_kills gw_kill_counter

gw_ask() { SLURM_TIME_FORMAT=%s timeout 10 "$1" --noheader "${@:2}" 2>/dev/null; }

# gw_ask_state [SECONDS]: prints running, grace, over, or nothing if the controller gives no answer.
gw_ask_state() {
  local answer
  answer=$(timeout "${1:-10}" squeue --noheader --states=all --jobs="$gw_slurm_id" --Format=state,preempttime 2>/dev/null) || return 0
  # Slurm shows SIGNALING until every node has confirmed the CONT that it sends before TERM.
  case ${answer/SIGNALING/RUNNING} in
    RUNNING*[0-9]*) echo grace ;;
    *RUNNING*) echo running ;;
    *) echo over ;;
  esac
}

# What Slurm has logged and the kernel has killed so far says nothing about the steps that follow.
gw_set_slurm_baseline() {
  [[ -s $gw_slurm_log ]] && gw_slurm_log_start=$(stat -c %s "$gw_slurm_log" 2>/dev/null) || gw_slurm_log_start=0
  gw_count_kills gw_own_kills
}

gw_slurm_messages() { if [[ -s $gw_slurm_log ]]; then tail -c "+$((gw_slurm_log_start + 1))" "$gw_slurm_log" 2>/dev/null; fi; }

# For nodes whose cgroup counter the worker cannot read, or where the worker itself was killed.
gw_slurm_saw_out_of_memory() {
  local kills
  gw_count_kills kills
  ((kills > gw_own_kills)) || [[ $(gw_slurm_messages) =~ oom[-_]kill\ event|Out\ Of\ Memory ]]
}

# gw_count_kills VARIABLE: sets it to the step's kills for lack of memory. srun would report such a kill as exit 1, and a
# parent that outlives its child would not report it at all.
gw_count_kills() {
  local counters=''
  [[ -v gw_kill_counter ]] || gw_find_kill_counter
  [[ -z $gw_kill_counter ]] || read -rd '' counters <"$gw_kill_counter"
  if [[ $counters == *'oom_kill '* ]]; then counters=${counters#*oom_kill }; else counters=0; fi
  printf -v "$1" %d "${counters%%$'\n'*}"
}

gw_find_kill_counter() {
  local controllers path file
  gw_kill_counter=''
  while IFS=: read -r _ controllers path; do
    case ,$controllers, in
      *,memory,*) file=/sys/fs/cgroup/memory$path/memory.oom_control ;;
      ,,) file=/sys/fs/cgroup$path/memory.events ;;
      *) continue ;;
    esac
    if [[ $path == *step_* && -r $file ]]; then gw_kill_counter=$file && return; fi
  done </proc/self/cgroup
}

# Prints nothing for "infinite".
gw_seconds_of() {
  [[ $1 =~ ^(([0-9]+)-)?(([0-9]+):)?([0-9]+):([0-9]+)$ ]] || return 0
  local part=("${BASH_REMATCH[@]}")
  echo $((((10#0${part[2]} * 24 + 10#0${part[4]}) * 60 + 10#${part[5]}) * 60 + 10#${part[6]}))
}
