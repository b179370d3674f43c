# Each unprivileged start makes a user namespace, and processes in different ones cannot read each other's memory. So the
# processes of a node, and "gateway exec", join one container, which Apptainer's --sharens makes an instance. A lone
# process's own container serves. Several have a holder, a shell that only waits, since any of them may end first.
#
# Where that cannot be done, each starts a container of its own.

declare gw_instance='' gw_offers_instance='' gw_is_holder=''

# Sets shared. Apptainer describes an instance there with its variables, and so its secrets, which must stay off any disk.
gw_locate_sharing() { shared=$gw_shm.shared.${GATEWAY_RESTARTS:-0}; }

# In each worker, before its program starts. It sets gw_instance if there is one to join.
gw_share_container() {
  local shared decided=$gw_scratch/decided.${GATEWAY_RESTARTS:-0}
  [[ -n $gw_contained && $gw_role == worker && -z $gw_packed ]] || return 0
  gw_locate_sharing
  if ((gw_process_index > 0)); then
    until [[ -e $decided || -n $gw_stopping$gw_out_of_time$gw_preempted ]]; do sleep 0.02; done
  elif gw_can_share && mkdir -m 700 "$shared"; then
    # Under --fakeroot Apptainer starts itself anew, so that it is not known which lock it takes. Only a holder may fail.
    if ((gw_processes == 1)) && [[ -z $gw_as_root ]]; then gw_offers_instance=1; else gw_start_holder; fi
  fi
  if ((gw_process_index == 0)); then : >"$decided"; fi
  gw_find_instance
}

# A setuid runtime makes no user namespace. --sharens came with Apptainer 1.3, and a site's template may not join.
gw_can_share() {
  local built pattern='PACKAGE_NAME=apptainer.PACKAGE_VERSION=([0-9]+)\.([0-9]+).*SUID_INSTALL=0'
  [[ $(declare -f container) == *gw_container_image* ]] && built=$("$(gw_find_apptainer)" buildcfg 2>/dev/null) || return
  [[ $built =~ $pattern ]] && ((BASH_REMATCH[1] > 1 || BASH_REMATCH[2] >= 3))
}

gw_start_holder() {
  local holder
  mkfifo "$shared/hold" || return
  set -m # The program's "kill 0" must not reach it.
  gw_offers_instance=1 gw_is_holder=1 gw_exec_program "${gw_command[@]}" <>"$shared/hold" &>/dev/null &
  holder=$!
  set +m
  disown "$holder"
  echo "$holder" >"$shared/holder"
  until gw_find_instance || ! gw_any_alive "$holder" || [[ -n $gw_stopping$gw_out_of_time$gw_preempted ]]; do sleep 0.02; done
}

# Sets gw_instance to its name, and fails if none is up. Nobody can join a program that has made itself undumpable.
gw_find_instance() {
  local file description
  gw_instance=''
  [[ -O $shared && ! -L $shared ]] || return
  for file in "$shared"/instances/app/*/*/*/*.json; do
    description=$(<"$file")
    if [[ $description =~ \"pid\":([0-9]+).*\}$ && -r /proc/${BASH_REMATCH[1]}/ns/user ]]; then file=${file%/*} gw_instance=${file##*/}; fi
  done
  [[ -n $gw_instance ]]
} 2>/dev/null

# For "gateway exec". The worker's container may be on its way.
gw_await_instance() {
  local shared since=$SECONDS
  gw_locate_sharing
  while [[ -d $shared ]] && ! gw_find_instance && [[ ! -e $shared/holder ]] && ((SECONDS - since < 5)); do gw_sleep_briefly; done
}

# Just before the container starts. It sets gw_container_image to what Apptainer is to run.
gw_join_or_offer() {
  local shared lock=/dev/shm/sharens_instance_$$
  gw_container_image=$gw_folder/image
  [[ -n $gw_instance$gw_offers_instance ]] || return 0
  gw_locate_sharing
  export APPTAINER_CONFIGDIR=$shared
  if [[ -n $gw_instance ]]; then
    gw_container_image=instance://$gw_instance own_mounts=()
    # The start mark is mounted from the container that is joined.
    if [[ -e $shared/holder ]]; then ln -sfT "own.$(<"$shared/holder").started" "$gw_own_files.started"; fi
  # Apptainer names its lock after its parent, and refuses to start if a container that was killed has left that one.
  elif rm -rf "$shared/instances" "$lock" 2>/dev/null; then
    export APPTAINER_SHARENS=1
    export -n DBUS_SESSION_BUS_ADDRESS # With it, Apptainer would move an instance out of the job's cgroup.
  fi
}

# gw_stop_sharing SCRATCH: ends its holder, and removes what a container that was killed has left.
gw_stop_sharing() {
  local shared instance since=$SECONDS
  for shared in "/dev/shm/${1##*/}".shared.*; do
    [[ -O $shared && ! -L $shared ]] || continue
    if [[ -p $shared/hold ]]; then
      echo 1<>"$shared/hold"
      while [[ /proc/$(<"$shared/holder")/fd/0 -ef $shared/hold ]] && ((SECONDS - since < 3)); do sleep 0.01; done
    fi
    for instance in "$shared"/instances/app/*/*/*; do [[ ! -d $instance ]] || rm -f "/dev/shm/${instance##*/}"; done
    rm -rf "$shared"
  done
}
