# Starts Ray, as clusters.sh describes.

# gw_ray_inside HEAD OWN_ADDRESS _ COMMAND...
gw_ray_inside() {
  local python said store=$((GATEWAY_JOB_MEMORY_MB * 3 / 10)) options settings head="$1"
  python=$(command -v python3 || command -v python)
  # Ray would size itself by the whole node, and take ports that another job may have.
  options="--node-ip-address=$2 --num-cpus=$GATEWAY_JOB_CPUS --num-gpus=$GATEWAY_JOB_GPUS --disable-usage-stats"
  options="$options --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0"
  [ "$store" -lt 80 ] || options="$options --object-store-memory=$((store * 1048576)) --memory=$((store * 2 * 1048576))"
  # Some releases show their metrics without the token. Two such servers have no switch, so they get a port that is taken.
  settings="RAY_enable_metrics_collection=0 AUTOSCALER_METRIC_PORT=$MASTER_PORT DASHBOARD_METRIC_PORT=$MASTER_PORT"
  shift 3
  gw_require_inside ray
  gw_require_tokens_inside
  # shellcheck disable=SC2086 # The options are words.
  if [ "$NODE_RANK" != 0 ]; then
    "$python" -c 'import socket, sys, time
while socket.socket().connect_ex((sys.argv[1], int(sys.argv[2]))): time.sleep(0.2)' "$head" "$MASTER_PORT"
    exec env $settings ray start --address="$RAY_ADDRESS" --block $options >/dev/null
  else
    said=$(mktemp)
    env $settings ray start --head --port="$MASTER_PORT" --include-dashboard=false $options >"$said" 2>&1 ||
      { cat "$said" >&2 && exit 1; }
  fi
  "$python" -c 'import ray, sys, time
ray.init(logging_level="ERROR")
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[1]): time.sleep(0.2)' "$GATEWAY_JOB_TOTAL_WORKERS" || exit
  exec "$@"
}

# Before 2.52 Ray ignores the token, and before 2.54 the agent that starts jobs does.
gw_require_tokens_inside() {
  local version major minor
  version=$(ray --version) || exit
  version=${version##* } major=${version%%.*} minor=${version#*.} minor=${minor%%.*}
  if [ "$major" -gt 2 ] || { [ "$major" = 2 ] && [ "$minor" -ge 54 ]; }; then return; fi
  echo "gateway: Ray $version would let anyone on the cluster run code in this job. Install Ray 2.54 or later." >&2
  exit 1
}
