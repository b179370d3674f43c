# Ray and Dask: a head on worker 0, a worker on every node, and then the command on worker 0.
# Their ports ask for GATEWAY_TOKEN, a secret of this attempt. It travels in variables, which only the user can read.
# The functions that end in _inside run in the container, under its sh.

# gw_start_cluster VARIABLE SCHEME FUNCTION PROCESSES [HELPER...]: names the head in the variable, and starts the program
# through the function, which may call the helpers.
gw_start_cluster() {
  local addresses
  read -ra addresses <<<"$GATEWAY_ADDRESSES"
  gw_pass "$1" "$2${addresses[0]}:$GATEWAY_PORT"
  [[ $gw_role == worker ]] || return 0
  gw_wrapper=(/bin/sh -c "$(declare -f gw_require_inside "$3" "${@:5}"); $3 \"\$@\"" sh "${addresses[0]}" "${addresses[gw_worker_index]}" "$4")
}

gw_require_inside() {
  command -v "$1" >/dev/null || { echo "gateway: \"launcher: $1\" needs the command $1. Install it, as with build.pip." >&2 && exit 127; }
}

# gw_ray_inside HEAD OWN_ADDRESS _ COMMAND...
gw_ray_inside() {
  local python ray_log store=$((GATEWAY_JOB_MEMORY_MB * 3 / 10)) options settings head="$1"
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
    ray_log=$(mktemp)
    env $settings ray start --head --port="$MASTER_PORT" --include-dashboard=false $options >"$ray_log" 2>&1 ||
      { cat "$ray_log" >&2 && exit 1; }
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

# Dask has no passwords. Its token is a TLS key with a certificate, which each end shows, and trusts alone.
gw_make_dask_key() {
  local request=(openssl req -x509 -newkey rsa:2048 -nodes -days 3650 -subj /CN=dask -keyout /dev/stdout)
  if command -v openssl >/dev/null; then GATEWAY_TOKEN=$("${request[@]}"); else GATEWAY_TOKEN=$(gw_ask_inside "${request[@]}"); fi 2>/dev/null
  if gw_has_recorded failed; then exit 125; fi
  [[ $GATEWAY_TOKEN == *'END CERTIFICATE'* ]] ||
    gw_cannot_launch '"launcher: dask" needs a working openssl command, on the node or in the image. Install it, as with build.apt.'
  GATEWAY_TOKEN_TIME=$(date +%s)
  export GATEWAY_TOKEN GATEWAY_TOKEN_TIME
}

gw_pass_dask_key() {
  [[ $gw_role != batch ]] || return 0
  local file=$gw_own_files.pem setting
  (umask 077 && printf '%s\n' "$GATEWAY_TOKEN" >"$file")
  if [[ -n $gw_contained ]]; then gw_own_mount "$file" /gateway/dask.pem ro && file=/gateway/dask.pem; fi
  for setting in CA_FILE {SCHEDULER,WORKER,CLIENT}__{CERT,KEY}; do gw_pass "DASK_DISTRIBUTED__COMM__TLS__$setting" "$file"; done
  gw_pass DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION True
  gw_pass DASK_DISTRIBUTED__COMM__DEFAULT_SCHEME tls
  # To a node whose clock is behind, the certificate is not valid yet.
  while (($(date +%s) < GATEWAY_TOKEN_TIME)); do sleep 1; done
}

# gw_dask_inside HEAD OWN_ADDRESS PROCESSES COMMAND...
gw_dask_inside() {
  local python head="$1" count="$3" options preload for_workers settings=DASK_LOGGING__DISTRIBUTED=warning
  python=$(command -v python3 || command -v python)
  options="--host=$2 --nworkers=$3 --nthreads=$((GATEWAY_JOB_CPUS > $3 ? GATEWAY_JOB_CPUS / $3 : 1)) --no-dashboard"
  options="$options --memory-limit=$((GATEWAY_JOB_MEMORY_MB / $3))MiB --dashboard-address=127.0.0.1:0"
  # Dask's HTTP servers ask for no key and cannot be turned off, so they get no pages.
  settings="$settings DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES=[] DASK_DISTRIBUTED__WORKER__HTTP__ROUTES=[]"
  shift 3
  gw_require_inside dask
  preload=$(gw_preload_inside) && for_workers=$(gw_with_preload_inside worker) || exit
  # shellcheck disable=SC2086 # The options are words.
  if [ "$NODE_RANK" != 0 ]; then
    "$python" -c 'import distributed; distributed.Client(timeout="1h").close()' || exit
    exec env $settings "$for_workers" dask worker "$DASK_SCHEDULER_ADDRESS" --preload-nanny="$preload" $options
  else
    env $settings "$(gw_with_preload_inside scheduler)" \
      dask scheduler --host="$head" --port="$MASTER_PORT" --no-dashboard --dashboard-address=127.0.0.1:0 &
    env $settings "$for_workers" dask worker "$DASK_SCHEDULER_ADDRESS" --preload-nanny="$preload" $options &
  fi
  "$python" -c 'import distributed, sys
with distributed.Client(timeout=120) as client: client.wait_for_workers(int(sys.argv[1]))' $((count * GATEWAY_JOB_TOTAL_WORKERS)) || exit
  exec "$@"
}

# gw_with_preload_inside scheduler|worker: prints the setting that adds the gateway's preload to the user's.
gw_with_preload_inside() {
  "$python" -c 'import dask, sys
_, role, own = sys.argv
print(f"DASK_DISTRIBUTED__{role.upper()}__PRELOAD=" + repr([*dask.config.get(f"distributed.{role}.preload", []), own]))' "$1" "$preload"
}

# Prints Python that mends two faults of Dask over TLS. When a peer drops its connection, Python leaves the error in OpenSSL's
# queue, where it breaks another connection (CPython issue 148594). And a handshake that the job's end cuts short is logged.
gw_preload_inside() {
  echo 'import contextlib, logging, re, ssl, tornado.iostream
def close_fd(stream, close=tornado.iostream.SSLIOStream.close_fd, context=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)):
    with contextlib.suppress(ssl.SSLError):
        context.set_ciphers("none")  # This fails, which empties the queue.
    close(stream)
tornado.iostream.SSLIOStream.close_fd = close_fd
cut_short = re.compile("handshake failed.*(EOF|reset)|non-started TCPListener")
for name in ("distributed.comm.tcp", "tornado.application"):
    logging.getLogger(name).addFilter(lambda record: not cut_short.search(record.getMessage()))'
}
