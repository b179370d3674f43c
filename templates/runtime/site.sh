# A site's setup lines and template blocks run in this shell, so the runtime's own names start with gw_. The plain names
# here are for the site, and docs/admin.md lists them. This file also makes gw_NAME of each of the script's settings.

# Runs before a setup line can change the script's settings and functions. gw_settings names the settings.
gw_copy_from_script() {
  local name
  # A plain value becomes an array of one word, which reads the same.
  for name in $gw_settings; do eval "gw_$name=(\"\${${name}[@]}\")"; done
  readonly -f launch launch_servers launcher_variables container 2>/dev/null
}

# What setup lines have added to "variables".
gw_pass_site_variables() {
  local pair
  # shellcheck disable=SC2154 # The script sets it.
  for pair in "${variables[@]:${#gw_variables[@]}}"; do
    if [[ $pair == *=* ]]; then gw_passed+=("$pair"); fi
  done
}

# shellcheck disable=SC2034 # Only a site reads them.
gw_copy_for_site() {
  role=$gw_role attempt=$gw_attempt here=$gw_here logs=$gw_logs task_index=$gw_task_index
  node=$gw_node cpus=$gw_cpus memory_mb=$gw_memory_mb scratch=$gw_scratch scratch_root=$gw_scratch_root
  worker_index=$gw_worker_index processes=$gw_processes process_index=$gw_process_index rank=$gw_rank
}

cannot_launch() { gw_cannot_launch "$@"; }

find_apptainer() { gw_find_apptainer; }

load_module_system() { gw_load_module_system; }

own_mount() { gw_own_mount "$@"; }

pass() { gw_pass "$@"; }
