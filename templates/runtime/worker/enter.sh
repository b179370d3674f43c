# "gateway exec" and "gateway port-forward" run the job's script as an extra step, beside a worker. A launcher may
# also run a command in the container, before any worker starts.

# Takes on the variables that the worker on this node started with. GATEWAY_ENTERS is its attempt.
gw_join_worker() {
  local tries term=${TERM:-dumb} gw_attempt=$GATEWAY_ENTERS gw_scratch_root=$gw_scratch_root
  gw_locate_scratch
  for ((tries = 0; tries < 300; tries++)); do
    [[ ! -f $gw_scratch/variables ]] || break
    gw_sleep_briefly
  done
  [[ -O $gw_scratch && ! -L $gw_scratch && -f $gw_scratch/variables ]] || gw_abort "The worker has not started, or has ended."
  # With -g, or they would be local to this function.
  # shellcheck disable=SC1091,SC2317,SC2329
  { declare() { builtin declare -g "$@"; } && source "$gw_scratch/variables"; } 2>/dev/null
  unset -f declare
  TERM=$term
}

gw_abort() {
  echo "gateway: $1" >&2
  exit 125
}

# gw_enter terminal|pipes [COMMAND...]: in the worker's container, or else in one with its mounts and its layer.
gw_enter() {
  local streams=$1
  shift
  (($#)) || set -- /bin/sh -c 'for shell in bash /bin/bash; do command -v $shell >/dev/null && exec $shell --norc; done; exec /bin/sh'
  gw_inspect_image
  gw_await_instance
  if [[ $streams == terminal ]]; then
    local gw_variables=("${gw_variables[@]}" "TERM=$TERM")
    gw_exec_program "$@"
  fi
  # srun --unbuffered gives a terminal, which would change what the program prints.
  local copier gw_program pids
  local -A name_of parent_of
  exec > >(exec cat)
  copier=$!
  set -m # Otherwise a program in the background ignores INT.
  gw_exec_program "$@" &
  gw_program=$!
  set +m
  trap 'gw_interrupted=1; gw_find_processes "$gw_program"; kill -INT "${pids[@]}" 2>/dev/null' INT
  gw_await "$gw_program" 2>/dev/null
  exec >&-
  wait "$copier"
  exit "$gw_status"
}

# gw_ask_inside COMMAND...: runs it from the batch script, with the program's image, mounts, modules and variables.
gw_ask_inside() (
  { gw_load_modules; gw_check_node; gw_make_scratch; gw_inspect_image; } >>"$gw_here/record"
  gw_exec_program "$@" </dev/null
)
