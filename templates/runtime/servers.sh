# Parameter servers run beside the workers, as a step of their own. They stop when the workers finish.

start_servers() {
  ((${servers:-0} > 0)) || return 0
  watch_servers &
  servers_pid=$!
}

# A server that fails stops the workers.
watch_servers() {
  launch_servers bash "$folder/job.sbatch" server >>"$here/record" &
  local step=$!
  trap 'interrupted=1; kill -USR2 "$step"' USR2
  await "$step"
  if ((status != 0)); then kill -USR2 "$step_pid"; fi
}

stop_servers() {
  [[ -n ${servers_pid:-} ]] || return 0
  kill -USR2 "$servers_pid" 2>/dev/null
  wait "$servers_pid"
  servers_pid=''
}
