# shellcheck shell=bash
# Starting, entering and stopping an instance, whatever the engine.

is_up() { [[ -e $STATE/engine ]] && engine_is_running && engine_is_ready; }

require_up() { is_up || die "$INSTANCE is not up; start it with: $SELF up"; }

as_user() { engine_exec /src/cluster-test/inside/bin/as-user "$@"; }

# on_login SCRIPT ARGUMENT...: one of inside/bin, as root.
on_login() { as_user root "/src/cluster-test/inside/bin/$1" "${@:2}"; }

install_gateway() { ensure_venv && on_login install-gateway "$(venv_part)" </dev/null; }

# A checkout that is halfway through an edit should not keep anyone out of the cluster.
try_install_gateway() { install_gateway || say "carrying on without installing the gateway"; }

wait_until_ready() {
  local deadline=$((SECONDS + 240))
  until engine_is_ready; do
    if ! engine_is_running || ((SECONDS > deadline)); then
      engine_logs >&2 || true
      die "the cluster did not come up; the ends of its logs are above"
    fi
    sleep 0.2
  done
}

boot() {
  engine_check
  ensure_everything
  take_down # whatever a crash or a reboot left
  say "starting Slurm $RELEASE with the $ENGINE engine"
  trap take_down EXIT
  mkdir -m 700 "$STATE"
  echo "$ENGINE" >"$STATE/engine"
  echo "$CHECKOUT" >"$STATE/checkout"
  export CLUSTER_IMAGES CLUSTER_INDEX CLUSTER_SITE CLUSTER_CGROUPS=${CLUSTER_CGROUPS:-auto}
  CLUSTER_IMAGES=$(image_list | xargs) CLUSTER_INDEX=$(index_part)
  engine_start
  wait_until_ready
  trap - EXIT
  if [[ $(as_user root cat /etc/cluster/cgroups </dev/null) == none ]]; then
    say "no cgroups here: memory limits are not enforced, and the out-of-memory tests will be skipped"
  fi
}

# Sets STARTED_HERE if the cluster was not up already.
ensure_up() {
  mkdir -p "$CACHE/instances"
  exec 8>"$STATE.lock"
  flock 8
  if ! is_up; then
    boot
    # shellcheck disable=SC2034  # read by cluster
    STARTED_HERE=1
  fi
  exec 8>&-
  require_this_checkout
}

# Otherwise a second clone would silently test the first one's code.
require_this_checkout() {
  [[ $(<"$STATE/checkout") == "$CHECKOUT" ]] ||
    die "$INSTANCE is up for the checkout $(<"$STATE/checkout"); take it down first, or choose another --name"
}

take_down() {
  [[ -d $STATE ]] || return 0
  engine_stop
  rm -rf --one-file-system "$STATE"
}
