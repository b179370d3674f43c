# How workers find each other.

gw_plan_rendezvous() {
  local hosts=("$SLURM_JOB_NODELIST") index found addresses=() ports=()
  if ((gw_workers > 1)); then mapfile -t hosts < <(timeout 60 scontrol show hostnames "$SLURM_JOB_NODELIST"); fi
  export GATEWAY_NODES="${hosts[*]}"
  for index in "${!hosts[@]}"; do
    found=$(timeout 30 getent ahostsv4 "${hosts[index]}")
    addresses+=("$(gw_address_of "${hosts[index]}" "$found")")
    # A NodeName need not be a host's name.
    [[ -n $found ]] || timeout 30 getent ahosts "${hosts[index]}" >/dev/null || hosts[index]=${addresses[index]}
  done
  mapfile -t ports < <(gw_free_ports $((1 + ${gw_servers:-0})))
  export GATEWAY_HOSTS="${hosts[*]}" GATEWAY_ADDRESSES="${addresses[*]}"
  export GATEWAY_PORT=${ports[0]} GATEWAY_SERVER_PORTS="${ports[*]:1}"
}

# gw_address_of NODE ADDRESSES: prints one that other nodes can reach. ADDRESSES is what getent has for the node's name.
gw_address_of() {
  local name
  if gw_outside_address "$2"; then return; fi
  if ((gw_workers > 1)); then
    name=$(gw_ask sinfo --nodes="$1" --format=%o | head -n 1)
    if gw_outside_address "$(timeout 30 getent ahostsv4 "$name")"; then return; fi
  fi
  echo 127.0.0.1
}

# Prints the first address in getent's lines that is not loopback, for which a host's own name may also stand.
gw_outside_address() {
  local word
  for word in $1; do
    if [[ $word =~ ^[0-9]+(\.[0-9]+){3}$ && $word != 127.* ]]; then echo "$word" && return; fi
  done
  return 1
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
