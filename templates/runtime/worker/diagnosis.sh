# Finds out why a program failed, where its exit code does not say.

# Apptainer's failure to start is not the program's own failure, though either may print "FATAL:" and exit with 255.

# gw_add_start_mark COMMAND...: has the container leave a mark, once it is up and has found the program.
gw_add_start_mark() {
  local name=$1 mark=/.singularity.d/gateway-started
  if [[ $verb == run ]]; then name=${gw_image_entrypoint[0]:-${1:-${gw_image_cmd[0]:-}}}; fi
  : >"$gw_own_files.started"
  gw_own_mount "$gw_own_files.started" $mark
  gw_quote name "$name"
  {
    echo "(name=$name"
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

# Succeeds, and sets gw_message, if the program that has just ended never ran.
gw_container_failed_to_start() {
  [[ $gw_status == 255 && $(tail -n 3 "$gw_err_file" | tr -d '\0') =~ FATAL:\ {3}([^$'\n']*) ]] || return
  local errors=${BASH_REMATCH[1]} mark
  mark=$(gw_start_mark)
  if [[ -s $mark ]]; then gw_kernel_refused "$(<"$mark")" "$errors" || return; fi
  gw_message="Apptainer said: $errors"
}

# gw_kernel_refused PROGRAM MESSAGE: a program that was found may lack its interpreter, or be for another architecture.
# Apptainer then names that very program, or else the image's shell, which is easily tried.
gw_kernel_refused() {
  if [[ $1 != sh && $2 == exec\ *"/$1 failed: "* ]]; then return 0; fi
  [[ $2 =~ ^(exec\ .*/sh\ failed|image\ targets|failed\ to\ open\ /bin/sh) ]] &&
    ! gw_plain_container "$gw_folder/image" /bin/sh -c : 2>/dev/null
}

# Some failures come from how a container differs here from one under Docker, and have a known fix.

# gw_find_hint COMMAND...: prints a sentence for the job's message, or nothing.
gw_find_hint() {
  local errors
  errors=$(tail -c 4000 "$gw_err_file" | tr -d '\0')
  if [[ $errors =~ srun:\ error:\ Unable\ to\ create|srun:\ (command\ )?not\ found ]]; then
    echo 'The command already runs under srun, on each worker. Use a "launcher", or submit an sbatch script.'
  elif gw_ranks_could_not_meet "$errors"; then
    gw_hint_for_mpi
  elif [[ -z $gw_contained ]]; then
    return
  elif [[ -z $gw_writable && $errors == *[Rr]ead-only\ file\ system* ]]; then
    echo 'It tried to write where it cannot. If that is in the image, add "writable: true".'
  elif [[ -z $gw_as_root && $errors =~ are\ you\ root|superuser\ privilege|must\ be\ (run\ as\ )?root ]]; then
    echo 'It wants to be root. Add "user: root" and "writable: true", or install packages with "build".'
  elif ((${#gw_image_entrypoint[@]})) && [[ $1 != "$gw_entrypoint" && $gw_role != prepare ]] &&
    [[ $gw_status == 127 || $errors =~ executable\ file\ not\ found|No\ module\ named ]]; then
    echo "\"command\" replaces the image's entrypoint (${gw_image_entrypoint[0]:0:80}), which may set it up." \
      'To run through the entrypoint, write "args: [...]" instead.'
  elif [[ $1 == "$gw_entrypoint" && -z $gw_workdir && $errors == *'No such file'* ]] && gw_names_a_base_file "${@:2}"; then
    echo "With \"args\" it starts in the image's WORKDIR. To start in the base folder, add \"workdir: .\"."
  elif [[ $errors =~ [Nn]o\ such\ file|not\ found|No\ module\ named|does\ not\ exist|nonexistent ]]; then
    gw_hint_for_hidden_files "$errors"
  fi
} 2>/dev/null

gw_names_a_base_file() {
  local word
  for word; do
    if [[ -n ${gw_base:-} && -n $word && $word != /* && -e $gw_base/${word#--*=} ]]; then return 0; fi
  done
  return 1
}

gw_hint_for_hidden_files() {
  local path suspects=() own_home=''
  for path in "${gw_targets[@]}" /tmp; do
    if [[ $1 == *"$path"* || $path == "$gw_workdir" || $path == "$gw_image_workdir" ]]; then suspects+=("$path"); fi
  done
  if [[ -z $gw_writable && " ${gw_variables[*]}" != *' HOME='* ]]; then
    own_home=$(gw_image_home)
    if [[ $1 == */gateway/home* ]]; then suspects+=("$own_home"); else suspects+=("$own_home/.local"); fi
  fi
  ((${#suspects[@]})) && path=$(gw_nonempty_in_image "${suspects[@]}") || return 0
  path=${path%%$'\n'*}
  if [[ -z $path || $path == /tmp && -n $gw_writable ]]; then
    return
  elif [[ $path == /tmp ]]; then
    echo "The job's own /tmp hides what the image keeps there. Add \"writable: true\" to keep it."
  elif [[ $path == "$own_home" || $path == "$own_home/.local" ]]; then
    echo "The image keeps files in $own_home, but HOME is an empty folder. Add \"writable: true\", or set HOME to $own_home."
  else
    echo "The mount at $path hides the image's own files there. If it needs them, choose another target."
  fi
}
