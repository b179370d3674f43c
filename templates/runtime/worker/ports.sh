# Jobs on a node share its network. A job claims its ports, and a connection goes only to a process of this job.

declare -a gw_ports

gw_claim_ports() {
  local port tries
  for port in "${gw_ports[@]}"; do
    # Two jobs that start together each see the other's claim, and step back for a while.
    for ((tries = 0; ; tries++)); do
      ln -sT "$gw_job_id" "/dev/shm/gateway-port.$port.$$.$(gw_start_time $$)"
      gw_claimed_by_another "$port" || [[ -n $(gw_listeners "$port") ]] || break
      rm -f "/dev/shm/gateway-port.$port.$$".*
      if ((tries == 4)); then
        gw_entry port_taken "port=$port" "node=$gw_node"
        gw_cannot_launch "Port $port is in use on $gw_node, and the job cannot move to another node. Choose another port."
      fi
      sleep "0.$((RANDOM % 9 + 1))"
    done
  done
  if ((${#gw_ports[@]})); then gw_entry ports_claimed; fi
}

# In the batch script. Exits, unless no other node would take the job.
gw_move_if_port_is_taken() {
  local taken node
  taken=$(gw_recorded port_taken) || return 0
  taken=${taken%%$'\n'*} gw_status=''
  node=$(gw_field node "$taken")
  gw_move_off "$node" requeued "Port $(gw_field port "$taken") is in use on $node."
}

gw_release_ports() { if ((${#gw_ports[@]})); then rm -f /dev/shm/gateway-port.*.$$.*; fi; } 2>/dev/null

gw_claimed_by_another() {
  local claim pid started
  for claim in "/dev/shm/gateway-port.$1".*; do
    IFS=. read -r _ _ pid started <<<"$claim"
    [[ $pid =~ ^[0-9]+$ && $pid != "$$" ]] || continue
    if [[ $(gw_start_time "$pid") == "$started" ]]; then return 0; fi
    rm -f "$claim"
  done
  return 1
} 2>/dev/null

gw_start_time() {
  local name state parent group ticks
  gw_read_process "$1" && echo "$ticks"
}

# Prints the address, in the kernel's hexadecimal, and the inode of each socket that listens on a port.
gw_listeners() {
  local address state inode hex
  printf -v hex ':%04X' "$1"
  while read -r _ address _ state _ _ _ _ _ inode _; do
    if [[ $state == 0A && $address == *"$hex" ]]; then echo "${address%:*} $inode"; fi
  done < <(cat /proc/net/tcp /proc/net/tcp6 2>/dev/null)
}

# Prints the pids of the processes in this job's cgroup, or with its id among their variables.
gw_processes_of_job() {
  local process group='' text task=${gw_task_index:+GATEWAY_JOB_TASK_INDEX=$gw_task_index$'\n'}
  if [[ $(</proc/self/cgroup) =~ ([^$'\n']*/)step_ ]]; then group=${BASH_REMATCH[1]}; fi
  for process in /proc/[0-9]*; do
    [[ -O $process ]] || continue
    if [[ -n $group ]]; then
      read -rd '' text <"$process/cgroup"
      [[ $text == *"$group"* ]] || continue
    else
      text=$(tr '\0' '\n' <"$process/environ")$'\n'
      [[ $text == *"GATEWAY_JOB_ID=$gw_job_id"$'\n'* && $text == *"$task"* ]] || continue
    fi
    echo "${process#/proc/}"
  done
} 2>/dev/null

# gw_relay PORT: carries one connection over standard input and output, after the line "connected".
gw_relay() {
  local address inode pids files host='' socket
  mapfile -t pids < <(gw_processes_of_job)
  pids=("${pids[@]/#//proc/}")
  files=$(ls -l "${pids[@]/%//fd/}" 2>/dev/null)
  while read -r address inode; do
    [[ $files == *"socket:[$inode]"* ]] || gw_abort "Port $1 on $gw_node belongs to another job, so nothing was sent."
    host=$(gw_host_of "$address")
  done < <(gw_listeners "$1")
  [[ -n $host ]] || gw_abort "Nothing listens on port $1 yet. Check the job's logs."
  { exec {socket}<>"/dev/tcp/$host/$1"; } 2>/dev/null || gw_abort "Port $1 on $gw_node refused the connection."
  echo connected
  # bash cannot close half of a socket, so the gateway ends this step once the answer has come.
  cat <&0 >&"$socket" 2>/dev/null &
  cat <&"$socket"
  kill $! 2>/dev/null
  exit 0
}

gw_host_of() {
  local hex=$1
  case $hex in
    00000000) echo 127.0.0.1 ;;
    ???????? | 0000000000000000FFFF0000????????)
      hex=${hex: -8}
      echo "$((16#${hex:6:2})).$((16#${hex:4:2})).$((16#${hex:2:2})).$((16#${hex:0:2}))"
      ;;
    00000000000000000000000000000000) if [[ $(</proc/net/if_inet6) == *lo* ]]; then echo ::1; else echo 127.0.0.1; fi ;;
    *) echo ::1 ;;
  esac
}
