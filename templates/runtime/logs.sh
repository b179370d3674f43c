# The program writes to pipes, because "echo >/dev/stderr" would empty a file.
#
# Reads: gw_attempt gw_copiers gw_err_file gw_err_pipe gw_logs gw_out_pipe gw_process_index gw_public_folder gw_scratch
#   gw_worker_index
# Sets: gw_copiers gw_err_file gw_err_pipe gw_out_pipe

gw_open_logs() {
  local name=$gw_attempt.$gw_worker_index
  if ((gw_process_index > 0)); then name+=.$gw_process_index; fi
  if [[ -n $gw_logs ]]; then
    gw_err_file=$gw_logs/$name.err
    exec {gw_out_pipe}> >(gw_keep "$gw_logs/$name.out")
    gw_copiers=($!)
    exec {gw_err_pipe}> >(gw_keep "$gw_err_file")
  else
    gw_err_file=$gw_scratch/err.$name
    exec {gw_out_pipe}>/dev/null {gw_err_pipe}> >(exec tail -c 2000 >"$gw_err_file")
    gw_copiers=()
  fi
  gw_copiers+=($!)
}

# While the disk is full the program's output is dropped. Afterwards the log says so, and goes on.
gw_keep() {
  local piece gap=$'\n[gateway: lines are missing here, because the disk was full]\n'
  trap '' TERM USR1 USR2
  exec >/dev/null
  if [[ -n ${gw_public_folder:-} ]]; then umask 022; fi
  until cat >>"$1"; do
    : >"$gw_scratch/lost-lines"
    while :; do
      piece=$(dd bs=64K count=1 status=none | base64)
      { printf %s "$gap" && base64 --decode <<<"$piece"; } >>"$1" && break
      [[ -n $piece ]] || return 0
    done 2>/dev/null
  done
}

# Something that the program left running may hold a pipe open for ever.
gw_close_logs() {
  local since=$SECONDS pause=0.001
  exec {gw_out_pipe}>&- {gw_err_pipe}>&-
  while gw_any_alive "${gw_copiers[@]}" && ((SECONDS - since < 3)); do sleep "$pause" && pause=0.01; done
  if [[ -e $gw_scratch/lost-lines ]]; then gw_entry lost_lines "worker=$gw_worker_index"; fi
}
