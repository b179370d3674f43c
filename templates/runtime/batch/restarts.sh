# retries.replica where processes cannot rejoin the others. All start again, within the attempt and with their scratch space.
# Under the other launchers, a worker restarts its own program.

gw_may_restart_all() {
  ((${GATEWAY_RESTARTS:-0} < ${gw_joint_restarts:-0})) && [[ $gw_reason =~ ^(exit_code|out_of_memory)$ && -z $gw_out_of_time ]] &&
    gw_exit_code_is_retried && gw_has_recorded running && ! gw_has_recorded warned && ! gw_is_cancelled &&
    ! { [[ -n $gw_until_leader ]] && gw_leader_has_finished; } && gw_has_time_to_restart
}

# Nothing watches the clock during the delay. A requeue gives the job all its time again.
gw_has_time_to_restart() { [[ -z ${gw_deadline:-} ]] || ! gw_time_has_come $((gw_deadline - ${gw_warn_before:-$gw_requeue_margin} - ${gw_retry_delay:-1})); }

gw_prepare_restart() {
  local blamed
  gw_blame_node
  gw_record restarted all=1 "worker=$gw_failed_worker" "node=$blamed" "reason=$gw_reason" "exit=$gw_status"
  ((++GATEWAY_RESTARTS))
  gw_set_outcome ''
  gw_set_slurm_baseline
  gw_sleep "${gw_retry_delay:-1}"
  gw_plan_rendezvous # The old port may still be closing.
}

# Whoever has walked away should learn of them, also if the job then succeeded.
gw_note_restarts() {
  local entries node
  [[ -n ${gw_joint_restarts:-}${gw_replica_retries:-} ]] && mapfile -t entries < <(gw_recorded restarted) && ((${#entries[@]})) || return 0
  node=$(gw_field node "${entries[-1]}")
  gw_add_to_message "Restarts in place: ${#entries[@]}${node:+, the last after a failure on $node}."
}
