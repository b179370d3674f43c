# How workers find each other.

plan_rendezvous() {
  local hosts=("$SLURM_JOB_NODELIST")
  if ((workers > 1)); then mapfile -t hosts < <(scontrol show hostnames "$SLURM_JOB_NODELIST"); fi
  GATEWAY_HOSTS="${hosts[*]}"
  GATEWAY_PORT=$(free_port)
  export GATEWAY_HOSTS GATEWAY_PORT
}

# Below the kernel's ephemeral range. Starting from the job's id keeps apart jobs that start at the same moment.
free_port() {
  local port=$((20000 + SLURM_JOB_ID % 12000)) sockets hex
  sockets=$(cat /proc/net/tcp /proc/net/tcp6 2>/dev/null)
  while printf -v hex ':%04X ' "$port" && [[ $sockets == *"$hex"* ]]; do
    port=$((20000 + (port - 20000 + 4999) % 12000))
  done
  echo "$port"
}

rank_variables() {
  local hosts others
  read -ra hosts <<<"$GATEWAY_HOSTS"
  others=${hosts[*]:1}
  pass MASTER_ADDR "${hosts[0]}"
  pass MASTER_PORT "$GATEWAY_PORT"
  pass WORKER_ADDRS "${others// /,}"
  pass NODE_RANK "$worker_index"
  pass RANK "$SLURM_PROCID"
  pass LOCAL_RANK "$SLURM_LOCALID"
  pass WORLD_SIZE $((workers * processes))
}
