# Outputs and inputs. Below $gw_here, "written" holds outputs under their paths in the container, and "results" has a link
# to each by its name. Other jobs mount $gw_folder/collected/NAME.
#
# The script sets gw_outputs to five words for each: NAME, PATH, required or optional, HOW, and the place to copy from.
#
# Reads: gw_folder gw_here gw_inner_mounts gw_inputs gw_output_folders gw_outputs gw_reason gw_scratch gw_task_index
# Sets: gw_reason gw_status gw_words

declare -a gw_outputs gw_output_folders gw_inner_mounts gw_inputs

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

gw_prepare_data() {
  local path
  # An output that its job never wrote is an empty folder.
  for path in "${gw_inputs[@]}"; do
    if [[ ! -e $path ]]; then mkdir "${path%/*}" "$path" 2>/dev/null; fi
  done
  ((${#gw_outputs[@]})) || return 0
  mkdir -p "$gw_here/results" || return
  [[ -e $gw_here/results/.since ]] || : >"$gw_here/results/.since"
  for path in "${gw_output_folders[@]}"; do mkdir -p "$gw_here/written$path" || return; done
  gw_make_mount_points "${gw_inner_mounts[@]}" && gw_each_output gw_name_output
}

# gw_make_mount_points [SOURCE TARGET]...
gw_make_mount_points() {
  while (($#)); do
    mkdir -p "$gw_here/written${2%/*}" || return
    if [[ -f $1 ]]; then : >"$gw_here/written$2"; else mkdir -p "$gw_here/written$2"; fi
    shift 2
  done
}

gw_name_output() { ln -sfT "../$kept" "$gw_here/results/$name"; }

gw_mount_output_folders() {
  local path
  for path in "${gw_output_folders[@]}"; do gw_own_mount "$gw_here/written$path" "$path"; done
}

# Runs on every node, before its scratch space goes.
gw_copy_from_scratch() {
  if [[ $how == scratch && -e $gw_scratch/$origin ]]; then gw_copy_output "$gw_scratch/$origin"; fi
  return 0
}

gw_copy_from_mount() {
  [[ $how == mount && -e $origin ]] || return 0
  local changed
  changed=$(du --summarize --dereference-args --time=ctime --time-style=+%s -- "$origin" | cut -f 2 | head -n 1)
  # What an earlier job left there is no output of this one.
  if ((changed >= $(stat -c %Y "$gw_here/results/.since"))); then gw_copy_output "$origin"; fi
  return 0
}

gw_copy_output() {
  mkdir -p "$gw_here/${kept%/*}" && cp -RHT --preserve=mode,timestamps --remove-destination -- "$1" "$gw_here/$kept" && return
  # Half a copy must not pass for the output.
  if [[ -e $1 ]]; then rm -rf "${gw_here:?}/$kept"; fi
}

# A link such as /output/latest.pt -> /output/7.pt leads nowhere outside the container, unless it is made relative.
gw_mend_links() (
  local link target
  shopt -s globstar dotglob nullglob
  for link in "$gw_here/$kept" "$gw_here/$kept"/**; do
    [[ -L $link ]] && target=$(readlink "$link") && [[ $target == /* ]] || continue
    if [[ $target == /gateway/output/* ]]; then target=outputs/${target#/gateway/output/}; else target=written$target; fi
    if [[ -e $gw_here/$target ]]; then ln -sfT "$(realpath -sm --relative-to="${link%/*}" "$gw_here/$target")" "$link"; fi
  done
  return 0
)

# A folder that was made for the job counts once something is in it.
gw_output_exists() { [[ -e $gw_here/$kept ]] && [[ $how != folder || -n $(ls -A "$gw_here/$kept") ]]; }

gw_note_if_missing() { [[ $need == optional ]] || gw_output_exists || missing+="${missing:+, }$name ($path)"; }

gw_collect_output() {
  local target=$gw_folder/collected/$name
  gw_output_exists || return 0
  if [[ -z ${gw_task_index:-} ]]; then
    mkdir -p "$gw_folder/collected"
    rmdir "$target" 2>/dev/null
    ln -sfT "../$kept" "$target"
    return
  fi
  # Links of the symbolic kind would lead nowhere in another job's container.
  target+=/$gw_task_index
  rm -rf "$target"
  mkdir -p "$target" || return
  [[ -d $gw_here/$kept ]] || target+=/${kept##*/}
  cp -RHlT "$gw_here/$kept" "$target" 2>/dev/null || cp -RHT --remove-destination "$gw_here/$kept" "$target"
}

# Fails an attempt that has otherwise succeeded, if a required output is missing.
gw_keep_outputs() {
  local missing=''
  gw_each_output gw_copy_from_mount
  gw_each_output gw_mend_links
  gw_each_output gw_note_if_missing
  gw_each_output gw_collect_output || missing=${missing:-"they could not be collected; check your disk quota"}
  if [[ -n $missing && -z $gw_reason ]]; then gw_reason=missing_output gw_status='' gw_words="Missing: $missing."; fi
}
