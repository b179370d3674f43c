# The program writes to pipes, because "echo >/dev/stderr" would empty a file.

declare gw_err_file

gw_open_logs() {
  local pipe name=$gw_attempt.$gw_worker_index
  if ((gw_process_index > 0)); then name+=.$gw_process_index; fi
  if [[ -n $gw_logs ]]; then
    gw_err_file=$gw_logs/$name.err
    gw_open_pipe out gw_write_log "$gw_logs/$name.out"
    gw_out_pipe=$pipe
    gw_open_pipe err gw_write_log "$gw_err_file"
    gw_err_pipe=$pipe
    gw_start_timing "$gw_logs/$name"
  else
    gw_err_file=$gw_scratch/err.$name
    gw_open_pipe out gw_note_printing
    gw_out_pipe=$pipe
    gw_open_pipe err gw_write_log_tail "$gw_err_file"
    gw_err_pipe=$pipe
  fi
}

# gw_open_pipe out|err COMMAND...: sets pipe to one that the command reads. A warm task writes to its runner's.
gw_open_pipe() {
  if [[ -n $gw_runner ]]; then
    exec {pipe}<>"$gw_scratch/pipes/$1"
    gw_copy "${@:2}" <"$gw_scratch/pipes/$1" {pipe}>&- &
  else
    exec {pipe}> >(gw_copy "${@:2}")
  fi
  gw_copiers+=($!)
}

gw_read_secrets() {
  local pair value
  for pair in "${gw_secrets[@]}"; do
    IFS= read -r -d '' value <"${pair#*=}"
    gw_add_secret "$value"
  done
}

# A process that writes a log has to outlive the program, whatever signal the job gets.
gw_ignore_signals() { trap '' HUP INT QUIT ALRM XCPU TERM USR1 USR2; }

# gw_copy COMMAND...: gives the command the program's output, without the values of its secrets.
gw_copy() {
  gw_ignore_signals
  exec >/dev/null # srun would wait for whatever holds its pipe.
  if ((${#gw_masked[@]})); then gw_mask | "$@"; else "$@"; fi
}

# gw_start_timing STEM: twice a second, notes in STEM.times how far both logs have got. Each line is
#   OUT_BYTES OUT_WRITTEN_AT ERR_BYTES ERR_WRITTEN_AT
# The program's output does not pass through this, so it is not slowed.
gw_start_timing() {
  gw_write_times "$1" </dev/null &>/dev/null {gw_out_pipe}>&- {gw_err_pipe}>&- &
  gw_timing_pid=$!
  disown "$gw_timing_pid"
}

gw_write_times() {
  local now last='' unchanged=0
  gw_ignore_signals
  if [[ -n ${gw_public_folder:-} ]]; then umask 022; fi
  while gw_idle 0.5 && gw_any_alive "${gw_copiers[@]}"; do
    [[ -s $1.out || -s $1.err ]] || continue
    # A silent program costs no process. Some file systems count whole seconds, hence the further looks.
    ((unchanged < 3)) || [[ $1.out -nt $1.times || $1.err -nt $1.times ]] || continue
    now=$(LC_ALL=C stat --printf '%s %.3Y ' "$1.out" "$1.err")
    if [[ $now == "$last" ]]; then ((++unchanged)); else echo "${now% }" >>"$1.times" && last=$now unchanged=0; fi
  done
}

# While the disk is full the program's output is dropped. Afterwards the log says so, and goes on.
gw_write_log() {
  local piece gap=$'\n[gateway: lines are missing here, because the disk was full]\n'
  if [[ -n ${gw_public_folder:-} ]]; then umask 022; fi
  until cat >>"$1"; do
    : >"$gw_scratch/lost-lines"
    while :; do
      piece=$(dd bs=64K count=1 status=none | base64)
      { printf %s "$gap" && base64 --decode <<<"$piece"; } >>"$1" && break
      [[ -n $piece ]] || return 0
      touch --no-create "$1" # It is still a sign of life.
    done 2>/dev/null
  done
}

gw_write_log_tail() { tee >(gw_note_printing) | tail -c 2000 >"$1"; }

# Something that the program left running may hold a pipe open for ever.
gw_close_logs() {
  local since=$SECONDS pause=0.001
  exec {gw_out_pipe}>&- {gw_err_pipe}>&-
  if [[ -n $gw_follow_pid ]]; then gw_stop_following; fi
  while gw_any_alive "${gw_copiers[@]}" && ((SECONDS - since < 3)); do sleep "$pause" && pause=0.01; done
  if [[ -n $gw_timing_pid ]]; then kill -KILL "$gw_timing_pid" 2>/dev/null; fi
  if [[ -e $gw_scratch/lost-lines ]]; then gw_entry lost_lines "worker=$gw_worker_index"; fi
}
