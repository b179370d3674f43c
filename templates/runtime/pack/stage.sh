# A running container's mounts cannot be swapped, so warm tasks take turns in the same folders. What a task keeps goes
# into the slot's stage, from where it is moved to the task's folder. Its /tmp and its home are emptied after it.
# On the bare node a task writes straight into its own folder.

declare gw_stage gw_tmp_link
declare -A gw_pristine
gw_stages_made=0
gw_most_input_kb=32768
gw_most_entries_to_move=1000
gw_long_task_seconds=60

# It is beside the tasks' folders, so that a move is only a change of name. No other runner has had this one.
gw_name_stage() {
  gw_stage=$gw_packer_here/stage.$gw_packer_attempt.$$.$((++gw_stages_made))
  [[ -n $gw_contained ]] || gw_stage=$gw_scratch/stage
}

# Sets sources to the task's inputs. What an earlier attempt has left is too precious to move, and large inputs to copy.
gw_can_be_staged() {
  local name size total=0
  [[ -n $gw_contained ]] || return 0
  for name in outputs checkpoint written metrics.0; do [[ ! -e $gw_here/$name ]] || return 1; done
  ((${#gw_task_inputs[@]})) || return 0
  gw_find_task_inputs
  while read -r size _; do ((total += size)); done < <(du -skD --apparent-size -- "${sources[@]}" 2>/dev/null)
  ((total <= gw_most_input_kb))
}

gw_make_stage() {
  local gw_here=$gw_stage position
  mkdir -p "$gw_here"/{outputs,checkpoint} "${gw_output_folders[@]/#/"$gw_here/written"}" "$gw_scratch/inputs" || return
  for position in "${!sources[@]}"; do
    if [[ -f ${sources[position]} ]]; then : >"$gw_scratch/inputs/$position"; else mkdir "$gw_scratch/inputs/$position"; fi || return
  done
  gw_make_mount_points "${gw_inner_mounts[@]}"
}

# The calls of an interpreter share its home, which is kept with the last of them.
gw_remove_stage() {
  local gw_task_index=${gw_last_warm_task%.*} gw_attempt=${gw_last_warm_task#*.}
  local gw_here=$gw_folder/tasks/$gw_task_index
  if [[ -n $gw_task_index ]] && gw_shares_scratch; then (gw_keep_from_scratch) >/dev/null; fi
  gw_last_warm_task=''
  gw_remove_tree "$gw_stage"
}

gw_shares_scratch() { gw_is_interpreter && ((${#gw_outputs[@]} == 0)); }

# A file can be mounted only where the runner has one, and a folder likewise.
gw_inputs_fit() {
  local position
  for position in "${!sources[@]}"; do
    if [[ -f ${sources[position]} ]]; then [[ -f $gw_scratch/inputs/$position ]]; else [[ -d $gw_scratch/inputs/$position ]]; fi || return
  done
}

gw_copy_inputs() {
  local position copy new
  for position in "${!sources[@]}"; do
    copy=$gw_scratch/inputs/$position
    [[ -w $copy ]] || chmod u+w "$copy"
    gw_find_new "$copy"
    gw_remove_new || return
    [[ ! -e ${sources[position]} ]] || cp -RHT --preserve=mode,timestamps -- "${sources[position]}" "$copy" || return
  done
} 2>/dev/null

# Notes what a task finds when it starts, such as Apptainer's mount points.
gw_note_pristine() {
  local new entry folders=("$gw_scratch"/{tmp,home} "$gw_shm")
  gw_pristine=() gw_tmp_link=$gw_scratch/tmp
  if [[ -L $gw_scratch/short ]]; then gw_tmp_link=$(readlink "$gw_scratch/short"); fi
  if [[ -n $gw_contained ]]; then folders+=("$gw_stage"/{outputs,checkpoint} ${gw_output_folders[0]:+"$gw_stage/written"}); fi
  new=("${folders[@]}")
  while ((${#new[@]})); do
    for entry in "${new[@]}"; do gw_pristine[$entry]=1; done
    gw_find_new "${folders[@]}"
  done
}

# gw_find_new FOLDER...: sets new to the topmost entries below them that are not pristine.
gw_find_new() {
  local entry
  new=()
  shopt -s dotglob nullglob
  while (($#)); do
    for entry in "$1"/*; do
      if [[ -z ${gw_pristine[$entry]:-} ]]; then new+=("$entry"); elif [[ -d $entry && ! -L $entry ]]; then set -- "$@" "$entry"; fi
    done
    shift
  done
  shopt -u dotglob nullglob
}

gw_remove_new() { ((${#new[@]} == 0)) || rm -rf --one-file-system -- "${new[@]}" 2>/dev/null; }

# A mount follows its folder through a move. So a task that lasts gets the stage's folders themselves: its files can be
# read while it runs, and are in their place if the node fails.
gw_lend_stage() { [[ -z $gw_contained ]] || gw_move_staged "$gw_stage" "$gw_here"; }

# gw_move_staged FROM TO
gw_move_staged() {
  local entry entries=()
  for entry in "$1"/{outputs,checkpoint,written,metrics.0}; do
    [[ -e $entry ]] || continue
    [[ -w $entry ]] || chmod u+w "$entry" # A folder cannot be moved otherwise.
    entries+=("$entry")
  done
  ((${#entries[@]} == 0)) || mv -t "$2" -- "${entries[@]}"
}

# gw_keep_by COMMAND...: repeats it while the disk is full. Any other error fails the task, whose files are not whole.
gw_keep_by() {
  local error
  until error=$(LC_ALL=C "$@" 2>&1); do
    if [[ $error =~ No\ space|quota ]]; then gw_wait_for_disk && continue; fi
    gw_until_written gw_record_line unkept -- "Its files could not be moved to its folder: ${error##*: }."
    gw_is_spent=1
    return 1
  done
}

# Keeps what the task has left, and makes the runner's folders pristine again. Sets gw_is_spent if that cannot be done.
gw_clear_after_task() {
  local new entry needs_keeping=''
  if [[ -n $gw_contained ]]; then gw_clear_stage; else gw_find_new "$gw_here/outputs" "$gw_here/checkpoint"; fi
  # Plain files are in their place by now. A link may lead into the scratch space.
  for entry in "${new[@]}"; do [[ -f $entry && ! -L $entry ]] || needs_keeping=1; done
  if gw_has_output scratch || gw_has_output mount; then needs_keeping=1; fi
  new=()
  if gw_shares_scratch; then local gw_leaves_home=1; else gw_find_new "$gw_scratch"/{tmp,home} "$gw_shm"; fi
  if [[ -n $needs_keeping$gw_is_spent${new[0]:-} ]]; then (gw_keep_from_scratch) >>"$gw_here/record"; fi
  gw_remove_new && gw_is_pristine || gw_is_spent=1
}

gw_is_pristine() {
  local entry own=$gw_scratch/own.$gw_runner_group
  [[ $gw_tmp_link -ef $gw_scratch/tmp && ! $own.hosts -nt $own.started ]] || return 1
  for entry in "${!gw_pristine[@]}"; do [[ -w $entry && (-f $entry || -r $entry && -x $entry) ]] || return 1; done
}

# Sets new to what it has moved. What is awkward to move stays in the stage's folders, which the task then gets for good.
gw_clear_stage() {
  local entry
  # A long task's files stay where a crash cannot lose them. Beside its time, a new container costs nothing.
  if ((SECONDS - gw_task_began >= gw_long_task_seconds)) && ! gw_is_interpreter; then gw_is_spent=1; fi
  if [[ -z $gw_is_spent && ! -e $gw_stage/outputs ]]; then gw_move_staged "$gw_here" "$gw_stage" 2>/dev/null || gw_is_spent=1; fi
  gw_find_new "$gw_stage"/{outputs,checkpoint,written}
  for entry in "${new[@]}"; do [[ ! -d $entry || -L $entry || -w $entry ]] || gw_is_spent=1; done
  if [[ -n $gw_is_spent ]] || ((${#new[@]} > gw_most_entries_to_move)) || ! gw_is_pristine; then
    gw_is_spent=1
    gw_keep_by gw_lend_stage
    return
  fi
  if ((${#new[@]} + ${#gw_outputs[@]})); then gw_keep_by gw_move_new; fi
  new=("${new[@]/#"$gw_stage"/"$gw_here"}")
  if [[ -s $gw_stage/metrics.0 ]]; then
    gw_keep_by cp "$gw_stage/metrics.0" "$gw_here/metrics.0"
    { : >"$gw_stage/metrics.0"; } 2>/dev/null || gw_is_spent=1
  fi
}

# Moves what is new on the stage to the same places in the task's folder.
gw_move_new() {
  local new entry folder entries folders=("${gw_output_folders[@]/#//written}")
  local -A parents=()
  gw_find_new "$gw_stage"/{outputs,checkpoint,written}
  for entry in "${new[@]#"$gw_stage"}"; do parents[${entry%/*}]=1; done
  if gw_has_output own; then folders+=(/outputs /checkpoint); fi
  folders+=("${!parents[@]}")
  ((${#folders[@]} == 0)) || mkdir -p "${folders[@]/#/"$gw_here"}" || return
  for folder in "${!parents[@]}"; do
    entries=()
    for entry in "${new[@]}"; do [[ ${entry%/*} != "$gw_stage$folder" ]] || entries+=("$entry"); done
    mv -t "$gw_here$folder" -- "${entries[@]}" || return
  done
}
