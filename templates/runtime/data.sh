# Outputs and inputs. Below $here, "written" holds outputs under their paths in the container, and "results" has a link
# to each by its name. Other jobs mount $folder/collected/NAME.
#
# The script sets "outputs" to five words for each: NAME, PATH, required or optional, HOW, and the place to copy from.

declare -a outputs output_folders inner_mounts inputs

# each_output FUNCTION: calls it with name, path, need, how, origin and kept set.
each_output() {
  local index name path need how origin kept
  for ((index = 0; index < ${#outputs[@]}; index += 5)); do
    name=${outputs[index]} path=${outputs[index + 1]} need=${outputs[index + 2]}
    how=${outputs[index + 3]} origin=${outputs[index + 4]}
    if [[ $how == own ]]; then kept=$origin; else kept=written$path; fi
    "$1" || return
  done
}

prepare_data() {
  local path
  # An output that its job never wrote is an empty folder.
  for path in "${inputs[@]}"; do
    if [[ ! -e $path ]]; then mkdir "${path%/*}" "$path" 2>/dev/null; fi
  done
  ((${#outputs[@]})) || return 0
  mkdir -p "$here/results" || return
  [[ -e $here/results/.since ]] || : >"$here/results/.since"
  for path in "${output_folders[@]}"; do mkdir -p "$here/written$path" || return; done
  make_mount_points "${inner_mounts[@]}" && each_output name_output
}

# make_mount_points [SOURCE TARGET]...
make_mount_points() {
  while (($#)); do
    mkdir -p "$here/written${2%/*}" || return
    if [[ -f $1 ]]; then : >"$here/written$2"; else mkdir -p "$here/written$2"; fi
    shift 2
  done
}

name_output() { ln -sfT "../$kept" "$here/results/$name"; }

mount_output_folders() {
  local path
  for path in "${output_folders[@]}"; do own_mount "$here/written$path" "$path"; done
}

# Runs on every node, before its scratch space goes.
copy_from_scratch() {
  if [[ $how == scratch && -e $scratch/$origin ]]; then copy_output "$scratch/$origin"; fi
  return 0
}

copy_from_mount() {
  [[ $how == mount && -e $origin ]] || return 0
  local changed
  changed=$(du --summarize --dereference-args --time=ctime --time-style=+%s -- "$origin" | cut -f 2 | head -n 1)
  # What an earlier job left there is no output of this one.
  if ((changed >= $(stat -c %Y "$here/results/.since"))); then copy_output "$origin"; fi
  return 0
}

copy_output() {
  mkdir -p "$here/${kept%/*}" && cp -RHT --preserve=mode,timestamps --remove-destination -- "$1" "$here/$kept" && return
  # Half a copy must not pass for the output.
  if [[ -e $1 ]]; then rm -rf "${here:?}/$kept"; fi
}

# A link such as /output/latest.pt -> /output/7.pt leads nowhere outside the container, unless it is made relative.
mend_links() (
  shopt -s globstar dotglob nullglob
  for link in "$here/$kept" "$here/$kept"/**; do
    [[ -L $link ]] && target=$(readlink "$link") && [[ $target == /* ]] || continue
    if [[ $target == /gateway/output/* ]]; then target=outputs/${target#/gateway/output/}; else target=written$target; fi
    if [[ -e $here/$target ]]; then ln -sfT "$(realpath -sm --relative-to="${link%/*}" "$here/$target")" "$link"; fi
  done
  return 0
)

# A folder that was made for the job counts once something is in it.
output_exists() { [[ -e $here/$kept ]] && [[ $how != folder || -n $(ls -A "$here/$kept") ]]; }

note_if_missing() { [[ $need == optional ]] || output_exists || missing+="${missing:+, }$name ($path)"; }

collect_output() {
  local target=$folder/collected/$name
  output_exists || return 0
  if [[ -z ${task_index:-} ]]; then
    mkdir -p "$folder/collected"
    rmdir "$target" 2>/dev/null
    ln -sfT "../$kept" "$target"
    return
  fi
  # Links of the symbolic kind would lead nowhere in another job's container.
  target+=/$task_index
  rm -rf "$target"
  mkdir -p "$target" || return
  [[ -d $here/$kept ]] || target+=/${kept##*/}
  cp -RHlT "$here/$kept" "$target" 2>/dev/null || cp -RHT --remove-destination "$here/$kept" "$target"
}

# Fails an attempt that has otherwise succeeded, if a required output is missing.
keep_outputs() {
  local missing=''
  each_output copy_from_mount
  each_output mend_links
  each_output note_if_missing
  each_output collect_output || missing=${missing:-"they could not be collected; check your disk quota"}
  if [[ -n $missing && -z $reason ]]; then reason=missing_output status='' words="Missing: $missing."; fi
}
