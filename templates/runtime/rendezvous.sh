# How workers find each other.

plan_rendezvous() {
  local hosts=("$SLURM_JOB_NODELIST") host addresses=() ports=()
  if ((workers > 1)); then mapfile -t hosts < <(scontrol show hostnames "$SLURM_JOB_NODELIST"); fi
  for host in "${hosts[@]}"; do addresses+=("$(address_of "$host")"); done
  mapfile -t ports < <(free_ports $((1 + ${servers:-0})))
  export GATEWAY_HOSTS="${hosts[*]}" GATEWAY_ADDRESSES="${addresses[*]}"
  export GATEWAY_PORT=${ports[0]} GATEWAY_SERVER_PORTS="${ports[*]:1}"
}

# One that other nodes can reach, where a host's own name may also stand for loopback.
address_of() {
  local address name=$1 tries
  for tries in name node_address; do
    while read -r address _; do
      if [[ $address != 127.* ]]; then echo "$address" && return; fi
    done < <(getent ahostsv4 "$name")
    if [[ $tries == name ]] && ((workers > 1)); then name=$(ask sinfo --nodes="$1" --format=%o | head -n 1); fi
  done
  echo 127.0.0.1
}

# Below the kernel's ephemeral range. Starting from the job's id keeps apart jobs that start at the same moment.
free_ports() {
  local slot=$((SLURM_JOB_ID % 12000)) wanted=$1 sockets hex
  sockets=$(cat /proc/net/tcp /proc/net/tcp6 2>/dev/null)
  while ((wanted > 0)); do
    printf -v hex ':%04X ' $((20000 + slot))
    if [[ $sockets != *"$hex"* ]]; then echo $((20000 + slot)) && ((wanted--)); fi
    slot=$(((slot + 4999) % 12000))
  done
}

rank_variables() {
  local hosts others
  read -ra hosts <<<"$GATEWAY_HOSTS"
  others=${hosts[*]:1}
  pass MASTER_ADDR "${hosts[0]}"
  pass MASTER_PORT "$GATEWAY_PORT"
  pass WORKER_ADDRS "${others// /,}"
  pass NODE_RANK "$worker_index"
  pass RANK "$rank"
  pass LOCAL_RANK "$process_index"
  pass LOCAL_WORLD_SIZE "$processes"
  pass WORLD_SIZE $((workers * processes))
}
