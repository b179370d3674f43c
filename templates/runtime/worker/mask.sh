# Puts *** in place of secret values, in a stream of any bytes. Pulls and builds use this file too.
# Only the shell's own commands see a value, so none is in an argument list.

declare -a gw_masked

# gw_add_secret VALUE: hides it without the space around it, and each of its lines too, since programs rewrap those.
# What has fewer than six characters would turn up in ordinary text.
gw_add_secret() {
  local LC_ALL=C pattern='[^[:space:]].{4,}[^[:space:]]' line
  if [[ $1 =~ $pattern ]]; then
    gw_add_masked "${BASH_REMATCH[0]}"
  elif ((${#1} >= 6)); then
    gw_add_masked "$1"
  fi
  while IFS= read -r line; do
    if [[ $line =~ $pattern ]]; then gw_add_masked "${BASH_REMATCH[0]}"; fi
  done < <(printf '%s\n' "$1")
}

# Keeps the longest first, since it may contain a shorter one.
gw_add_masked() {
  local LC_ALL=C at=0
  while ((at < ${#gw_masked[@]} && ${#gw_masked[at]} >= ${#1})); do
    [[ ${gw_masked[at++]} != "$1" ]] || return 0
  done
  gw_masked=("${gw_masked[@]:0:at}" "$1" "${gw_masked[@]:at}")
}

# Copies its input to its output as it comes. It holds back only an end that may be the start of a value.
gw_mask() {
  local LC_ALL=C parts held=() buffer file is_whole
  # The shell reads a pipe byte by byte, so each piece passes through a file, which is in memory and has no name.
  file=$(mktemp --tmpdir=/dev/shm) && exec {buffer}<"$file" && rm "$file" || return
  file=/dev/fd/$buffer
  while :; do
    dd bs=64K count=1 status=none >"$file" && is_whole=1 || is_whole=''
    [[ -s $file || -z $is_whole ]] || break
    # A variable cannot hold NUL, so the piece is kept as the parts between them.
    printf '\0' >>"$file"
    mapfile -d '' -t parts <"$file"
    [[ -n $is_whole && ${#parts[@]} != 0 ]] || parts=($'\n[gateway: lines are missing here, because /dev/shm was full]\n')
    gw_mask_piece more
    # Lets a trickle of lines gather, so that not each of them costs a process.
    if ((${#parts[@]} == 1 && ${#parts[0]} < 2000)); then sleep 0.02; fi
  done
  parts=('')
  gw_mask_piece
}

# gw_mask_piece [more]: prints parts. For each value, held has what was kept back from the piece before.
gw_mask_piece() {
  local index value start
  for index in "${!gw_masked[@]}"; do
    value=${gw_masked[index]}
    if [[ -n ${held[index]:-} ]]; then parts[0]=${held[index]}${parts[0]}; fi
    # shellcheck disable=SC2076 # It is plain text, which =~ finds faster than ==.
    if [[ ${parts[*]} =~ "$value" ]]; then parts=("${parts[@]//"$value"/***}"); fi
    [[ -n ${1:-} ]] || continue
    gw_find_start_of_value
    held[index]=$start
    if [[ -n $start ]]; then parts[-1]=${parts[-1]:0:-${#start}}; fi
  done
  if ((${#parts[@]} > 1)); then printf '%s\0' "${parts[@]:0:${#parts[@]}-1}"; fi
  printf %s "${parts[-1]}"
}

# Sets start to the longest end of the last part with which value begins.
gw_find_start_of_value() {
  start=${parts[-1]: -${#value}}
  start=${start:-${parts[-1]}}
  while [[ ${value:0:${#start}} != "$start" ]]; do
    start=${start:1}
    # Skips ahead to where its first six characters stand, or else to the last five.
    if ((${#start} > 5)) && [[ $start =~ "${value:0:6}".*|.{5}$ ]]; then start=${BASH_REMATCH[0]}; fi
  done
}
