# What an image's author wrote down: ENV, WORKDIR, USER, SHELL, STOPSIGNAL, ENTRYPOINT and CMD. Apptainer ignores some and
# mangles others, but keeps the original as JSON in the SIF. Builds use this file too. gw_image_config is that JSON, or empty.

declare gw_image_config gw_image_workdir gw_image_user gw_image_stop_signal
declare -a gw_image_env gw_image_entrypoint gw_image_cmd gw_image_shell

# gw_read_image_config IMAGE: "apptainer sif" could do this, but each call of it takes 30 ms.
gw_read_image_config() {
  local start size found=''
  while read -r start size; do
    found=$(dd if="$1" iflag=skip_bytes,count_bytes skip="$start" count="$size" bs=64K status=none)
    # The other JSON object is what "apptainer inspect" shows.
    if [[ -n $found && $found != '{"data":'* ]]; then break; fi
    found=''
  done < <(gw_json_objects "$1")
  gw_parse_image_config "$found"
} 2>/dev/null

# Prints the start and size of each JSON object in a SIF file, the last one first. Its numbers are little-endian.
gw_json_objects() {
  local header table byte objects=''
  # The header has "SIF_MAGI" at byte 32, and the start and size of the table of objects at 96 and 104.
  read -ra header <<<"$(od -An -v -w112 -N112 -tx8 --endian=little -- "$1")"
  [[ ${header[4]:-} == 4947414d5f464953 ]] || return 0
  table=$(od -An -w585 -j "0x${header[12]}" -N "0x${header[13]}" -tx1 -- "$1")
  # A row takes 585 bytes. It has the type at 0, whether it is in use at 4, the start at 17 and the size at 25.
  while read -ra byte; do
    [[ ${byte[*]:0:5} == '06 40 00 00 01' ]] || continue
    printf -v objects '%d %d\n%s' "0x${byte[22]}${byte[21]}${byte[20]}${byte[19]}${byte[18]}${byte[17]}" \
      "0x${byte[28]}${byte[27]}${byte[26]}${byte[25]}" "$objects"
  done <<<"$table"
  printf %s "$objects"
}

# Only the keys of the outermost object count. Labels, ports and volumes have keys of their own, and may come anywhere.
# shellcheck disable=SC2034 # Only builds use gw_image_shell.
gw_parse_image_config() {
  local LC_ALL=C text pieces at depth=0 opened closed key=''
  gw_image_config=$1 gw_image_workdir='' gw_image_user='' gw_image_stop_signal=''
  gw_image_env=() gw_image_entrypoint=() gw_image_cmd=() gw_image_shell=()
  # Without these two escapes, every second piece between quotes is a string.
  text=${1//\\\\/'\x5c'} text=${text//'\"'/'\x22'}
  mapfile -d '"' -t pieces <<<"$text"
  for ((at = 1; at + 1 < ${#pieces[@]}; at += 2)); do
    opened=${pieces[at - 1]//[^\{]/} closed=${pieces[at - 1]//[^\}]/}
    depth=$((depth + ${#opened} - ${#closed}))
    ((depth == 1)) || continue
    if [[ ${pieces[at + 1]} == *:* ]]; then key=${pieces[at]} && continue; fi
    # printf knows JSON's other escapes. Go writes all that is not ASCII as it is, but for two separators.
    text=${pieces[at]//'\/'/'\x2f'} text=${text//'\u2028'/'\xe2\x80\xa8'} text=${text//'\u2029'/'\xe2\x80\xa9'}
    printf -v text %b "$text"
    case $key in
      Env) gw_image_env+=("$text") ;;
      Entrypoint) gw_image_entrypoint+=("$text") ;;
      Cmd) gw_image_cmd+=("$text") ;;
      Shell) gw_image_shell+=("$text") ;;
      WorkingDir) gw_image_workdir=$text ;;
      User) gw_image_user=$text ;;
      StopSignal) gw_image_stop_signal=$text ;;
    esac
  done
}

# gw_quote VARIABLE TEXT: sets it to one word for the shell that is built into Apptainer, which drops a plain carriage
# return, and in an assignment keeps the backslash of \'.
gw_quote() {
  local apostrophe="'\"'\"'" return="'\$'\\r''" text
  text=${2//"'"/"$apostrophe"}
  printf -v "$1" "'%s'" "${text//$'\r'/"$return"}"
}

# gw_exports NAME=VALUE...: a script for that shell. Names that no shell can hold are left out, as Apptainer leaves them.
gw_exports() {
  local pair quoted
  for pair; do
    [[ $pair =~ ^[A-Za-z_][A-Za-z0-9_]*= && ! $pair =~ ^(UID|EUID|GID)= ]] || continue
    gw_quote quoted "${pair#*=}"
    printf 'export %s=%s\n' "${pair%%=*}" "$quoted"
  done
}

# The image's ENV but for HOME, which depends on who runs it and how.
gw_image_exports() {
  local pair
  for pair in "${gw_image_env[@]}"; do [[ $pair == HOME=* ]] || gw_exports "$pair"; done
}

# gw_home_of USER PASSWD: as Docker finds it. PASSWD is the text of the image's /etc/passwd.
gw_home_of() {
  local user=${1%%:*} name uid home
  while IFS=: read -r name _ uid _ _ home _; do
    if [[ ${user:-0} == "$name" || ${user:-0} == "$uid" ]]; then echo "${home:-/}" && return; fi
  done <<<"$2"
  if [[ ${user:-0} =~ ^(0|root)$ ]]; then echo /root; else echo /; fi
}
