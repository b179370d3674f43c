# A warm task's attempt. The slot itself sees to one that succeeds within a moment, and starts no process for it.
# Any other is taken on by a worker, which watches it as it does a program of its own.

gw_run_warm_attempt() {
  local answer='' gw_is_spent='' gw_process_group=$gw_runner_group
  if ! gw_set_up_warm_attempt; then
    gw_fail_set_up
    return
  fi
  gw_send_request
  if ! gw_await_briefly; then
    gw_cut_batch
    gw_lend_stage 2>/dev/null
  fi
  if ! gw_ended_plainly; then
    gw_run_task_workers
    read -r answer <"$gw_scratch/pipes/answer"
    [[ $answer =~ ^[0-9]+$ && ${gw_reason:-exit_code} == exit_code ]] || gw_keep_broken_runner || gw_is_spent=1
  fi
  [[ -z $gw_lost_lines ]] && gw_pipes_are_clear || gw_is_spent=1
  gw_clear_after_task
  if [[ -n $gw_is_spent ]]; then gw_stop_runner; fi
  gw_keep_outputs
  gw_remove_unused_files "${gw_logs:-$gw_here}/$gw_attempt".0.{out,err}
}

# A new interpreter's initializer would run out again, for every task.
gw_keep_broken_runner() {
  [[ $answer =~ ^[0-9]+$ && $gw_reason =~ ^(out_of_memory|timeout|stalled)$ && -e $gw_scratch/pipes/broken ]] || return 1
  gw_count_kills gw_kills_so_far
}

gw_set_up_warm_attempt() {
  if [[ -n $gw_contained ]]; then
    local gw_output_folders=() gw_inner_mounts=() # Those are on the stage.
  elif [[ ! -d $gw_here/outputs || ! -d $gw_here/checkpoint ]]; then
    mkdir -p "$gw_here/outputs" "$gw_here/checkpoint" || return
  fi
  gw_make_log_folder && gw_prepare_outputs
}

# Waits a second for the answer, or less if the task keeps printing, since it stands still whenever its pipe is full.
gw_await_briefly() {
  local ticks copies=0
  for ((ticks = 0; ticks < 20 && copies < 3; ticks++)); do
    if gw_read_answer 0.05; then return 0; fi
    [[ -z $gw_got_term ]] || break
    gw_has_printed || continue
    gw_copy_short_logs || break
    ((++copies))
  done
  return 1
}

gw_has_printed() { read -rt 0 <>"$gw_scratch/pipes/out" || read -rt 0 <>"$gw_scratch/pipes/err"; }

gw_ended_plainly() {
  local kills leftovers
  [[ $answer == 0 ]] || return 1
  gw_count_kills kills
  ((kills == gw_kills_so_far)) || return 1
  if ! gw_is_interpreter && gw_find_leftovers; then return 1; fi
  ! gw_has_printed || gw_copy_short_logs
}

# One read takes all that a pipe holds. It fails for a job with secrets, which only a worker hides.
gw_copy_short_logs() {
  local stream log
  ((${#gw_secrets[@]} == 0)) || return 1
  for stream in out err; do
    read -rt 0 <>"$gw_scratch/pipes/$stream" || continue
    log=${gw_logs:+$gw_logs/$gw_attempt.0.$stream}
    dd bs=1M count=1 status=none <>"$gw_scratch/pipes/$stream" >>"${log:-/dev/null}" || gw_lost_lines=1
  done
  return 0
} 2>/dev/null

# Nothing is left in them, and nobody who could write into the next task's logs.
gw_pipes_are_clear() { read -rt 0 -u "$gw_out_reader" && read -rt 0 -u "$gw_err_reader" && ! gw_has_printed; }
