# shellcheck shell=bash
# Messages and small helpers for the scripts that run outside the cluster.

say() { printf 'cluster: %s\n' "$*" >&2; }

die() {
  say "$@"
  exit 1
}

have() { command -v "$1" >/dev/null; }

# need COMMAND:PACKAGE...: installs the packages whose commands are missing, or says which they are.
need() {
  local pair missing=()
  for pair; do have "${pair%:*}" || missing+=("${pair#*:}"); done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)) || ! have apt-get; then die "install these packages first: ${missing[*]}"; fi
  say "installing ${missing[*]}"
  { apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends \
    "${missing[@]}"; } >/dev/null </dev/null || die "apt-get could not install ${missing[*]}"
}
