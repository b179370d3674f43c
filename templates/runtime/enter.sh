# "gateway exec" and "gateway port-forward" run the job's script as an extra step, beside a worker.

# Takes on the variables that the worker on this node started with. GATEWAY_ENTERS is its attempt.
join_worker() {
  local tries root=$scratch_root term=${TERM:-dumb}
  attempt=$GATEWAY_ENTERS
  locate_scratch
  for ((tries = 0; tries < 100; tries++)); do
    [[ ! -f $scratch/variables ]] || break
    nap_briefly
  done
  [[ -O $scratch && ! -L $scratch && -f $scratch/variables ]] || give_up "The worker has not started, or has ended."
  # With -g, or they would be local to this function.
  # shellcheck disable=SC1091,SC2317,SC2329
  { declare() { builtin declare -g "$@"; } && source "$scratch/variables"; } 2>/dev/null
  unset -f declare
  scratch_root=$root TERM=$term
}

give_up() {
  echo "gateway: $1" >&2
  exit 125
}

# enter terminal|pipes [COMMAND...]: a container with the same mounts, and the worker's layer if it has one.
enter() {
  local streams=$1
  shift
  (($#)) || set -- /bin/sh -c 'for shell in bash /bin/bash; do command -v $shell >/dev/null && exec $shell --norc; done; exec /bin/sh'
  failures=${GATEWAY_FAILURES:-0}
  study_image
  if [[ $streams == terminal ]]; then
    variables+=("TERM=$TERM")
    become "$@"
  fi
  # srun --unbuffered gives a terminal, which would change what the program prints.
  local copier
  exec > >(exec cat)
  copier=$!
  set -m # Otherwise a program in the background ignores INT.
  become "$@" &
  program=$!
  set +m
  trap 'interrupted=1; find_family "$program"; kill -INT "${family[@]}" 2>/dev/null' INT
  await "$program" 2>/dev/null
  exec >&-
  wait "$copier"
  exit "$status"
}
