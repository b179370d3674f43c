# shellcheck shell=bash
# Picks an engine. Each defines engine_check, _start, _is_running, _is_ready, _logs, _exec and _stop.

docker_answers() { have docker && timeout 20 docker info &>/dev/null; }

# Prints how to run a Compose that knows `cgroup: private`.
compose_command() {
  local command version
  for command in 'docker compose' docker-compose; do
    version=$($command version --short 2>/dev/null) || continue
    if printf '%s\n' 2.15 "${version#v}" | sort --version-sort --check=quiet; then
      echo "$command"
      return
    fi
  done
  return 1
}

# An instance keeps the engine that started it.
load_engine() {
  if [[ -s $STATE/engine ]]; then
    [[ -z $ENGINE || $ENGINE == "$(<"$STATE/engine")" ]] ||
      die "$INSTANCE was started with the $(<"$STATE/engine") engine; take it down first, or choose another --name"
    ENGINE=$(<"$STATE/engine")
  elif [[ -z $ENGINE ]]; then
    if docker_answers && { compose_command >/dev/null || ((EUID != 0)); }; then ENGINE=docker; else ENGINE=namespaces; fi
  fi
  # shellcheck source=/dev/null
  . "$HERE/engines/$ENGINE.sh"
}
