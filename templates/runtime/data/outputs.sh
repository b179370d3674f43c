# A job's outputs. Below $gw_here, "written" holds them under their paths in the container, and "results" has a link
# to each by its name. Other jobs mount $gw_folder/collected/NAME.
#
# The script sets gw_outputs to five words for each: NAME, PATH, required or optional, HOW, and the place to copy from.

declare -a gw_outputs gw_output_folders gw_inner_mounts

# gw_each_output FUNCTION: calls it with name, path, need, how, origin and kept set.
gw_each_output() {
  local index name path need how origin kept
  for ((index = 0; index < ${#gw_outputs[@]}; index += 5)); do
    name=${gw_outputs[index]} path=${gw_outputs[index + 1]} need=${gw_outputs[index + 2]}
    how=${gw_outputs[index + 3]} origin=${gw_outputs[index + 4]}
    if [[ $how == own ]]; then kept=$origin; else kept=written$path; fi
    "$1" || return
  done
}

gw_prepare_outputs() {
  local path
  ((${#gw_outputs[@]})) || return 0
  [[ -d $gw_here/results ]] || mkdir -p "$gw_here/results" || return
  [[ -e $gw_here/results/.since ]] || : >"$gw_here/results/.since"
  if [[ -L $gw_here/resumed && ! -e $gw_here/results/.began ]]; then
    gw_each_output gw_mark_stale_if_resumed_partial
  elif ((gw_attempt > 1)) && gw_was_killed; then
    gw_each_output gw_mark_stale_if_recent
  fi
  for path in "${gw_output_folders[@]}"; do mkdir -p "$gw_here/written$path" || return; done
  gw_make_mount_points "${gw_inner_mounts[@]}" && gw_each_output gw_name_output || return
  if ((gw_attempt > 1)) || [[ -L $gw_here/resumed ]]; then echo "$gw_attempt" >"$gw_here/results/.began"; fi
}

# Whether the last attempt that came as far as its outputs had no say in when it ended.
gw_was_killed() {
  local gw_attempt=1 ending
  { read -r gw_attempt <"$gw_here/results/.began"; } 2>/dev/null
  ending=$(gw_recorded ended)
  # In a grace period the program's own exit code tells.
  if [[ $ending == *reason=preempted* && -n $(gw_recorded preempted) ]]; then ending=$(gw_recorded failed); fi
  [[ -z $ending ]] ||
    [[ -z $(gw_recorded warned) && $ending =~ reason=(out_of_memory|timeout|stalled|preempted|requeued)|exit=1(29|[3-9][0-9]) ]]
}

gw_changed_in_last_attempt() {
  local began=$gw_here/results/.began
  [[ -e $began ]] || began=$gw_here/results/.since
  (($(gw_last_change) >= $(stat -c %Y "$began")))
}

gw_mark_stale_if_recent() { if gw_changed_in_last_attempt; then gw_mark_stale; fi; }

gw_mark_stale_if_resumed_partial() { if gw_resumed_output_is_partial; then gw_mark_stale; fi; }

# A retry has copies of the outputs of the try that it resumes, whose folder shows whether they were whole.
gw_resumed_output_is_partial() {
  local gw_here=$gw_here/resumed
  gw_is_stale || { gw_was_killed && gw_changed_in_last_attempt; }
} 2>/dev/null

# What a killed attempt wrote may be half of it. It stays for the program to resume from, and counts once it changes.
gw_mark_stale() {
  rm -rf "$gw_folder/collected/$name${gw_task_index:+/$gw_task_index}"
  if [[ $how == mount || $how == scratch ]]; then rm -rf "${gw_here:?}/$kept"; fi
  touch "$gw_here/results/.killed.$name"
  sleep 1 # Times are compared in whole seconds.
}

gw_is_stale() {
  [[ -e $gw_here/results/.killed.$name ]] && (($(gw_last_change) <= $(stat -c %Y "$gw_here/results/.killed.$name")))
}

# Of the output, where the program writes it.
gw_last_change() {
  local place=$gw_here/$kept time
  if [[ $how == mount ]]; then place=$origin; fi
  read -r _ time _ < <(du --summarize --dereference-args --time=ctime --time-style=+%s -- "$place" 2>/dev/null)
  echo "${time:-0}"
}

# gw_make_mount_points [SOURCE TARGET]...
gw_make_mount_points() {
  while (($#)); do
    mkdir -p "$gw_here/written${2%/*}" || return
    if [[ -f $1 ]]; then : >>"$gw_here/written$2"; else mkdir -p "$gw_here/written$2"; fi
    shift 2
  done
}

gw_name_output() { ln -sfT "../$kept" "$gw_here/results/$name"; }

gw_mount_output_folders() {
  local path
  for path in "${gw_output_folders[@]}"; do gw_own_mount "$gw_here/written$path" "$path"; done
}

gw_copy_from_mount() {
  [[ $how == mount && -e $origin ]] || return 0
  # What an earlier job left there is no output of this one.
  if (($(gw_last_change) >= $(stat -c %Y "$gw_here/results/.since"))) && ! gw_is_stale; then gw_copy_output "$origin"; fi
  return 0
}

# gw_copy_output SOURCE: prints an entry for the record if it fails.
gw_copy_output() {
  local error
  error=$(exec 2>&1 && mkdir -p "$gw_here/${kept%/*}" &&
    cp -RHT --preserve=mode,timestamps --remove-destination -- "$1" "$gw_here/$kept") && return
  [[ -e $1 ]] || return 0
  rm -rf "${gw_here:?}/$kept" # Half a copy must not pass for the output.
  gw_entry uncopied "name=$name" -- "${error##*: }"
}

# A folder that was made for the job counts once something is in it.
gw_output_exists() { [[ -e $gw_here/$kept ]] && [[ $how != folder || -n $(ls -A "$gw_here/$kept") ]] && ! gw_is_stale; }

gw_report_if_missing() {
  if gw_output_exists; then return 0; fi
  if [[ $(gw_recorded uncopied) =~ name="$name"\ --\ ([^$'\n']*) ]]; then
    gw_add_to_message "The output $name ($path) could not be copied: ${BASH_REMATCH[1]}."
  elif [[ -e $gw_here/results/.killed.$name && -z $gw_reason ]]; then
    gw_add_to_message "Only an attempt that was killed wrote $name ($path), so it does not count. If it is whole, touch it."
  elif [[ $need == required ]]; then
    missing+="${missing:+, }$name ($path)"
  fi
  if [[ $need == required ]]; then incomplete=1; fi
}

gw_collect_output() {
  local target=$gw_folder/collected/$name
  gw_output_exists || return 0
  if [[ -z $gw_task_index ]]; then
    mkdir -p "$gw_folder/collected"
    rmdir "$target" 2>/dev/null
    ln -sfT "../$kept" "$target" && gw_link_witness "$name"
    return
  fi
  # Links of the symbolic kind would lead nowhere in another job's container.
  target+=/$gw_task_index
  [[ ! -e $target ]] || rm -rf "$target"
  mkdir -p "$target" || return
  [[ -d $gw_here/$kept ]] || target+=/${kept##*/}
  cp -RHlT "$gw_here/$kept" "$target" 2>/dev/null || cp -RHT --remove-destination "$gw_here/$kept" "$target" || return
  # A packed task that has come so far never runs again, so the first one's file will do.
  [[ -n $gw_packed && -e $gw_folder/collected/.$name ]] || gw_link_witness "$name/$gw_task_index"
}

# A purge of old files leaves their folders. The link collected/.NAME leads to one of the files, which shows that.
gw_link_witness() (
  local file
  cd "$gw_folder/collected" || return 0
  shopt -s globstar dotglob nullglob
  for file in "$1"/**; do
    if [[ -f $file ]]; then break; fi
  done
  if [[ -f ${file:-} ]]; then ln -sfT -- "$file" ".$name"; else rm -f -- ".$name"; fi
  return 0
) 2>/dev/null

# Fails an attempt that has otherwise succeeded, if a required output is missing, or its files were lost with scratch.
gw_keep_outputs() {
  local missing='' incomplete=''
  if ((${#gw_outputs[@]})); then gw_each_output gw_copy_from_mount >>"$gw_here/record"; fi
  if ((gw_workers + ${gw_servers:-0} > 1)); then gw_merge_homes; fi
  if gw_has_recorded unkept && [[ $(gw_recorded unkept) =~ --\ ([^$'\n']*) ]]; then
    gw_add_to_message "${BASH_REMATCH[1]}"
    incomplete=1
  fi
  gw_each_output gw_report_if_missing
  if [[ -z $gw_task_index ]]; then
    gw_each_output gw_collect_output
  elif [[ -z $gw_reason$gw_stopping$incomplete ]] && ((${#gw_outputs[@]})); then # Only successes count for a sweep.
    gw_each_output gw_collect_output && gw_write_values
  fi || missing=${missing:-"they could not be collected; check your disk quota"}
  [[ -n $missing$incomplete && -z $gw_reason ]] || return 0
  gw_reason=missing_output gw_status=''
  if [[ -n $missing ]]; then gw_add_to_message "Missing: $missing."; fi
}

# gw_remove_unused_files [FILE...]: those that the program has left empty.
gw_remove_unused_files() {
  local file empty=() made=()
  for file in "$gw_here"/metrics.* "$gw_here/printed" "$@"; do [[ -s $file || ! -e $file ]] || empty+=("$file"); done
  # A slot removes these for a whole batch, unless other jobs may look for them meanwhile.
  if [[ -z $gw_runner ]] || ((${#gw_outputs[@]})); then made=("$gw_here"/{checkpoint/.command-ended.*,outputs,checkpoint}); fi
  for file in "${made[@]}"; do [[ ! -e $file ]] || empty+=("$file"); done
  ((${#empty[@]} == 0)) || rm -df -- "${empty[@]}" 2>/dev/null
}

# A program may have made its folders read-only. Files stay as they are, since they may have other names.
gw_remove_tree() (
  local folder
  rm -rf -- "$1" 2>/dev/null && return
  shopt -s globstar dotglob
  for folder in "$1"/**/; do [[ -L ${folder%/} ]] || chmod u+rwx -- "$folder"; done
  rm -rf -- "$1"
)

# gw_has_output HOW
gw_has_output() {
  local index
  for ((index = 3; index < ${#gw_outputs[@]}; index += 5)); do [[ ${gw_outputs[index]} != "$1" ]] || return 0; done
  return 1
}
