# What a node keeps of a job's scratch space before removing it: the outputs that lie there, what links in outputs lead
# to, and the home. A "path" here is as the program saw it, and a "place" is where that lies on the node.

# It prints entries for the record, and changes the shell's options.
gw_keep_from_scratch() {
  local mounted_home=/gateway/home job_home=/gateway/home
  local -A places=()
  [[ -d $gw_scratch ]] || return 0
  shopt -s globstar dotglob nullglob
  if [[ -e $gw_scratch/homes ]]; then { IFS= read -rd '' mounted_home && IFS= read -rd '' job_home; } <"$gw_scratch/homes"; fi
  if [[ -n $gw_contained ]]; then
    gw_list_places
    gw_keep_links "$gw_here/outputs" /gateway/output
    gw_keep_links "$gw_here/checkpoint" /gateway/checkpoint
  else
    mounted_home=$gw_scratch/home
    gw_keep_links "$gw_here/outputs" "$gw_here/outputs"
    gw_keep_links "$gw_here/checkpoint" "$gw_here/checkpoint"
  fi
  gw_each_output gw_keep_declared
  if ((${#gw_snapshot[@]})) && gw_has_used_scratch; then gw_keep_links "${gw_snapshot[@]}"; fi
  [[ -n ${gw_leaves_home:-} ]] || gw_keep_home
}

gw_has_used_scratch() {
  local entries=("$gw_scratch"/{tmp,home}/* "$gw_shm"/* "$gw_scratch"/layer.* "$gw_here"/{written,outputs}/*)
  ((${#entries[@]}))
}

# Fills places, by path, as gw_exec_program has mounted them.
gw_list_places() {
  local path index sources
  places=([/tmp]=$gw_scratch/tmp [/var/tmp]=$gw_scratch/tmp [/dev/shm]=$gw_shm [$mounted_home]=$gw_scratch/home)
  places+=([/gateway/output]=$gw_here/outputs [/gateway/checkpoint]=$gw_here/checkpoint)
  for path in "${gw_output_folders[@]}"; do places[$path]=$gw_here/written$path; done
  gw_find_task_inputs
  for index in "${!sources[@]}"; do places[${gw_task_inputs[3 * index + 2]}]=${sources[index]}; done
  for index in "${!gw_targets[@]}"; do places[${gw_targets[index]}]=${gw_needs[index]}; done
  for ((index = 0; index < ${#gw_home_mounts[@]}; index += 3)); do
    places[${job_home%/}${gw_home_mounts[index + 1]}]=${gw_home_mounts[index]}
  done
}

# gw_find_place PATH: sets place, which is empty for what is only in the image.
gw_find_place() {
  local start=$1 layer
  place=$1
  [[ -n $gw_contained ]] || return 0
  while [[ -n $start && -z ${places[$start]:-} ]]; do start=${start%/*}; done
  place=${start:+${places[$start]}${1#"$start"}}
  [[ -z $place ]] || return 0
  for layer in "$gw_scratch"/layer.{prepare,worker}.*/upper; do
    if [[ -e $layer$1 || -L $layer$1 ]]; then place=$layer$1; fi
  done
}

# gw_resolve PATH: follows links as the program would have, and sets real to the path and place to where it ends.
gw_resolve() {
  local rest=$1 step target links=0
  real=''
  while [[ -n $rest ]]; do
    step=${rest%%/*}
    rest=${rest:${#step}+1}
    case $step in
      '' | .) continue ;;
      ..) real=${real%/*} && continue ;;
    esac
    gw_find_place "$real/$step"
    if [[ ! -L $place || -n ${places[$real/$step]:-} ]]; then real+=/$step && continue; fi
    ((links++ < 40)) && IFS= read -rd '' target < <(readlink --zero -- "$place") || return
    if [[ $target == /* ]]; then real=''; fi
    rest=$target/$rest
  done
  gw_find_place "$real"
  [[ -e $place ]]
}

gw_is_in_scratch() {
  local folder
  for folder in "$gw_scratch" "$gw_shm"; do
    [[ -n $gw_contained ]] || folder=$(realpath "$folder")
    if [[ $1/ == "$folder"/* ]]; then return 0; fi
  done
  return 1
}

# gw_is_out_of_reach LINK PLACE: only in this container does a path lead to a snapshot, an input or the job's own folders.
gw_is_out_of_reach() {
  [[ -n $gw_contained && $2 == "${gw_folder%/*}"/* ]] || return 1
  ((${#gw_snapshot[@]} == 0)) || [[ $1 != "${gw_snapshot[0]}"/* || $2 != "${gw_snapshot[0]}"/* ]]
}

gw_keep_declared() {
  local real place
  if [[ $how == scratch ]]; then
    if gw_resolve "$path"; then gw_copy_output "$place" && gw_keep_links "$gw_here/$kept" "$real"; fi
  elif [[ $how == mount ]]; then
    gw_keep_links "$origin" "$path"
  elif [[ $how != own ]] && ! gw_is_stale; then
    gw_keep_links "$gw_here/$kept" "$path"
  fi
  return 0
}

# gw_keep_links PLACE PATH [PLACE PATH]...: makes the links at or below the first place work outside the container.
# The other pairs are the copies that it is part of. A link back into one of those must not be copied again.
gw_keep_links() {
  local link real place links=("$1")
  [[ -L $1 ]] || links=("$1"/**)
  for link in "${links[@]}"; do
    if [[ ! -L $link ]] || ! gw_resolve "$2${link#"$1"}"; then continue; fi
    if [[ $link == "$gw_here"/* && $place == "$gw_here"/* && $place != "$gw_here"/grouped/* ]]; then
      gw_point_link "$place"
    elif gw_is_in_scratch "$place" || gw_is_out_of_reach "$link" "$place"; then
      gw_replace_link "$@"
    fi
  done
}

# gw_replace_link PLACE PATH...: puts a copy of place where link is, with the pairs of gw_keep_links.
gw_replace_link() {
  local pairs=("$@") partial=${link%/*}/.partial.$gw_node.$BASHPID error
  [[ -w ${link%/*} ]] || chmod u+w "${link%/*}"
  while (($#)); do
    if [[ $real/ == "$2"/* && ! -L $1 && -e $1${real#"$2"} ]]; then gw_point_link "$1${real#"$2"}" && return; fi
    shift 2
  done
  # A mount's source may itself be a link, as a parent's output is.
  if error=$(cp -RHT --reflink=auto --preserve=mode,timestamps -- "$place" "$partial" 2>&1); then
    # Another node may have replaced it first.
    if rm -- "$link" 2>/dev/null && mv -T -- "$partial" "$link"; then gw_keep_links "$link" "$real" "${pairs[@]}"; fi
  else
    gw_entry unkept -- "A link in its outputs leads to $real, which could not be kept: ${error##*: }."
  fi
  rm -rf -- "$partial"
}

# gw_point_link PLACE: by a relative path, which holds in any container and in a copy.
gw_point_link() {
  if [[ ! $link -ef $1 || $(readlink -- "$link") == /* ]]; then
    ln -sfT -- "$(realpath -sm --relative-to="${link%/*}" -- "$1")" "$link"
  fi
}

# Each node puts it in home/ATTEMPT.WORKER. Hidden names are left out, since they hold caches and passwords.
gw_keep_home() {
  local folder entry error written=() homes=("$gw_scratch/home") path=$mounted_home
  local kept=$gw_here/home/$gw_attempt.${SLURM_NODEID:-0}
  if [[ -n $gw_writable && $job_home != "$mounted_home" && $job_home != / ]]; then
    path=$job_home homes=("$gw_scratch"/layer.{prepare,worker}.*/upper"$job_home")
  fi
  for folder in "${homes[@]}"; do
    for entry in "$folder"/[!.]*; do
      if gw_holds_a_file "$entry" "$path/${entry##*/}"; then written+=("$entry"); fi
    done
  done
  ((${#written[@]})) && [[ ! -e $kept ]] || return 0
  if error=$(exec 2>&1 && mkdir -p "$kept.partial" && for entry in "${written[@]}"; do
    cp -RP --preserve=mode,timestamps --remove-destination -t "$kept.partial" -- "$entry" || exit
  done && mv -T "$kept.partial" "$kept"); then
    gw_keep_links "$kept" "$path"
  else
    rm -rf "$kept.partial"
    gw_entry unkept -- "What it wrote to its home could not be kept: ${error##*: }. Write what need not be kept to /tmp."
  fi
}

# gw_holds_a_file PLACE PATH: a mount point is none.
gw_holds_a_file() {
  local file files=("$1")
  [[ -L $1 ]] || files+=("$1"/**)
  for file in "${files[@]}"; do
    if [[ (-L $file || -f $file) && -z ${places[$2${file#"$1"}]:-} ]]; then return 0; fi
  done
  return 1
}

# In the batch script. Another node's files join the first one's, unless it has some of the same name.
gw_merge_homes() {
  local other first=$gw_here/home/$gw_attempt.0
  for other in "$gw_here/home/$gw_attempt".[1-9]*; do
    [[ -d $other && $other != *.partial ]] || continue
    mkdir -p "$first" && mv --no-clobber -t "$first" -- "$other"/*
    rmdir "$other"
  done
} 2>/dev/null
