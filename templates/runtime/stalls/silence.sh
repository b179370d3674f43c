# A sign of life is output, a metric, or a changed file in the checkpoint or output folders. CPU and GPU use are none, since
# a deadlocked rank spins. gw_stall_timeout has the seconds of silence that end an attempt, and the same in words.

declare -a gw_stall_timeout
gw_least_unusual_silence=20
gw_patience_with_a_stall=300

# A watcher. It records "silent" once a silence is three times as long as any before, and "heard" when that one ends.
# It adds up its own pauses, so the time for which Slurm suspends the job does not count.
gw_watch_silence() {
  local pause silence=0 longest_silence='' is_told='' streams_state='' folders_state=''
  local look_took=0 began=$SECONDS limit=${gw_stall_timeout[0]:-0}
  [[ -z ${gw_is_held:-} ]] || return 0 # A container that is held for a person is meant to be silent.
  gw_ignore_signals
  while gw_choose_pause && gw_idle "$pause" && gw_any_alive "$1"; do
    [[ -n $streams_state$folders_state ]] || gw_recall_silences
    ((silence += pause, look_took = SECONDS))
    if gw_shows_life; then
      if [[ -n $is_told ]]; then gw_record heard "after=$silence"; fi
      if [[ -z $longest_silence ]]; then longest_silence=$pause; elif ((silence > longest_silence)); then longest_silence=$silence; fi
      silence=0 is_told=''
    elif ((limit > 0 && silence >= limit)); then
      gw_stop_stalled "$1"
      return
    elif [[ -n $longest_silence && -z $is_told ]] && ((silence >= gw_least_unusual_silence && silence > 3 * longest_silence)); then
      gw_record silent "for=$silence" && is_told=1
    fi
    ((look_took = SECONDS - look_took))
  done
} >/dev/null

# Looks are further apart as the job gets older, and where they are slow.
gw_choose_pause() {
  ((pause = (SECONDS - began) / 20, pause = pause < 5 ? 5 : pause > 60 ? 60 : pause))
  ((look_took < 2)) || pause=$((pause + 20 * look_took))
  ((limit == 0 || pause <= limit / 10)) || pause=$((limit < 10 ? 1 : limit / 10))
}

# What an earlier attempt or step has got over is usual for this one too.
gw_recall_silences() {
  local kind rest
  while read -r _ _ _ kind rest; do
    if [[ $kind == heard && $rest =~ ^after=([0-9]+)$ ]] && ((BASH_REMATCH[1] > ${longest_silence:-0})); then longest_silence=${BASH_REMATCH[1]}; fi
  done <"$gw_here/record"
  if gw_has_recorded silent; then is_told=1; fi
}

# It compares states and not times, since the clocks of nodes and file servers differ. The folders may hold many files, so
# they are read only when the streams are still.
gw_shows_life() {
  local file files=("$gw_here"/metrics.*) written=() before=$streams_state
  if [[ -n $gw_logs ]]; then
    files+=("$gw_logs/$gw_attempt".*.{out,err})
  elif [[ -n $gw_script ]]; then
    files+=("$(gw_stream_file 0)" "$(gw_stream_file 1)")
  fi
  for file in "${files[@]}"; do
    if gw_refresh "$file" && [[ -s $file ]]; then written+=("$file"); fi
  done
  if gw_refresh "$gw_here/printed"; then written+=("$gw_here/printed"); fi
  if ((${#written[@]})); then streams_state=$(gw_state_of "${written[@]}"); fi
  [[ $streams_state == "$before" ]] || return 0
  before=$folders_state written=("$gw_here"/{checkpoint,outputs,written})
  gw_each_output gw_add_outside_output
  folders_state=seen$(gw_state_of "${written[@]}")
  # The first look has nothing to compare with, so silence counts from there.
  [[ -n $before ]] || silence=0
  [[ -n $before && $folders_state != "$before" ]]
}

# A declared output in a mount, or in this node's scratch space.
gw_add_outside_output() {
  case $how in
    mount) written+=("$origin") ;;
    scratch) written+=("$gw_scratch/$origin") ;;
  esac
}

# gw_state_of PATH...: prints text that changes whenever a file at or below one of them does.
gw_state_of() { du --summarize --dereference-args --bytes --time=ctime --time-style=+%s.%N -- "$@" 2>/dev/null; }

# gw_stop_stalled PID: a stall is a timeout with another clock. The entry tells the workers to dump their stacks first.
gw_stop_stalled() {
  gw_record stalled "silence=$silence"
  # A process that hangs in a driver cannot be killed, and its worker would wait for it until the time limit.
  gw_insist USR2 "$1" "$gw_patience_with_a_stall" && kill -KILL "$1"
}

# After the workers have ended. Fails if they were not stopped for their silence.
gw_set_outcome_if_stalled() {
  [[ -n ${gw_stall_timeout[0]:-} && $gw_reason != out_of_memory && $(gw_recorded stalled) == silence=* ]] || return
  gw_set_outcome stalled '' "It showed no sign of life for ${gw_stall_timeout[1]}, its stall_timeout. Signs are output, metrics, and changes to its checkpoint or outputs."
}

# Reads what the program prints where no log is kept, and changes the file "printed" about once a second meanwhile.
gw_note_printing() {
  while read -rn 1 -d '' _; do
    : >"$gw_here/printed"
    timeout --foreground --signal=KILL 1 cat
  done &>/dev/null
}
