# The job's own account of itself, in the file "record". Each line is
#   @ TIME ATTEMPT KIND [KEY=VALUE...] [-- MESSAGE]
# Only the batch script's node appends to it. Workers print their lines, and srun carries them there.

gw_entry() {
  local line="$*"
  printf '@ %(%s)T %s %s\n' -1 "$gw_attempt" "${line//[$'\n\r']/ }"
}

gw_record() {
  gw_entry "$@" >>"$gw_here/record" || return
  # Whoever waits for a sweep watches the size of this one file.
  if [[ -n $gw_task_index$gw_packed ]]; then echo >>"$gw_folder/record"; fi
  if [[ -z $gw_task_index && -n ${gw_public_folder:-} ]]; then gw_publish_record || :; fi
}

# Prints what follows KIND in each of this attempt's entries of that kind, and fails if there is none.
gw_recorded() {
  local mark number kind rest status=1
  while read -r mark _ number kind rest; do
    if [[ $mark == @ && $number == "$gw_attempt" && $kind == "$1" ]]; then printf '%s\n' "$rest" && status=0; fi
  done <"$gw_here/record"
  return "$status"
}

gw_has_recorded() { gw_recorded "$1" >/dev/null; }

# gw_field KEY ENTRY
gw_field() { if [[ " ${2%% -- *}" =~ \ $1=([^ ]*) ]]; then printf '%s' "${BASH_REMATCH[1]}"; fi; }

gw_message_of() { if [[ $1 == *' -- '* ]]; then printf '%s' "${1#* -- }"; fi; }
