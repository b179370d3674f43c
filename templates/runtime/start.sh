# Tells Apptainer's failure to start from a program's own failure. Either may print "FATAL:" and exit with 255.

# gw_note_start COMMAND...: has the container leave a mark, once it is up and has found the program.
gw_note_start() {
  local name=$1 mark=/.singularity.d/gateway-started
  if [[ $verb == run ]]; then name=${gw_image_entrypoint[0]:-${1:-${gw_image_cmd[0]:-}}}; fi
  : >"$gw_own_files.started"
  gw_own_mount "$gw_own_files.started" $mark
  {
    echo "(name=$(gw_quoted "$name")"
    # Apptainer itself carries out a runscript that was made from ENTRYPOINT and CMD. Any other is the program.
    [[ $verb != run ]] || echo 'if [ -f '"$gw_entrypoint"' ]; then
      case $(<'"$gw_entrypoint"') in *SINGULARITY_OCI_RUN*) ;; *) name='"$gw_entrypoint"' ;; esac
    fi'
    echo 'case $name in /*) folders=: ;; */*) folders=.: ;; *) folders=${PATH:-}: ;; esac
    while [ -n "$folders" ]; do
      file=${folders%%:*}/$name folders=${folders#*:}
      if [ -f "$file" ] && [ -x "$file" ]; then printf %s "${name##*/}" >'$mark'; break; fi
    done)'
  } >>"$gw_own_files.sh"
}

# That file, as the worker knows it. It holds the program's name, or nothing.
gw_start_mark() { echo "$gw_scratch/own.$gw_process_group.started"; }

# Succeeds, and sets gw_words, if the program that has just ended never ran.
gw_container_failed_to_start() {
  [[ $gw_status == 255 && $(tail -n 3 "$gw_err_file" | tr -d '\0') =~ FATAL:\ {3}([^$'\n']*) ]] || return
  local said=${BASH_REMATCH[1]} mark
  mark=$(gw_start_mark)
  if [[ -s $mark ]]; then gw_kernel_refused "$(<"$mark")" "$said" || return; fi
  gw_words="Apptainer said: $said"
}

# gw_kernel_refused PROGRAM WORDS: a program that was found may lack its interpreter, or be for another architecture.
# Apptainer then names that very program, or else the image's shell, which is easily tried.
gw_kernel_refused() {
  if [[ $1 != sh && $2 == exec\ *"/$1 failed: "* ]]; then return 0; fi
  [[ $2 =~ ^(exec\ .*/sh\ failed|image\ targets|failed\ to\ open\ /bin/sh) ]] &&
    ! gw_plain_container "$gw_folder/image" /bin/sh -c : 2>/dev/null
}
