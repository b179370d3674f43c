# How workers find each other.

gw_plan_rendezvous() {
  local hosts=("$SLURM_JOB_NODELIST") index addresses=() ports=()
  if ((gw_workers > 1)); then mapfile -t hosts < <(timeout 60 scontrol show hostnames "$SLURM_JOB_NODELIST"); fi
  export GATEWAY_NODES="${hosts[*]}"
  for index in "${!hosts[@]}"; do
    addresses+=("$(gw_address_of "${hosts[index]}")")
    # A NodeName need not be a host's name.
    timeout 30 getent ahosts "${hosts[index]}" >/dev/null || hosts[index]=${addresses[index]}
  done
  mapfile -t ports < <(gw_free_ports $((1 + ${gw_servers:-0})))
  export GATEWAY_HOSTS="${hosts[*]}" GATEWAY_ADDRESSES="${addresses[*]}"
  export GATEWAY_PORT=${ports[0]} GATEWAY_SERVER_PORTS="${ports[*]:1}"
}

# One that other nodes can reach, where a host's own name may also stand for loopback.
gw_address_of() {
  local address name=$1 tries
  for tries in name node_address; do
    while read -r address _; do
      if [[ $address != 127.* ]]; then echo "$address" && return; fi
    done < <(timeout 30 getent ahostsv4 "$name")
    if [[ $tries == name ]] && ((gw_workers > 1)); then name=$(gw_ask sinfo --nodes="$1" --format=%o | head -n 1); fi
  done
  echo 127.0.0.1
}

# Below the kernel's ephemeral range. Starting from the job's id keeps apart jobs that start at the same moment.
gw_free_ports() {
  local slot=$((SLURM_JOB_ID % 12000)) wanted=$1 sockets hex
  sockets=$(cat /proc/net/tcp /proc/net/tcp6 2>/dev/null)
  while ((wanted > 0)); do
    printf -v hex ':%04X ' $((20000 + slot))
    if [[ $sockets != *"$hex"* ]]; then echo $((20000 + slot)) && ((wanted--)); fi
    slot=$(((slot + 4999) % 12000))
  done
}

gw_rank_variables() {
  local hosts others
  read -ra hosts <<<"$GATEWAY_HOSTS"
  others=${hosts[*]:1}
  gw_pass MASTER_ADDR "${hosts[0]}"
  gw_pass MASTER_PORT "$GATEWAY_PORT"
  gw_pass WORKER_ADDRS "${others// /,}"
  gw_pass NODE_RANK "$gw_worker_index"
  gw_pass RANK "$gw_rank"
  gw_pass LOCAL_RANK "$gw_process_index"
  gw_pass LOCAL_WORLD_SIZE "$gw_processes"
  gw_pass WORLD_SIZE $((gw_workers * gw_processes))
}

# gw_withhold NAME...: takes back variables of the gateway's or of Slurm's. The job's "environment" may still set them.
gw_withhold() {
  local pair kept=()
  for pair in "${gw_passed[@]}"; do [[ " $* " == *" ${pair%%=*} "* ]] || kept+=("$pair"); done
  gw_passed=("${kept[@]}")
  if (($#)); then export -n "${@?}"; fi
}
