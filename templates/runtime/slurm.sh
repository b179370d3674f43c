# Asks Slurm about this job, and reads what it has said in its log.

gw_no_answer='imed out|contact|onnect|Zero Bytes|temporarily|standby|Unexpected m|(send|receive|shutdown) failure|uthentication|Rate limit|establish'
gw_no_step_yet='Unable to confirm allocation|Unable to create step[^'$'\n'']*'
gw_no_step_yet+="($gw_no_answer|busy|disabled|[Pp]rolog|not yet ready)"
declare gw_slurm_log_start gw_own_kills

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
  gw_own_kills=$(gw_out_of_memory_kills)
}

gw_slurm_messages() { if [[ -s $gw_slurm_log ]]; then tail -c "+$((gw_slurm_log_start + 1))" "$gw_slurm_log" 2>/dev/null; fi; }

# For nodes whose cgroup counter the worker cannot read, or where the worker itself was killed.
gw_slurm_saw_out_of_memory() {
  (($(gw_out_of_memory_kills) > gw_own_kills)) || [[ $(gw_slurm_messages) =~ oom[-_]kill\ event|Out\ Of\ Memory ]]
}

# srun would report such a kill as exit 1, and a parent that outlives its child would not report it at all.
gw_out_of_memory_kills() {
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

# Prints nothing for "infinite".
gw_seconds_of() {
  [[ $1 =~ ^(([0-9]+)-)?(([0-9]+):)?([0-9]+):([0-9]+)$ ]] || return 0
  local part=("${BASH_REMATCH[@]}")
  echo $((((10#0${part[2]} * 24 + 10#0${part[4]}) * 60 + 10#${part[5]}) * 60 + 10#${part[6]}))
}
