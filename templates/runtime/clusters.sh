# Ray and Dask: a head on worker 0, a worker on every node, and then the command on worker 0. ray.sh and dask.sh start them.
# Their ports ask for GATEWAY_TOKEN, a secret of this attempt. It travels in variables, which only the user can read.
# The functions that end in _inside run in the container, under its sh.

# gw_start_cluster VARIABLE SCHEME FUNCTION PROCESSES [HELPER...]: names the head in the variable, and starts the program
# through the function, which may call the helpers.
gw_start_cluster() {
  local addresses
  read -ra addresses <<<"$GATEWAY_ADDRESSES"
  gw_pass "$1" "$2${addresses[0]}:$GATEWAY_PORT"
  [[ $gw_role == worker ]] || return 0
  gw_wrapper=(/bin/sh -c "$(declare -f gw_require_inside "$3" "${@:5}"); $3 \"\$@\"" sh "${addresses[0]}" "${addresses[gw_worker_index]}" "$4")
}

gw_require_inside() {
  command -v "$1" >/dev/null || { echo "gateway: \"launcher: $1\" needs the command $1. Install it, as with build.pip." >&2 && exit 127; }
}
