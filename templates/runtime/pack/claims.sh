# Which slot runs which task. In the folder "packers", running/INDEX is a link to the claim PACKER.SLOT/INDEX, and only one
# slot can make it. A task that is handed on moves to handed/INDEX. The file "next" is a hint: all tasks before it have
# been claimed.

declare -a gw_deferred
gw_cursor=0
gw_max_deferred=1000

# Sets gw_claimed to tasks that this slot now has. Fails if there is none to be had. It sets gw_passed_over to why it has left
# retries alone: for another "node", for more "memory", or for a packer that is "growing".
gw_claim_batch() {
  local path wanted need
  gw_passed_over=''
  for path in "$gw_packers"/handed/[0-9]*; do
    [[ -L $path ]] || continue
    if gw_needs_larger_slot "${path##*/}"; then
      if gw_another_grows_to "$need"; then gw_passed_over+=' growing'; else gw_passed_over+=' memory'; fi
    elif gw_waits_for_another_node "${path##*/}"; then
      gw_passed_over+=' node'
    elif gw_claim "${path##*/}"; then
      return 0
    fi
  done
  while gw_choose_batch; do
    gw_claim "${wanted[@]}" || continue
    if ((${#gw_deferred[@]} == 0)); then { printf '%09d\n' "$gw_cursor" 1<>"$gw_packers/next"; } 2>/dev/null; fi
    return 0
  done
  return 1
}

# Sets wanted to the next tasks that can start. One that has a record is over, or somebody has it or has handed it on.
gw_choose_batch() {
  local position index hint
  wanted=()
  for position in "${!gw_deferred[@]}"; do
    ((${#wanted[@]} < gw_batch_size)) || break
    index=${gw_deferred[position]}
    gw_parents_have_decided "$index" || continue
    unset 'gw_deferred[position]'
    [[ -e $gw_folder/tasks/$index/record ]] || wanted+=("$index")
  done
  if { read -r hint <"$gw_packers/next"; } 2>/dev/null && [[ $hint =~ ^[0-9]{9}$ ]] && ((10#$hint > gw_cursor)); then
    gw_cursor=$((10#$hint))
  fi
  while ((${#wanted[@]} < gw_batch_size && gw_cursor < gw_task_count && ${#gw_deferred[@]} < gw_max_deferred)); do
    index=$((gw_cursor++))
    if ! gw_parents_have_decided "$index"; then
      gw_deferred+=("$index")
    elif [[ ! -e $gw_folder/tasks/$index/record ]]; then
      wanted+=("$index")
    fi
  done
  ((${#wanted[@]}))
}

# gw_claim INDEX...: sets gw_claimed to those that no other slot has, and fails if there is none.
gw_claim() {
  local index errors claim
  gw_claimed=()
  for index; do [[ -L $gw_packers/running/$index ]] || gw_claimed+=("$index"); done
  ((${#gw_claimed[@]})) || return 1
  until errors=$(LC_ALL=C ln -st "$gw_packers/running" "${gw_claimed[@]/#/"$gw_owner/"}" 2>&1); do
    # A full disk must not pass for another slot's claim.
    gw_all_exist "$errors" || { gw_wait_for_disk && continue; }
    # Over NFS, a request that was sent twice fails although it worked.
    set -- "${gw_claimed[@]/#/"$gw_packers/running/"}"
    gw_claimed=()
    for claim in $(readlink "$@"); do
      if [[ $claim == "$gw_owner"/* ]]; then gw_claimed+=("${claim#*/}"); fi
    done
    break
  done
  ((${#gw_claimed[@]}))
}

gw_all_exist() {
  local error
  while read -r error; do [[ $error == *'File exists' ]] || return 1; done <<<"$1"
}

# Gives up the claims to the tasks in gw_finished, and removes the folders that those have left empty.
gw_release_finished() {
  ((${#gw_finished[@]})) || return 0
  local claims=("${gw_finished[@]/#/"$gw_packers/running/"}") folders=("${gw_finished[@]/#/"$gw_folder/tasks/"}")
  gw_finished=()
  gw_tell_waiters
  rm -df "${folders[@]/%//outputs}" "${folders[@]/%//checkpoint}" "${claims[@]}" || gw_until_written rm -f "${claims[@]}"
} 2>/dev/null

# gw_hand_on CLAIM...: over NFS a move may fail although it worked, and another slot may then claim the task.
gw_hand_on() {
  local claim
  for claim; do
    until mv -fT "$gw_packers/running/${claim#*/}" "$gw_packers/handed/${claim#*/}"; do
      gw_wait_for_disk
      gw_refresh "$gw_packers/running"
      [[ $(readlink "$gw_packers/running/${claim#*/}") == "$claim" ]] || break
    done
  done
} 2>/dev/null

# gw_claims_of [START]: prints the claims that start so, as "3." for a packer's or "3.0/" for a slot's.
gw_claims_of() {
  local links=("$gw_packers"/running/[0-9]*) first claim
  # All at once could be more than a command line holds.
  for ((first = 0; first < ${#links[@]}; first += 2000)); do
    for claim in $(readlink "${links[@]:first:2000}"); do
      if [[ $claim == "${1:-}"* ]]; then echo "$claim"; fi
    done
  done
}

# shellcheck disable=SC2046 # A claim is one word.
gw_hand_on_claims_of() { gw_hand_on $(gw_claims_of "$1"); }

gw_any_handed_on() {
  local handed=("$gw_packers"/handed/[0-9]*)
  [[ -L ${handed[0]} ]]
}

gw_any_task_left() {
  local hint
  { read -r hint <"$gw_packers/next"; } 2>/dev/null
  gw_any_handed_on || ((${#gw_claimed[@]} + ${#gw_deferred[@]} || (gw_cursor < gw_task_count && 10#${hint:-0} < gw_task_count)))
}

# Another slot may be about to hand on the rest of its batch, which it would have to run alone if this one left.
# Succeeds once a task has been handed on.
gw_await_spare_claims() {
  local since=$SECONDS handed is_batch
  while ((SECONDS - since < 4)) && [[ -z $gw_got_term ]]; do
    is_batch=$(gw_claims_of | cut -d/ -f1 | sort | uniq --repeated)
    handed=("$gw_packers"/handed/[0-9]*)
    if [[ -L ${handed[0]} && ! -L $gw_packers/running/${handed[0]##*/} ]]; then return 0; fi
    [[ -n $is_batch ]] || break
    gw_sleep_briefly
  done
  return 1
}

# Hands on the tasks of a packer that has ended for good, as where the site does not requeue. Fails if there is none.
gw_take_over() {
  local claim packer others=() alive
  for claim in $(gw_claims_of); do [[ $claim == "$gw_packer".* ]] || others[${claim%%.*}]=1; done
  ((${#others[@]})) || return 1
  alive=" $(gw_ask squeue --array --jobs="$SLURM_ARRAY_JOB_ID" --format=%K | tr '\n' ' ')"
  [[ $alive == *" $gw_packer "* ]] || return 1
  for packer in "${!others[@]}"; do
    if [[ $alive == *" $packer "* ]] || ! ln -sT "$gw_packer" "$gw_packers/heir.$packer" 2>/dev/null; then continue; fi
    gw_hand_on_claims_of "$packer."
    return 0
  done
  return 1
}

# Repeats a command for as long as the disk is full. Only its first error goes into Slurm's log.
gw_until_written() { "$@" || until gw_wait_for_disk && "$@"; do :; done 2>/dev/null; }

gw_wait_for_disk() {
  if [[ -n $gw_got_term ]]; then gw_may_continue || gw_leave; fi
  [[ -z $gw_stopping ]] || gw_stop
  sleep 2
}
