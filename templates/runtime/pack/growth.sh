# retries.memory_factor and timeout_factor for packed tasks. A task's record says what its next attempt needs. It gets more
# time in any slot. For more memory its packer starts fewer and larger slots, and if need be goes back into the queue to grow.

declare gw_task_timeout

# gw_read_need FOLDER FIELD: sets need to the last that the task has recorded, or to 0.
gw_read_need() {
  need=0
  if [[ -e $1/record && $(<"$1/record") =~ .*\ next=retry\ $2=([0-9]+)\  ]]; then need=${BASH_REMATCH[1]}; fi
}

# Before an attempt, in which gw_task_timeout is local.
gw_grow_timeout() {
  local need
  [[ -z ${gw_time_percent:-} ]] || { gw_read_need "$gw_here" seconds && gw_task_timeout=$((need ? need : gw_task_timeout)); }
}

# After an attempt that is to be retried. Sets growth to a field for the record, and words to the same for its message.
gw_plan_task_growth() {
  local wanted
  if [[ $gw_reason == out_of_memory && -n ${gw_memory_percent:-} ]]; then
    gw_plan_memory
    words=' The queue allows no more memory.'
    if ((wanted > gw_memory_mb)); then growth=megabytes=$wanted words=" It gets ${wanted}M of memory."; fi
  elif [[ $gw_reason == timeout && -n ${gw_time_percent:-} ]]; then
    wanted=$((gw_task_timeout * gw_time_percent / 100))
    if ((GATEWAY_TIME_LIMIT > 0)); then wanted=$(gw_minimum "$wanted" $((GATEWAY_TIME_LIMIT - gw_requeue_margin))); fi
    words=' Its packer has no more time.'
    if ((wanted > gw_task_timeout)); then growth=seconds=$wanted words=" It gets $wanted seconds."; fi
  fi
}

# gw_needs_larger_slot INDEX: sets need. A packer that has asked for so much gives the task what it has got.
gw_needs_larger_slot() {
  [[ -n ${gw_memory_percent:-} ]] && gw_read_need "$gw_folder/tasks/$1" megabytes &&
    ((need > gw_memory_mb && need > ${GATEWAY_MEMORY_ASKED:-0}))
}

# gw_another_grows_to MEGABYTES: only one packer goes back into the queue for each size.
gw_another_grows_to() { [[ -L $gw_packers/growing.$1 && $(readlink "$gw_packers/growing.$1") != "$gw_packer" ]]; }

# In the batch script, when its slots have left for that. It exits, or divides the allocation anew.
gw_grow_packer() {
  local path need wanted=0 changes=() outcome has=${GATEWAY_MEMORY_BY_NODE:-$gw_memory_mb}
  for path in "$gw_packers"/handed/[0-9]*; do
    gw_read_need "$gw_folder/tasks/${path##*/}" megabytes
    if ((need > wanted)) && ! gw_another_grows_to "$need"; then wanted=$need; fi
  done
  ((wanted > 0)) || return 0
  if ((has > 1 && wanted > has)) && ln -sT "$gw_packer" "$gw_packers/growing.$wanted" 2>/dev/null; then
    gw_ask_for_memory
    gw_requeue continue requeued "A task needs a larger slot." "${changes[@]}" "$(gw_no_delay)"
    gw_trap_term
  fi
  if gw_another_grows_to "$wanted"; then return; fi
  export GATEWAY_MEMORY_ASKED=$wanted
  gw_task_memory_mb=$wanted
  gw_divide_allocation
}
