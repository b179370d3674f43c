# Starts Dask, as clusters.sh describes.

# Dask has no passwords. Its token is a TLS key with a certificate, which each end shows, and trusts alone.
gw_make_dask_key() {
  local request=(openssl req -x509 -newkey rsa:2048 -nodes -days 3650 -subj /CN=dask -keyout /dev/stdout)
  if command -v openssl >/dev/null; then GATEWAY_TOKEN=$("${request[@]}"); else GATEWAY_TOKEN=$(gw_ask_inside "${request[@]}"); fi 2>/dev/null
  [[ -z $(gw_recorded failed) ]] || exit 125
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
