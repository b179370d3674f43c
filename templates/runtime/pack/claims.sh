# Which packer runs which task. In the folder "packers", running/INDEX is a link to the number of the packer that has the
# task, and only one can make it. A task that is handed on moves to handed/INDEX. The file "next" is a hint: all tasks
# before it have been claimed.

declare -a gw_deferred
gw_cursor=0
gw_max_deferred=1000

# Sets index to a task that this packer now has.
gw_claim_next() {
  local path position hint
  for path in "$gw_packers"/handed/[0-9]*; do
    index=${path##*/}
    if [[ -L $path ]] && gw_claim_task "$index"; then return 0; fi
  done
  for position in "${!gw_deferred[@]}"; do
    index=${gw_deferred[position]}
    gw_parents_have_decided "$index" || continue
    unset 'gw_deferred[position]'
    if gw_claim_new_task "$index"; then return 0; fi
  done
  if { read -r hint <"$gw_packers/next"; } 2>/dev/null && [[ $hint =~ ^[0-9]{9}$ ]] && ((10#$hint > gw_cursor)); then
    gw_cursor=$((10#$hint))
  fi
  while ((gw_cursor < gw_task_count && ${#gw_deferred[@]} < gw_max_deferred)); do
    index=$((gw_cursor++))
    if ! gw_parents_have_decided "$index"; then
      gw_deferred+=("$index")
    elif gw_claim_new_task "$index"; then
      if ((${#gw_deferred[@]} == 0)); then { printf '%09d\n' "$gw_cursor" 1<>"$gw_packers/next"; } 2>/dev/null; fi
      return 0
    fi
  done
  return 1
}

# gw_claim_new_task INDEX: one that has a record is over, or somebody has it or has handed it on.
gw_claim_new_task() { [[ ! -e $gw_folder/tasks/$1/record ]] && gw_claim_task "$1"; }

# gw_claim_task INDEX: fails only if another packer has it. A full disk must not pass for that.
gw_claim_task() {
  local error
  [[ ! -L $gw_packers/running/$1 ]] || return 1
  until error=$(LC_ALL=C ln -sT "$gw_packer" "$gw_packers/running/$1" 2>&1); do
    [[ $error == *'File exists'* ]] || { gw_wait_for_disk && continue; }
    # Over NFS, a request that was sent twice fails although it worked.
    [[ $(readlink "$gw_packers/running/$1") == "$gw_packer" ]]
    return
  done
}

# gw_hand_on INDEX OWNER: over NFS a move may fail although it worked, and another packer may then claim the task.
gw_hand_on() {
  until mv -fT "$gw_packers/running/$1" "$gw_packers/handed/$1"; do
    gw_wait_for_disk
    gw_refresh "$gw_packers/running"
    [[ $(readlink "$gw_packers/running/$1") == "$2" ]] || return 0
  done
} 2>/dev/null

# gw_claim_of PACKER: prints the task that it has, if any.
gw_claim_of() {
  local claim
  for claim in "$gw_packers"/running/[0-9]*; do
    if [[ $(readlink "$claim") == "$1" ]]; then echo "${claim##*/}"; fi
  done
}

gw_any_task_left() {
  local handed=("$gw_packers"/handed/[0-9]*) hint
  { read -r hint <"$gw_packers/next"; } 2>/dev/null
  [[ -L ${handed[0]} ]] || ((${#gw_deferred[@]} || (gw_cursor < gw_task_count && 10#${hint:-0} < gw_task_count)))
}

# Hands on the task of a packer that has ended for good, as where the site does not requeue. Fails if there is none.
gw_take_over() {
  local claims=("$gw_packers"/running/[0-9]*) alive claim owner
  [[ -L ${claims[0]} || ${#claims[@]} -gt 1 ]] || return 1
  alive=" $(gw_ask squeue --array --jobs="$SLURM_ARRAY_JOB_ID" --format=%K | tr '\n' ' ')"
  [[ $alive == *" $gw_packer "* ]] || return 1
  for owner in $(readlink "${claims[@]}"); do
    if [[ $alive == *" $owner "* ]] || ! ln -sT "$gw_packer" "$gw_packers/heir.$owner" 2>/dev/null; then continue; fi
    for claim in $(gw_claim_of "$owner"); do gw_hand_on "$claim" "$owner"; done
    return 0
  done
  return 1
}

# Repeats a command for as long as the disk is full.
gw_until_written() { until "$@"; do gw_wait_for_disk; done 2>/dev/null; }

gw_wait_for_disk() {
  if [[ -n $gw_got_term ]]; then gw_may_continue || gw_leave; fi
  sleep 2
}
