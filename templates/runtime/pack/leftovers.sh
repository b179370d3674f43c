# Slurm clears up after a job, and a slot has to after each task. Once a task's first process has ended, all others of
# it have been cut off from the slot's tree of processes.

# The file in which the kernel lists the processes of the slot's step, if Slurm gives steps a cgroup.
declare gw_step_processes=''
declare gw_processes_of_slot='' gw_processes_at_rest='' gw_last_pid=0

gw_find_step_processes() {
  local controllers path file
  [[ $(<"/proc/$PPID/comm") == slurmstepd ]] || return 0
  while IFS=: read -r _ controllers path; do
    file=$gw_cgroup_root${controllers:+/$controllers}$path/cgroup.procs
    if [[ $path == *step_* && -r $file ]]; then gw_step_processes=$file; fi
  done </proc/self/cgroup
  gw_note_processes
  gw_processes_of_slot=$gw_processes_at_rest # A site's setup lines may have started a daemon.
} 2>/dev/null

# Notes those that are there between two tasks.
gw_note_processes() { [[ -z $gw_step_processes ]] || read -rd '' gw_processes_at_rest <"$gw_step_processes" || :; }

gw_note_last_pid() { [[ -n $gw_step_processes ]] || read -r _ _ _ _ gw_last_pid </proc/loadavg; }

gw_kill_leftovers() {
  local pid suspects leftovers
  # They may start others meanwhile.
  for _ in {1..100}; do
    if [[ -n $gw_step_processes ]]; then gw_suspect_new_in_step; else gw_suspect_by_marks; fi
    leftovers=()
    for pid in "${suspects[@]}"; do
      if gw_is_cut_off "$pid" && kill -0 "$pid"; then leftovers+=("$pid"); fi
    done
    ((${#leftovers[@]})) || return 0
    kill -KILL "${leftovers[@]}"
    sleep 0.005
  done
} 2>/dev/null

gw_suspect_new_in_step() {
  local now pid known=${gw_runner:+$gw_processes_at_rest}$'\n'$gw_processes_of_slot
  suspects=()
  read -rd '' now <"$gw_step_processes"
  [[ $now != "$gw_processes_at_rest" || -z $gw_runner ]] || return 0
  for pid in $now; do [[ $'\n'$known$'\n' == *$'\n'"$pid"$'\n'* ]] || suspects+=("$pid"); done
}

# With no cgroup, a task's processes are known by their process group or by their variables.
gw_suspect_by_marks() {
  local last pid recent=() line group variables
  suspects=()
  read -r _ _ _ _ last </proc/loadavg
  if [[ -n $gw_runner && $gw_role == packer ]] && ((gw_last_pid < last && last < gw_last_pid + 500)); then
    for ((pid = gw_last_pid + 1; pid <= last; pid++)); do recent+=("/proc/$pid"); done
  else
    recent=(/proc/[0-9]*)
  fi
  for pid in "${recent[@]}"; do
    if [[ ! -O $pid ]] || ! gw_is_cut_off "${pid#/proc/}"; then continue; fi
    read -r line <"$pid/stat" && read -r _ _ group _ <<<"${line##*) }"
    if [[ $group != "$gw_process_group" ]]; then
      variables=$'\n'$(tr '\0' '\n' <"$pid/environ")$'\n'
      [[ $variables == *$'\n'"GATEWAY_JOB_ID=$gw_job_id"$'\n'* ]] || continue
      [[ $variables == *$'\n'"GATEWAY_JOB_TASK_INDEX=$gw_task_index"$'\n'* ]] || continue
    fi
    suspects+=("${pid#/proc/}")
  done
}

# gw_is_cut_off PID: it is alive, and the slot is none of its ancestors. Apptainer's helpers end with their container.
gw_is_cut_off() {
  local pid=$1 line name state
  while ((pid > 1 && pid != $$)); do
    read -r line <"/proc/$pid/stat" || { ((pid != $1)); return; }
    name=${line#*(} line=${line##*) }
    state=${line%% *} line=${line#* }
    if ((pid == $1)) && { [[ $state == Z ]] || gw_is_apptainers "${name%)*}"; }; then return 1; fi
    pid=${line%% *}
  done
  ((pid != $$))
}
