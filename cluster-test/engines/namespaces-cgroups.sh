# shellcheck shell=bash
# The instance's cgroups on this machine: one group in each hierarchy, with a group for each host below it.

# Prints the instance's group in each hierarchy that Slurm uses, and in the one that counts processes.
instance_cgroups() {
  local hierarchies=(/sys/fs/cgroup/{cpuacct,cpuset,devices,freezer,memory,pids})
  if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then hierarchies=(/sys/fs/cgroup); fi
  printf '%s\n' "${hierarchies[@]/%//slurm-gateway-$INSTANCE}"
}

make_cgroup() {
  local parent=${1%/*} name
  [[ -e $parent/cgroup.procs ]] && mkdir -p "$1" || return
  if [[ -e $parent/cgroup.subtree_control ]]; then
    for name in cpu cpuset memory pids; do echo "+$name" >"$parent/cgroup.subtree_control" || true; done
  elif [[ -e $parent/cpuset.cpus ]]; then
    # A new v1 cpuset is empty, and accepts no process until it is filled.
    for name in cpuset.cpus cpuset.mems; do cat "$parent/$name" >"$1/$name" || return; done
  fi
}

# The nodes claim more memory than the machine has, some sites limit no job, and Slurm limits no job's processes. The
# hosts also leave their caller's cgroup, with its limits. So a job that runs away must meet these before the machine's.
limit_cgroup() {
  local file kilobytes
  read -r _ kilobytes _ </proc/meminfo
  for file in "$1"/memory.{max,limit_in_bytes}; do
    if [[ -e $file ]]; then echo "${CLUSTER_MEMORY:-$((kilobytes * 3 / 4))K}" >"$file" || die "CLUSTER_MEMORY takes a size like 6G"; fi
  done
  if [[ -e $1/pids.max ]]; then echo 8192 >"$1/pids.max"; fi
}

# Lists the groups in $STATE/cgroups, for namespaces-host to join.
make_cgroups() {
  local group host
  : >"$STATE/cgroups"
  [[ $CLUSTER_CGROUPS != none ]] || return
  for group in $(instance_cgroups); do
    for host in '' /login /n{1..4}; do make_cgroup "$group$host" 2>/dev/null || return; done
    limit_cgroup "$group"
  done
  instance_cgroups >"$STATE/cgroups"
}

# Under cgroup v1 a suspended job cannot die until it is thawed.
thaw_cgroups() {
  local file
  find "/sys/fs/cgroup/freezer/slurm-gateway-$INSTANCE" -name freezer.state 2>/dev/null |
    while read -r file; do echo THAWED >"$file"; done || true
}

remove_cgroups() {
  local group
  for group in $(instance_cgroups); do
    [[ ! -d $group ]] || find "$group" -depth -type d -delete || die "could not remove the cgroup $group"
  done
}
