# Slurm clears up after a job, and a slot has to after each task. What outlives the task's first process is an orphan,
# which the kernel gives to one of the slot's ancestors.

# The first is the file that lists the processes of the slot's step, if Slurm gives steps a cgroup.
declare gw_step_processes='' gw_ancestors=''
declare gw_processes_of_slot='' gw_processes_at_rest='' gw_pid_at_start=0 gw_ticks_at_start=0

gw_survey_processes() {
  local controllers path file name state parent=$PPID group ticks
  while ((parent > 1)) && gw_ancestors+=" $parent" && gw_read_process "$parent"; do :; done
  gw_ancestors+=' 1 '
  gw_read_process "$PPID" && [[ $name == slurmstepd ]] || return 0
  while IFS=: read -r _ controllers path; do
    file=$gw_cgroup_root${controllers:+/$controllers}$path/cgroup.procs
    if [[ $path == *step_* && -r $file ]]; then gw_step_processes=$file; fi
  done </proc/self/cgroup
  gw_note_processes
  gw_processes_of_slot=$gw_processes_at_rest # A site's setup lines may have started a daemon.
} 2>/dev/null

# Notes those that are there between two warm tasks.
gw_note_processes() { [[ -z $gw_step_processes ]] || read -rd '' gw_processes_at_rest <"$gw_step_processes" || :; }

gw_note_task_start() {
  [[ -z $gw_step_processes ]] || return 0
  read -r _ _ _ _ gw_pid_at_start </proc/loadavg
  read -r gw_ticks_at_start _ </proc/uptime
  gw_ticks_at_start=$((10#${gw_ticks_at_start/./}))
}

# Sets leftovers, and fails if there are none.
gw_find_leftovers() {
  leftovers=()
  if [[ -n $gw_step_processes ]]; then gw_find_orphans_in_step; else gw_find_orphans_by_marks; fi
  ((${#leftovers[@]}))
} 2>/dev/null

# One may still be writing, as after ">(gzip >file)". If it may also print, it gets as long as any job's logs wait.
gw_await_leftovers() {
  local leftovers since=$SECONDS looks=0 pid may_print=1
  while [[ -n $may_print ]] && ((SECONDS - since <= 3)) && gw_find_leftovers; do
    sleep 0.01
    ((++looks > 20)) || continue
    may_print=''
    for pid in "${leftovers[@]}"; do [[ ! -p /proc/$pid/fd/1 && ! -p /proc/$pid/fd/2 ]] || may_print=1; done
  done
}

# The children of those that it kills are the orphans of the next round.
gw_kill_leftovers() {
  local leftovers rounds
  for ((rounds = 0; rounds < 200; rounds++)); do
    gw_find_leftovers && kill -KILL "${leftovers[@]}" 2>/dev/null || return 0
    sleep 0.005
  done
}

gw_find_orphans_in_step() {
  local now pid name state parent group ticks known=${gw_runner:+$gw_processes_at_rest}$'\n'$gw_processes_of_slot
  read -rd '' now <"$gw_step_processes"
  [[ $now != "$gw_processes_at_rest" || -z $gw_runner ]] || return 0
  for pid in $now; do
    if [[ $'\n'$known$'\n' != *$'\n'"$pid"$'\n'* ]] && gw_is_orphan "$pid"; then leftovers+=("$pid"); fi
  done
}

# With no cgroup, a task's processes are known by their process group or by their variables.
gw_find_orphans_by_marks() {
  local last pid recent=() name state parent group ticks variables
  read -r _ _ _ _ last </proc/loadavg
  # Within a second or so, the kernel's count of pids cannot have gone round.
  if ((SECONDS - ${gw_task_began:-0} < 3 && gw_pid_at_start < last && last < gw_pid_at_start + 500)); then
    for ((pid = gw_pid_at_start + 1; pid <= last; pid++)); do recent+=("$pid"); done
  else
    recent=(/proc/[0-9]*)
  fi
  for pid in "${recent[@]#/proc/}"; do
    if [[ ! -O /proc/$pid ]] || ! gw_is_orphan "$pid" || ((ticks < gw_ticks_at_start - 1 || pid == $$)); then continue; fi
    if gw_is_apptainers "$name"; then
      continue # They end with their container.
    elif [[ $group != "$gw_process_group" ]]; then
      variables=$'\n'$(tr '\0' '\n' <"/proc/$pid/environ")$'\n'
      [[ $variables == *$'\n'"GATEWAY_JOB_ID=$gw_job_id"$'\n'* ]] || continue
      [[ $variables == *$'\n'"GATEWAY_JOB_TASK_INDEX=$gw_task_index"$'\n'* ]] || continue
    fi
    leftovers+=("$pid")
  done
}

gw_is_orphan() { gw_read_process "$1" && [[ $state != Z && $gw_ancestors == *" $parent "* ]]; }
