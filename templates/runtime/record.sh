# The job's own account of itself, in the file "record". Each line is
#   @ TIME ATTEMPT KIND [KEY=VALUE...] [-- MESSAGE]
# Only the batch script's node appends to it. Workers print their lines, and srun carries them there.

gw_entry() {
  local line="$*"
  if gw_is_slot; then line="$1 slot=$gw_slot${line#"$1"}"; fi
  printf '@ %(%s)T %s %s\n' -1 "$gw_attempt" "${line//[$'\n\r']/ }"
}

# The slots of a packer share its record, and each reads only its own entries.
gw_is_slot() { [[ -n $gw_slot && -z $gw_task_index ]]; }

gw_record() {
  gw_entry "$@" >>"$gw_here/record" || return
  if [[ -n $gw_task_index$gw_packed ]]; then gw_tell_waiters; fi
  if [[ -z $gw_task_index && -n ${gw_public_folder:-} ]]; then gw_publish_record || :; fi
}

# Whoever waits for a sweep watches the size of this one file.
gw_tell_waiters() { echo >>"$gw_folder/record"; }

# Prints what follows KIND in each of this attempt's entries of that kind, and fails if there is none.
# How workers ended before all were restarted no longer counts.
gw_recorded() {
  local mark number kind rest entries=() own=''
  if gw_is_slot; then own="slot=$gw_slot "; fi
  while read -r mark _ number kind rest; do
    [[ $mark == @ && $number == "$gw_attempt" && $rest == "$own"* ]] || continue
    if [[ $kind == restarted && $rest == all=* && $1 =~ ^(failed|finished|stopped_worker)$ ]]; then entries=(); fi
    if [[ $kind == "$1" ]]; then entries+=("${rest#"$own"}"); fi
  done <"$gw_here/record"
  ((${#entries[@]})) && printf '%s\n' "${entries[@]}"
}

gw_has_recorded() { gw_recorded "$1" >/dev/null; }

# gw_field KEY ENTRY
gw_field() { if [[ " ${2%% -- *}" =~ \ $1=([^ ]*) ]]; then printf '%s' "${BASH_REMATCH[1]}"; fi; }

gw_message_of() { if [[ $1 == *' -- '* ]]; then printf '%s' "${1#* -- }"; fi; }
