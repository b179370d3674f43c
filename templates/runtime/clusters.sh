# Ray and Dask: a head on worker 0, a worker on every node, and then the command on worker 0.
# The functions that end in _inside run in the container, under its sh.
#
# Reads: GATEWAY_ADDRESSES GATEWAY_JOB_CPUS GATEWAY_JOB_GPUS GATEWAY_JOB_MEMORY_MB GATEWAY_JOB_TOTAL_WORKERS
#   GATEWAY_PORT gw_role gw_worker_index
# Sets: gw_wrapper

# gw_start_cluster VARIABLE SCHEME FUNCTION PROCESSES: names the head in the variable, and starts the program through the function.
gw_start_cluster() {
  local addresses
  read -ra addresses <<<"$GATEWAY_ADDRESSES"
  gw_pass "$1" "$2${addresses[0]}:$GATEWAY_PORT"
  [[ $gw_role == worker ]] || return 0
  gw_wrapper=(/bin/sh -c "$(declare -f gw_await_head_inside "$3"); $3 \"\$@\"" sh "${addresses[0]}" "${addresses[gw_worker_index]}" "$4")
}

# gw_await_head_inside PROGRAM [ADDRESS]
gw_await_head_inside() {
  command -v "$1" >/dev/null || { echo "gateway: \"launcher: $1\" needs the command $1. Install it, as with build.pip." >&2 && exit 127; }
  [ -z "${2:-}" ] || "$python" -c 'import socket, sys, time
while socket.socket().connect_ex((sys.argv[1], int(sys.argv[2]))): time.sleep(0.2)' "$2" "$MASTER_PORT"
}

# gw_ray_inside HEAD OWN_ADDRESS _ COMMAND...
gw_ray_inside() {
  local python said store=$((GATEWAY_JOB_MEMORY_MB * 3 / 10)) options head="$1"
  python=$(command -v python3 || command -v python)
  # Ray would size itself by the whole node, and take ports that another job may have.
  options="--node-ip-address=$2 --num-cpus=$GATEWAY_JOB_CPUS --num-gpus=$GATEWAY_JOB_GPUS --disable-usage-stats"
  options="$options --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0"
  [ "$store" -lt 80 ] || options="$options --object-store-memory=$((store * 1048576)) --memory=$((store * 2 * 1048576))"
  shift 3
  # shellcheck disable=SC2086 # The options are words.
  if [ "$NODE_RANK" != 0 ]; then
    gw_await_head_inside ray "$head"
    exec ray start --address="$RAY_ADDRESS" --block $options >/dev/null
  else
    gw_await_head_inside ray
    said=$(mktemp)
    ray start --head --port="$MASTER_PORT" --include-dashboard=false $options >"$said" 2>&1 || { cat "$said" >&2 && exit 1; }
  fi
  "$python" -c 'import ray, sys, time
ray.init(logging_level="ERROR")
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[1]): time.sleep(0.2)' "$GATEWAY_JOB_TOTAL_WORKERS" || exit
  exec "$@"
}

# gw_dask_inside HEAD OWN_ADDRESS PROCESSES COMMAND...
gw_dask_inside() {
  local python head="$1" count="$3" options quietly='env DASK_LOGGING__DISTRIBUTED=warning'
  python=$(command -v python3 || command -v python)
  options="--host=$2 --nworkers=$3 --nthreads=$((GATEWAY_JOB_CPUS > $3 ? GATEWAY_JOB_CPUS / $3 : 1)) --no-dashboard"
  options="$options --memory-limit=$((GATEWAY_JOB_MEMORY_MB / $3))MiB"
  shift 3
  gw_await_head_inside dask
  # shellcheck disable=SC2086 # The options are words.
  if [ "$NODE_RANK" != 0 ]; then
    gw_await_head_inside dask "$head"
    exec $quietly dask worker "$DASK_SCHEDULER_ADDRESS" $options
  else
    $quietly dask scheduler --host="$head" --port="$MASTER_PORT" --no-dashboard --dashboard-address=127.0.0.1:0 &
    $quietly dask worker "$DASK_SCHEDULER_ADDRESS" $options &
  fi
  "$python" -c 'import distributed, sys
with distributed.Client(timeout=120) as client: client.wait_for_workers(int(sys.argv[1]))' $((count * GATEWAY_JOB_TOTAL_WORKERS)) || exit
  exec "$@"
}
