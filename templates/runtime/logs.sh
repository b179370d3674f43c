# The program writes to pipes, because "echo >/dev/stderr" would empty a file.

open_logs() {
  local name=$attempt.$worker_index
  if ((process_index > 0)); then name+=.$process_index; fi
  if [[ -n $logs ]]; then
    err_file=$logs/$name.err
    exec {out_pipe}> >(keep "$logs/$name.out")
    copiers=($!)
    exec {err_pipe}> >(keep "$err_file")
  else
    err_file=$scratch/err.$name
    exec {out_pipe}>/dev/null {err_pipe}> >(exec tail -c 2000 >"$err_file")
    copiers=()
  fi
  copiers+=($!)
}

# A full disk ends the log, not the program.
keep() {
  trap '' TERM USR1 USR2
  exec >/dev/null
  if [[ -n ${public_folder:-} ]]; then umask 022; fi
  cat >>"$1" || cat
}

# Something that the program left running may hold a pipe open for ever.
close_logs() {
  local since=$SECONDS
  exec {out_pipe}>&- {err_pipe}>&-
  while any_alive "${copiers[@]}" && ((SECONDS - since < 3)); do sleep 0.01; done
}
