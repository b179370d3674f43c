# Started by `cluster --engine docker up`, which sets the variables and imports the image.
x-host: &host
  image: ${CLUSTER_IMAGE:-unset}
  pull_policy: never
  command: /src/cluster-test/inside/init
  environment: [CLUSTER_CGROUPS, CLUSTER_IMAGES, CLUSTER_INDEX, CLUSTER_RELEASE, CLUSTER_SITE]
  stop_signal: SIGKILL
  shm_size: 8g
  # What Slurm's cgroups, Apptainer's mounts and the laptop's network need, short of a privileged container.
  cgroup: private
  cap_add: [SYS_ADMIN, SYS_NICE, SYS_PTRACE, NET_ADMIN]
  device_cgroup_rules: ["c 10:229 rwm"] # /dev/fuse
  security_opt: [seccomp=unconfined, apparmor=unconfined, systempaths=unconfined, label=disable]
  volumes:
    - {type: bind, source: ../.., target: /src, read_only: true}
    - {type: bind, source: "${CLUSTER_PARTS}", target: /var/cache/cluster, read_only: true}
    - home:/home
    - opt:/opt
    - slurm:/etc/slurm
    - shared:/srv/cluster
    - small:/srv/small
    - logs:/var/log/cluster

services:
  login: {<<: *host, hostname: login}
  n1: {<<: *host, hostname: n1}
  n2: {<<: *host, hostname: n2}
  n3: {<<: *host, hostname: n3}
  n4: {<<: *host, hostname: n4}

networks:
  default:
    internal: true
    driver_opts:
      # No address on the bridge, so no route on the machine.
      com.docker.network.bridge.inhibit_ipv4: "true"

volumes:
  home:
  opt:
  slurm:
  shared:
  small:
    driver_opts: {type: tmpfs, device: tmpfs, o: "size=256m,mode=1777"}
  logs:
