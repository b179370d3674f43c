# shellcheck shell=bash
# mmdebstrap with this machine's apt proxy settings and a keyring new enough for every suite.

bootstrap() {
  mmdebstrap --aptopt="$WORK/apt.conf" --keyring="$WORK/keyring.gpg" "$@"
}

prepare_bootstrap() {
  apt-config dump | grep -iE '^Acquire::(https?::Proxy|Check-Valid-Until|Check-Date)' >"$WORK/apt.conf" || true
  printf '%s\n' 'Acquire::Retries "3";' 'Acquire::Languages "none";' >>"$WORK/apt.conf"
  # An older machine's keys can verify trixie, and trixie's can verify the suites after it.
  mmdebstrap --aptopt="$WORK/apt.conf" --variant=extract --include=debian-archive-keyring trixie "$WORK/keys"
  cp -L "$WORK/keys/usr/share/keyrings/debian-archive-keyring.gpg" "$WORK/keyring.gpg"
}

# shellcheck disable=SC2034  # used by the scripts that source this one
WITHOUT_DOCS=(--dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*'
  --dpkgopt='path-exclude=/usr/share/locale/*' --dpkgopt=force-unsafe-io)
