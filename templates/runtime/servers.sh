# Parameter servers run beside the workers, as a step of their own. They stop when the workers finish.

gw_start_servers() {
  ((${gw_servers:-0} > 0)) || return 0
  gw_watch_servers &
  gw_servers_pid=$!
}

# A server that fails stops the workers.
gw_watch_servers() {
  launch_servers bash "$gw_folder/job.sbatch" server >>"$gw_here/record" &
  local step=$!
  trap 'gw_interrupted=1; kill -USR2 "$step"' USR2
  gw_await "$step"
  if ((gw_status != 0)); then kill -USR2 "$gw_step_pid"; fi
}

gw_stop_servers() {
  [[ -n ${gw_servers_pid:-} ]] || return 0
  kill -USR2 "$gw_servers_pid" 2>/dev/null
  wait "$gw_servers_pid"
  gw_servers_pid=''
}
