# What an image's author wrote down: ENV, WORKDIR, USER, ENTRYPOINT and CMD. Apptainer ignores some and mangles others,
# but keeps the original as JSON in the SIF. Builds use this file too.
#
# Sets: image_config (the JSON, or empty), image_env, image_entrypoint, image_cmd, image_workdir and image_user.

JSON_STRING='"(([^"\\]|\\.)*)"'

# read_image_config APPTAINER IMAGE
read_image_config() {
  local id rest found=''
  while read -r id rest; do
    # The other JSON object is what "apptainer inspect" shows.
    if [[ $rest == *JSON* ]] && found=$("$1" sif dump "$id" "$2") && [[ $found != '{"data":'* ]]; then break; fi
    found=''
  done < <("$1" sif list "$2" | tac)
  parse_image_config "$found"
} 2>/dev/null

# shellcheck disable=SC2034 # Only builds use image_cmd.
parse_image_config() {
  local strings
  image_config=${1%%\"Labels\":*}
  json_strings Env && image_env=("${strings[@]}")
  json_strings Entrypoint && image_entrypoint=("${strings[@]}")
  json_strings Cmd && image_cmd=("${strings[@]}")
  json_strings WorkingDir && image_workdir=${strings[0]:-}
  json_strings User && image_user=${strings[0]:-}
}

# json_strings KEY: sets strings to the value, which is a string or a list of them.
json_strings() {
  local LC_ALL=C rest text pattern="^ *$JSON_STRING( *,)?"
  strings=()
  [[ $image_config =~ \"$1\":\ *(\[?)(.*) ]] || return 0
  local is_list=${BASH_REMATCH[1]}
  rest=${BASH_REMATCH[2]}
  while [[ $rest =~ $pattern ]]; do
    rest=${rest:${#BASH_REMATCH[0]}} text=${BASH_REMATCH[1]}
    # printf knows JSON's other escapes. Go writes all that is not ASCII as it is, but for two separators.
    text=${text//\\\\/'\x5c'} text=${text//'\"'/'\x22'} text=${text//'\/'/'\x2f'}
    text=${text//'\u2028'/'\xe2\x80\xa8'} text=${text//'\u2029'/'\xe2\x80\xa9'}
    printf -v text %b "$text"
    strings+=("$text")
    [[ -n $is_list ]] || break
  done
}

# One word for the shell that is built into Apptainer, which drops a plain carriage return, and in an assignment
# keeps the backslash of \'.
quoted() {
  local apostrophe="'\"'\"'" return="'\$'\\r''" text
  text=${1//"'"/"$apostrophe"}
  printf "'%s'" "${text//$'\r'/"$return"}"
}

# exports NAME=VALUE...: a script for that shell. Names that no shell can hold are left out, as Apptainer leaves them.
exports() {
  local pair
  for pair; do
    [[ $pair =~ ^[A-Za-z_][A-Za-z0-9_]*= && ! $pair =~ ^(UID|EUID|GID)= ]] || continue
    printf 'export %s=' "${pair%%=*}"
    quoted "${pair#*=}"
    echo
  done
}

# The image's ENV but for HOME, which depends on who runs it and how.
image_exports() {
  local pair
  for pair in "${image_env[@]}"; do [[ $pair == HOME=* ]] || exports "$pair"; done
}

# home_of USER PASSWD: as Docker finds it. PASSWD is the text of the image's /etc/passwd.
home_of() {
  local user=${1%%:*} name uid home
  while IFS=: read -r name _ uid _ _ home _; do
    if [[ ${user:-0} == "$name" || ${user:-0} == "$uid" ]]; then echo "${home:-/}" && return; fi
  done <<<"$2"
  if [[ ${user:-0} =~ ^(0|root)$ ]]; then echo /root; else echo /; fi
}
