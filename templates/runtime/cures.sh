# Failures that come from how a container differs here from one under Docker, and what to do about each.

# gw_find_cure COMMAND...: prints a sentence for the job's message, or nothing.
gw_find_cure() {
  local said
  said=$(tail -c 4000 "$gw_err_file" | tr -d '\0')
  if [[ $said =~ srun:\ error:\ Unable\ to\ create|srun:\ (command\ )?not\ found ]]; then
    echo 'The command already runs under srun, on each worker. Use a "launcher", or submit an sbatch script.'
  elif gw_ranks_could_not_meet "$said"; then
    gw_cure_for_mpi
  elif [[ -z $gw_contained ]]; then
    return
  elif [[ -z $gw_writable && $said == *[Rr]ead-only\ file\ system* ]]; then
    echo 'It tried to write where it cannot. If that is in the image, add "writable: true".'
  elif [[ -z $gw_as_root && $said =~ are\ you\ root|superuser\ privilege|must\ be\ (run\ as\ )?root ]]; then
    echo 'It wants to be root. Add "user: root" and "writable: true", or install packages with "build".'
  elif ((${#gw_image_entrypoint[@]})) && [[ $1 != "$gw_entrypoint" && $gw_role != prepare ]] &&
    [[ $gw_status == 127 || $said =~ executable\ file\ not\ found|No\ module\ named ]]; then
    echo "\"command\" replaces the image's entrypoint (${gw_image_entrypoint[0]:0:80}), which may set it up." \
      'To run through the entrypoint, write "args: [...]" instead.'
  elif [[ $1 == "$gw_entrypoint" && -z $gw_workdir && $said == *'No such file'* ]] && gw_names_a_base_file "${@:2}"; then
    echo "With \"args\" it starts in the image's WORKDIR. To start in the base folder, add \"workdir: .\"."
  elif [[ $said =~ [Nn]o\ such\ file|not\ found|No\ module\ named|does\ not\ exist|nonexistent ]]; then
    gw_cure_for_hidden_files "$said"
  fi
} 2>/dev/null

gw_names_a_base_file() {
  local word
  for word; do
    if [[ -n ${gw_base:-} && -n $word && $word != /* && -e $gw_base/${word#--*=} ]]; then return 0; fi
  done
  return 1
}

gw_cure_for_hidden_files() {
  local path suspects=() own_home=''
  for path in "${gw_targets[@]}" /tmp; do
    if [[ $1 == *"$path"* || $path == "$gw_workdir" || $path == "$gw_image_workdir" ]]; then suspects+=("$path"); fi
  done
  if [[ -z $gw_writable && " ${gw_variables[*]}" != *' HOME='* ]]; then
    own_home=$(gw_image_home)
    if [[ $1 == */gateway/home* ]]; then suspects+=("$own_home"); else suspects+=("$own_home/.local"); fi
  fi
  ((${#suspects[@]})) && path=$(gw_occupied "${suspects[@]}") || return 0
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
