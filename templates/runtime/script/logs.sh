# The files of an sbatch script. gw_streams has the patterns of its --output, --error and --input.

declare gw_open_mode
declare -a gw_streams

# gw_stream_file POSITION: fills in a pattern of gw_streams, as Slurm does.
gw_stream_file() {
  local rest=${gw_streams[$1]} path='' value
  if [[ $rest == *\\* ]]; then path=${rest//\\/} rest=''; fi
  while [[ $rest =~ ^([^%]*)%([0-9]*)(.)(.*)$ ]]; do
    set -- "${BASH_REMATCH[@]}"
    case $4 in
      A) value=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID} ;;
      a) value=${gw_task_index:-4294967294} ;;
      b) value=$((${gw_task_index:-4294967294} % 10)) ;;
      j | J) value=$SLURM_JOB_ID ;;
      n | t) value=0 ;;
      r) value=${SLURM_RESTART_COUNT:-0} ;;
      N) value=${HOSTNAME%%.*} ;;
      s) value='batch' ;;
      u) value=${SLURM_JOB_USER:-$(id -un)} ;;
      x) value=$gw_job_name ;;
      %) value=% ;;
      *) value=%$3$4 ;;
    esac
    if [[ -n $3 && $4 == [AabjJntr] ]]; then printf -v value '%0*d' $((10#$3 > 10 ? 10 : 10#$3)) "$value"; fi
    path+=$2$value rest=$5
  done
  path+=$rest
  [[ $path == /* ]] || path=${gw_workdir:-$gw_submit_dir}/$path
  printf %s "$path"
}

# In place of gw_open_logs. What it prints goes to its own files, and to the job's logs.
gw_open_script_logs() {
  local out err path log=${gw_logs:+$gw_logs/$gw_attempt.0}
  out=$(gw_stream_file 0) err=$(gw_stream_file 1) gw_input=$(gw_stream_file 2)
  [[ -r $gw_input ]] || gw_cannot_launch "Its --input $gw_input cannot be read."
  for path in "$out" "$err"; do
    { mkdir -p "${path%/*}/" && : >>"$path"; } 2>/dev/null || gw_cannot_launch "$path cannot be written. Change --output or --error."
    if [[ $gw_open_mode != a ]]; then : >"$path"; fi
  done
  gw_open_stream gw_out_pipe "${gw_streams[0]}" "$out" "${log:+$log.out}"
  if [[ $err == "$out" ]]; then
    exec {gw_err_pipe}>&"$gw_out_pipe"
    gw_err_file=${log:+$log.out}
  else
    gw_open_stream gw_err_pipe "${gw_streams[1]}" "$err" "${log:+$log.err}"
    gw_err_file=${log:+$log.err}
  fi
  gw_err_file=${gw_err_file:-$err}
  if [[ -n $log ]]; then gw_start_timing "$log"; fi
}

# gw_open_stream VARIABLE PATTERN FILE LOG: sets the variable to a descriptor for the script. LOG may be empty.
gw_open_stream() {
  local descriptor
  if gw_reads_own_file "$2" "$3"; then
    if [[ -n $4 ]]; then gw_follow_file "$3" "$4"; fi
    exec {descriptor}>>"$3"
    gw_direct_files+=("$3")
  else
    exec {descriptor}> >(gw_copy gw_write_file_and_log "$3" "$4")
    gw_copiers+=($!)
  fi
  printf -v "$1" %s "$descriptor"
}

gw_write_file_and_log() { { tee --append "$1" || printf %s "$1" >"$gw_scratch/cut-short"; } | gw_write_log "${2:-/dev/null}"; }

# gw_reads_own_file PATTERN FILE: such a script writes straight to it, so that it finds there what it has just printed.
# The log then follows the file, which is right only if no other task writes to it, and ">/dev/stderr" does not empty it.
gw_reads_own_file() {
  local lines commands name=${2##*/}
  mapfile -t lines <"$gw_folder/given/script"
  commands=${lines[*]/#\#*/}
  if [[ ! -f $2 || ! -r $2 || $commands =~ /dev/(stdout|stderr|fd/[12]) ]]; then return 1; fi
  if [[ -n $gw_task_index && ! $1 =~ %[0-9]*[ajJ] ]]; then return 1; fi
  # It has to put together a name with a number in it, or ask scontrol.
  if [[ $1 == *%* && $name == *.* ]]; then name=.${name##*.}; elif [[ $1 == *%* ]]; then name=SLURM_; fi
  [[ $commands == *"$name"* || $commands =~ Std(Out|Err) ]]
}

# gw_follow_file FILE LOG: copies what is added to the file, until gw_stop_following.
gw_follow_file() {
  local file size
  if [[ -z $gw_follow_pid ]]; then
    (gw_ignore_signals && exec tail --pid=$$ --follow /dev/null) &>/dev/null &
    gw_follow_pid=$!
    disown "$gw_follow_pid"
  fi
  size=$(stat --dereference -c %s "$1")
  exec {file}<"$1" # The script may move it.
  gw_read_from "$size" <&"$file" | gw_copy gw_write_log "$2" &
  gw_followers+=($!) gw_copiers+=($!)
  exec {file}<&-
}

gw_read_from() {
  gw_ignore_signals
  exec tail --bytes="+$(($1 + 1))" --follow --sleep-interval=0.1 --pid="$gw_follow_pid" 2>/dev/null
}

# What the script has left running, such as a tee, gets a moment. The logs get as long as they need to catch up.
gw_stop_following() {
  local since=$SECONDS
  while kill -0 -- "-$gw_process_group" && ((SECONDS - since < 3)); do gw_sleep_briefly; done
  kill -KILL "$gw_follow_pid"
  while gw_any_alive "${gw_followers[@]}"; do sleep 0.03; done
} 2>/dev/null

# What the script has written directly still holds its secrets. Fails, and sets gw_message, if one of its files is not whole.
gw_finish_script_files() {
  local file masked=$gw_scratch/masked
  for file in "${gw_direct_files[@]}"; do
    ((${#gw_masked[@]})) && [[ -f $file ]] || continue
    { gw_mask <"$file" >"$masked" && cat "$masked" >"$file"; } || printf %s "$file" >"$gw_scratch/cut-short"
  done
  [[ -e $gw_scratch/cut-short ]] || return 0
  gw_message="$(<"$gw_scratch/cut-short") could not be written in full. Check your disk quota."
  return 1
}
