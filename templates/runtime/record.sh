# The job's own account of itself, in the file "record". Each line is
#   @ TIME ATTEMPT KIND [KEY=VALUE...] [-- WORDS]
# Only the batch script's node appends to it. Workers print their lines, and srun carries them there.

entry() {
  local line="$*"
  printf '@ %(%s)T %s %s\n' -1 "$attempt" "${line//[$'\n\r']/ }"
}

record() {
  entry "$@" >>"$here/record" || return
  # Whoever waits for a sweep watches the size of this one file.
  if [[ -n $task_index ]]; then echo >>"$folder/record"; fi
  if [[ -z $task_index && -n ${public_folder:-} ]]; then publish_record || :; fi
}

# Prints what follows KIND in each of this attempt's entries of that kind.
recorded() {
  local mark number kind rest
  while read -r mark _ number kind rest; do
    if [[ $mark == @ && $number == "$attempt" && $kind == "$1" ]]; then printf '%s\n' "$rest"; fi
  done <"$here/record"
}

# field KEY ENTRY
field() { if [[ " ${2%% -- *}" =~ \ $1=([^ ]*) ]]; then printf '%s' "${BASH_REMATCH[1]}"; fi; }

words_of() { if [[ $1 == *' -- '* ]]; then printf '%s' "${1#* -- }"; fi; }

# Waits for a child and sets status. A trapped signal interrupts wait, so this waits again.
await() {
  while :; do
    interrupted=
    wait "$1"
    status=$?
    if [[ -z $interrupted ]] || ((status <= 128)); then return; fi
  done
}
