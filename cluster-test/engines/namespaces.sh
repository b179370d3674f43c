# shellcheck shell=bash
# The namespaces engine. One outer set of namespaces holds a bridge and the five hosts; its process 1 is the cluster.

# shellcheck source=cluster-test/engines/namespaces-cgroups.sh
. "$HERE/engines/namespaces-cgroups.sh"

engine_check() {
  ((EUID == 0)) || die "without a Docker engine and Compose the cluster needs root; try again with sudo"
  need ip:iproute2 pgrep:procps unshare:util-linux
  unshare --mount --net --uts --ipc --cgroup --pid --fork true ||
    die "this machine does not let root create namespaces (in a container, that takes CAP_SYS_ADMIN)"
}

# The outer process 1. Its command line is checked, because process ids are reused.
outer_pid() { [[ -s $STATE/pid ]] && pgrep --parent "$(<"$STATE/pid")" --full "namespaces-network .*/$INSTANCE "; }

login_pid() {
  local outer launcher
  outer=$(outer_pid) && launcher=$(pgrep --parent "$outer" --full 'namespaces-host login ') && pgrep --parent "$launcher"
}

engine_is_running() { outer_pid >/dev/null; }

unpack_system() (
  exec 9>"$1.lock"
  flock 9
  [[ ! -d $1 ]] || exit 0
  rm -rf "$1.partial"
  mkdir "$1.partial"
  tar --extract --numeric-owner --file "$CACHE/parts/$(system_part)" -C "$1.partial"
  mv "$1.partial" "$1"
)

engine_start() {
  local root
  root=$CACHE/unpacked/$(basename "$(system_part)" .tar)
  mkdir -p "$CACHE/unpacked"
  chmod 700 "$CACHE/unpacked" # it holds set-uid programs that nobody updates
  unpack_system "$root"
  make_cgroups || CLUSTER_CGROUPS=none
  env --ignore-environment --chdir=/ PATH=/usr/sbin:/usr/bin:/sbin:/bin CLUSTER_CGROUPS="$CLUSTER_CGROUPS" \
    CLUSTER_RELEASE="$RELEASE" CLUSTER_IMAGES="$CLUSTER_IMAGES" CLUSTER_INDEX="$CLUSTER_INDEX" CLUSTER_SITE="$CLUSTER_SITE" \
    setsid unshare --mount --net --pid --mount-proc --fork --kill-child \
    "$HERE/engines/namespaces-network" "$STATE" "$root" "$CHECKOUT" "$CACHE/parts" \
    </dev/null &>"$STATE/boot.log" 8>&- &
  echo $! >"$STATE/pid"
  disown
  for _ in {1..50}; do
    if engine_is_running; then break; fi
    sleep 0.1
  done
}

engine_is_ready() { [[ -e $STATE/shared/srv/cluster/ready ]]; }

engine_logs() { tail -n 15 "$STATE/boot.log" "$STATE"/shared/var/log/cluster/*.log; }

engine_exec() {
  local pid
  pid=$(login_pid) || die "the login host is not running"
  nsenter --target "$pid" --mount --uts --ipc --net --pid --cgroup \
    /usr/bin/env --ignore-environment PATH=/usr/bin:/bin TERM="${TERM:-dumb}" "$@"
}

engine_stop() {
  local pid
  # The kernel ends every process of a PID namespace with its process 1, and the mounts and links go with them.
  if pid=$(outer_pid); then
    kill -KILL "$pid"
    for _ in {1..300}; do
      [[ -e /proc/$pid ]] || break
      thaw_cgroups
      sleep 0.1
    done
  fi
  remove_cgroups
}
