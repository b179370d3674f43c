# shellcheck shell=bash disable=SC2034
# Names and helpers for the scripts that run on the cluster's hosts.

INSIDE=/src/cluster-test/inside
PARTS=/var/cache/cluster # the build cache, read-only
SHARED=/srv/cluster      # how the hosts talk to each other, under either engine
SITE=/src/cluster-test/sites/${CLUSTER_SITE:-} # while a host boots
LOGS=/var/log/cluster
OTHER=/etc/slurm/other/slurm.conf # of the second cluster
NODES=(n1 n2 n3 n4)
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

die() {
  printf '%s: %s\n' "${0##*/}" "$*" >&2
  exit 1
}

# wait_for DESCRIPTION COMMAND...
wait_for() {
  local description=$1 deadline=$((SECONDS + 120))
  shift
  until "$@" &>/dev/null; do
    ((SECONDS < deadline)) || die "gave up waiting for $description"
    sleep 0.1
  done
}

# detach LOG COMMAND...: starts a daemon that shares nothing with its caller, so that no caller waits for its output.
detach() {
  local log=$1
  shift
  env --ignore-environment --chdir=/ PATH="$PATH" setsid --fork "$@" </dev/null &>>"$LOGS/$log.log"
}

start_munge() {
  install -d -o munge -g munge /run/munge
  setpriv --reuid munge --regid munge --init-groups munged
}

# Keys for alice and bob, with which they reach any sshd of this cluster.
let_users_in() {
  local user
  cp "$INSIDE"/etc/ssh{,d}_config /etc/ssh/
  mkdir -p /run/sshd
  [[ -e /etc/ssh/host_key ]] || ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/host_key
  for user in alice bob; do
    [[ -e /etc/ssh/$user ]] || ssh-keygen -q -t ed25519 -N '' -f "/etc/ssh/$user"
    chown "$user" "/etc/ssh/$user"
    usermod --password '*' "$user"
  done
}
