# A deadlocked job reaches its time limit like any other, and would go on to use all its continuations. So one that has a
# checkpoint, and leaves it unchanged in two whole attempts, gets no more.

declare gw_checkpoint_at_start=''

gw_note_checkpoint() { [[ -z ${gw_warning_signal:-} ]] || gw_checkpoint_at_start=$(gw_checkpoint_state); }

# Prints nothing for an empty folder.
gw_checkpoint_state() {
  local bytes time
  [[ -n $(ls -A "$gw_here/checkpoint") ]] || return 0
  read -r bytes time _ < <(gw_state_of "$gw_here/checkpoint")
  echo "$bytes@$time"
}

gw_has_saved_nothing() { [[ -n $gw_checkpoint_at_start && $(gw_checkpoint_state) == "$gw_checkpoint_at_start" ]]; }

gw_has_stopped_saving() { [[ $(<"$gw_here/record") == *" unsaved state=$gw_checkpoint_at_start"* ]] && gw_has_saved_nothing; }

# At the end of an attempt that has had all its time. Succeeds, and sets the outcome, if it is the second to save nothing.
gw_set_outcome_if_unsaved() {
  if gw_has_stopped_saving; then
    gw_set_outcome stalled '' 'It saved nothing to $GATEWAY_JOB_CHECKPOINT_DIR in two whole attempts, so it gets no more continuations.'
    gw_add_to_message 'If it hangs, stall_timeout stops it sooner. If it needs longer between saves, raise resources.timeout.'
    return 0
  fi
  if gw_has_saved_nothing; then gw_record unsaved "state=$gw_checkpoint_at_start"; fi
  return 1
}
