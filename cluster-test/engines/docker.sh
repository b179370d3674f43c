# shellcheck shell=bash
# The Docker engine: one container per host, from the root file system that the namespaces engine boots.

PROJECT=slurm-gateway-${INSTANCE//./-}

compose() {
  local command
  read -ra command <<<"$(compose_command)"
  CLUSTER_PARTS=$CACHE/parts CLUSTER_RELEASE=$RELEASE \
    "${command[@]}" --file "$HERE/engines/compose.yaml" --project-name "$PROJECT" "$@"
}

engine_check() {
  docker_answers || die "no Docker engine answers 'docker info'; start one, or use --engine namespaces as root"
  compose_command >/dev/null || die "Docker Compose 2.15 or later is missing; install it, or use --engine namespaces"
}

engine_is_running() {
  (($(docker ps --quiet --filter "label=com.docker.compose.project=$PROJECT" 2>/dev/null | wc -l) == 5))
}

engine_start() {
  local image
  image=slurm-gateway-cluster:$(basename "$(system_part)" .tar)
  if ! docker image inspect "$image" &>/dev/null; then
    say "importing $image into Docker (once)"
    docker import "$CACHE/parts/$(system_part)" "$image" >/dev/null
  fi
  CLUSTER_IMAGE=$image compose up --detach &>"$STATE/boot.log" || die "Compose failed: $(tail -n 5 "$STATE/boot.log")"
}

engine_is_ready() { docker exec "$PROJECT-login-1" test -e /srv/cluster/ready 2>/dev/null; }

engine_logs() {
  compose logs --tail 15
  docker cp "$PROJECT-login-1:/var/log/cluster" "$STATE/logs" && tail -n 15 "$STATE"/logs/*.log
}

engine_exec() {
  local terminal=()
  if [[ -t 0 && -t 1 ]]; then terminal=(--tty); fi
  docker exec --interactive "${terminal[@]}" --env TERM="${TERM:-dumb}" "$PROJECT-login-1" "$@"
}

engine_stop() {
  local output
  output=$(compose down --volumes --timeout 1 2>&1) || die "Compose failed: $output"
}
