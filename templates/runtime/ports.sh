# Jobs on a node share its network. A job claims its ports, and a connection goes only to a process of this job.

declare -a ports

claim_ports() {
  local port tries
  for port in "${ports[@]}"; do
    # Two jobs that start together each see the other's claim, and step back for a while.
    for ((tries = 0; ; tries++)); do
      ln -sT "$job_id" "/dev/shm/gateway-port.$port.$$.$(start_time $$)"
      claimed_by_another "$port" || [[ -n $(listeners "$port") ]] || break
      rm -f "/dev/shm/gateway-port.$port.$$".*
      ((tries < 4)) || cannot_launch "Port $port is in use on $node. Choose another, or set slurm.exclude to $node."
      sleep "0.$((RANDOM % 9 + 1))"
    done
  done
}

release_ports() { if ((${#ports[@]})); then rm -f /dev/shm/gateway-port.*.$$.*; fi; } 2>/dev/null

claimed_by_another() {
  local claim pid started
  for claim in "/dev/shm/gateway-port.$1".*; do
    IFS=. read -r _ _ pid started <<<"$claim"
    [[ $pid =~ ^[0-9]+$ && $pid != "$$" ]] || continue
    if [[ $(start_time "$pid") == "$started" ]]; then return 0; fi
    rm -f "$claim"
  done
  return 1
} 2>/dev/null

start_time() {
  local line fields
  read -r line <"/proc/$1/stat" && read -ra fields <<<"${line##*) }" && echo "${fields[19]}"
} 2>/dev/null

# Prints the address, in the kernel's hexadecimal, and the inode of each socket that listens on a port.
listeners() {
  local address state inode hex
  printf -v hex ':%04X' "$1"
  while read -r _ address _ state _ _ _ _ _ inode _; do
    if [[ $state == 0A && $address == *"$hex" ]]; then echo "${address%:*} $inode"; fi
  done < <(cat /proc/net/tcp /proc/net/tcp6 2>/dev/null)
}

# Lists the open files of the processes in this job's cgroup, or with its id among their variables.
open_files() {
  local process group='' text descriptors=() task=${task_index:+GATEWAY_JOB_TASK_INDEX=$task_index$'\n'}
  if [[ $(</proc/self/cgroup) =~ ([^$'\n']*/)step_ ]]; then group=${BASH_REMATCH[1]}; fi
  for process in /proc/[0-9]*; do
    [[ -O $process ]] || continue
    if [[ -n $group ]]; then
      read -rd '' text <"$process/cgroup"
      [[ $text == *"$group"* ]] || continue
    else
      text=$(tr '\0' '\n' <"$process/environ")$'\n'
      [[ $text == *"GATEWAY_JOB_ID=$job_id"$'\n'* && $text == *"$task"* ]] || continue
    fi
    descriptors+=("$process/fd/")
  done
  ls -l "${descriptors[@]}"
} 2>/dev/null

# relay PORT: carries one connection over standard input and output, after the line "connected".
relay() {
  local address inode files host='' socket
  files=$(open_files)
  while read -r address inode; do
    [[ $files == *"socket:[$inode]"* ]] || give_up "Port $1 on $node belongs to another job, so nothing was sent."
    host=$(host_of "$address")
  done < <(listeners "$1")
  [[ -n $host ]] || give_up "Nothing listens on port $1 yet. Check the job's logs."
  { exec {socket}<>"/dev/tcp/$host/$1"; } 2>/dev/null || give_up "Port $1 on $node refused the connection."
  echo connected
  # bash cannot close half of a socket, so the gateway ends this step once the answer has come.
  cat <&0 >&"$socket" 2>/dev/null &
  cat <&"$socket"
  kill $! 2>/dev/null
  exit 0
}

host_of() {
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
