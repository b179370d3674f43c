# shellcheck shell=bash
# Gives slurmd a writable cgroup tree. Each host has a cgroup namespace, so the tree's root is the host's own group.

mount_cgroups_v1() {
  local controller together
  mount -t tmpfs -o mode=755 cgroups /sys/fs/cgroup || return
  for controller in cpuacct cpuset devices freezer memory; do
    # Controllers that the machine mounts together (cpu,cpuacct) can only be mounted together.
    together=$(cut -d: -f2 /proc/self/cgroup | grep -w "$controller") || return
    mkdir "/sys/fs/cgroup/$controller"
    mount -t cgroup -o "$together" cgroup "/sys/fs/cgroup/$controller" || return
  done
}

mount_cgroups_v2() {
  local pid controller root=/sys/fs/cgroup
  mount -t cgroup2 cgroup2 $root && grep -qw memory $root/cgroup.controllers || return
  # The layout that systemd would make. A group that hands controllers down may hold no processes itself.
  mkdir $root/init.scope $root/system.slice || return
  for _ in {1..50}; do
    while read -r pid; do echo "$pid" 2>/dev/null >$root/init.scope/cgroup.procs; done <$root/cgroup.procs
    echo +memory 2>/dev/null >$root/cgroup.subtree_control && break
    sleep 0.1
  done
  for controller in cpu cpuset memory; do
    grep -qw $controller $root/cgroup.controllers || continue
    echo +$controller >$root/cgroup.subtree_control && echo +$controller >$root/system.slice/cgroup.subtree_control ||
      return
  done
}

# Prints v1, v2 or none.
mount_cgroups() {
  local version=v2
  if grep -qE '^[0-9]+:([^:]*,)?memory[,:]' /proc/self/cgroup; then version=v1; fi
  umount --recursive /sys/fs/cgroup 2>/dev/null || true
  if [[ $CLUSTER_CGROUPS != none ]] && "mount_cgroups_$version"; then echo $version; else echo none; fi
}
