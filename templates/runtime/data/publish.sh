# Puts outputs at paths of the user's, each whole or not at all. The gateway runs this too, for the tasks that it reuses.
#
# gw_destinations has two words for each output: NAME, and a path in which ${{VARIABLE}} stands for a task's value.
# gw_ledger is a folder that outlives jobs, as `store/ledger.py` describes it.

declare gw_ledger
declare -a gw_destinations

# After an attempt. Fails one that has otherwise succeeded, if its outputs cannot be published.
gw_publish() {
  [[ -n $gw_traced && -z $gw_reason ]] || return 0
  local -A checksums=()
  local said order
  gw_each_output gw_note_output
  ((${#gw_destinations[@]})) || return 0
  read -r order <"$gw_folder/order"
  if said=$(gw_publish_outputs 2>&1); then
    [[ -z $said ]] || gw_add_to_message "$said"
  else
    gw_set_outcome missing_output '' "It could not be published: ${said##*$'\n'}"
  fi
}

gw_publish_outputs() {
  local values=() path outputs=()
  [[ -z $gw_task_index ]] || gw_read_values || return
  set -- "${gw_destinations[@]}"
  while (($#)); do
    if [[ -v checksums[$1] ]]; then
      gw_fill_destination "$2" || return
      outputs+=("$gw_here/results/$1" "$path" "$gw_job_id${gw_task_index:+/$gw_task_index} $1 ${checksums[$1]}")
    fi
    shift 2
  done
  : "${order:?its file order is gone}"
  gw_put_in_place "${outputs[@]}"
}

# gw_fill_destination PATH: sets path. Only the values of a late glob have not been checked before.
gw_fill_destination() {
  local rest=$1 pair value name
  path=''
  while [[ $rest == *'${{'*'}}'* ]]; do
    path+=${rest%%'${{'*} rest=${rest#*'${{'} name=${rest%%'}}'*} rest=${rest#*'}}'} value=''
    for pair in "${values[@]}"; do [[ $pair != "$name="* ]] || value=${pair#*=}; done
    path+=$value
  done
  path+=$rest
  [[ $path/ != */../* && $path != *[[:cntrl:]]* ]] || { echo "its values lead out of the folder, to ${path//[[:cntrl:]]/?}." && false; }
}

# gw_put_in_place [SOURCE PATH ABOUT]...: all are made ready beside their paths before any takes its place.
# order says how new the run is, and ABOUT is JOB[/TASK] NAME SHA256.
gw_put_in_place() (
  local path ready=() index
  trap 'for ((index = 0; index < ${#ready[@]}; index += 3)); do gw_remove_tree "${ready[index]}"; done' EXIT
  (umask 077 && mkdir -p "$gw_ledger") || return
  while (($#)); do
    path=${2%/}
    mkdir -p -- "${path%/*}/" && path=$(realpath -- "${path%/*}/")/${path##*/} || return
    ready+=("${path%/*}/.publishing.${HOSTNAME%%.*}.$BASHPID.${#ready[@]}" "$path" "$3")
    gw_check_destination "$path" || return
    cp -RHlT -- "$1" "${ready[-3]}" 2>/dev/null ||
      { gw_remove_tree "${ready[-3]}" && cp -RHT --reflink=auto --preserve=mode,timestamps -- "$1" "${ready[-3]}"; } || return
    gw_fill_outward_links "$1" "${ready[-3]}" || return
    shift 3
  done
  for ((index = 0; index < ${#ready[@]}; index += 3)); do gw_take_place "${ready[@]:index:3}" || return; done
)

# gw_fill_outward_links SOURCE COPY: a relative link that leaves the output would lead somewhere else from the copy.
gw_fill_outward_links() {
  [[ -d $1 ]] || return 0
  (
    local link top
    top=$(realpath -- "$1") && cd -- "$top" || return
    shopt -s globstar dotglob nullglob
    for link in ./**; do
      [[ -L $link && -e $link && $(readlink -- "$link") != /* && $(realpath -- "$link")/ != "$top"/* ]] || continue
      rm -f -- "$2/$link" && cp -RHT --reflink=auto --preserve=mode,timestamps -- "$link" "$2/$link" || return
    done
  )
}

gw_find_ledger_entry() { entry=$(printf %s "$1" | sha256sum) && entry=$gw_ledger/${entry%% *}; }

gw_check_destination() {
  local entry
  [[ -d $1 && ! -L $1 ]] && gw_find_ledger_entry "$1" && [[ ! -e $entry && -n $(ls -A -- "$1") ]] || return 0
  echo "$1 is a folder that the gateway did not publish. Move it away, and retry."
  return 1
}

# gw_take_place READY PATH ABOUT: afterwards, what stood there before is at READY.
gw_take_place() {
  local entry since status aside=''
  gw_find_ledger_entry "$2" || return
  if gw_is_the_users "$2" "${3##* }"; then printf -v aside '%s.edited.%(%s)T.%s' "$2" -1 "$RANDOM"; fi
  since=$SECONDS
  # Whoever has held the lock for so long is dead.
  until mkdir "$entry.lock" 2>/dev/null || [[ ! -d $entry.lock ]] || ((SECONDS - since > 30)); do sleep 0.05; done
  if gw_newer_stands_at "$2"; then
    echo "$2 stays as a newer run has published it."
  else
    gw_set_aside "$2" && printf '%s %s %s\n' "$order" "$3" "$2" >"$entry.new" && mv -f "$entry.new" "$entry" && gw_swap "$1" "$2"
  fi
  status=$?
  rmdir "$entry.lock" 2>/dev/null
  return "$status"
}

# gw_is_the_users PATH NEW_SHA256: it was edited, or never published and differs from what takes its place.
gw_is_the_users() {
  local checksum=$2
  [[ -e $1 && ! -L $1 ]] || return
  read -r _ _ _ checksum _ <"$entry" || [[ -f $1 ]] || return
  [[ $(gw_checksum "$1") != "$checksum" ]]
} 2>/dev/null

gw_set_aside() {
  [[ -n $aside ]] || return 0
  { cp -alT -- "$1" "$aside" 2>/dev/null || cp -aT --remove-destination -- "$1" "$aside"; } &&
    echo "$1 was not what the gateway had published, and is kept as $aside."
}

gw_newer_stands_at() {
  local file theirs
  gw_refresh "$gw_ledger"
  for file in "$entry" "$gw_ledger"/reused.*; do
    read -r theirs _ 2>/dev/null <"$file" && ((theirs > order)) && [[ -e $1 ]] || continue
    if [[ $file == "$entry" || $(<"$file")$'\n' == *$'\n'"$1"$'\n'* ]]; then return 0; fi
  done
  return 1
}

# Only some file systems, and coreutils from 9.5, can exchange two folders. Elsewhere there is a moment with neither.
gw_swap() {
  if [[ $1 -ef $2 && ! -L $2 ]]; then
    return
  elif [[ ! -d $1 && ! -d $2 || ! -e $2 ]]; then
    mv -fT -- "$1" "$2"
    return
  elif ! mv --exchange -T -- "$1" "$2" 2>/dev/null; then
    mv -T -- "$2" "$1.old" || return
    mv -T -- "$1" "$2" || { mv -T -- "$1.old" "$2" && false; } || return
    mv -T -- "$1.old" "$1"
  fi
  sleep 0.2 # For whoever has just opened the old one.
}

# For the gateway: reads SOURCE, PATH and ABOUT of each, all ended by a NUL. ABOUT lacks the checksum.
gw_publish_again() {
  local order=$1 source path about
  while IFS= read -rd '' source && IFS= read -rd '' path && IFS= read -rd '' about; do
    gw_put_in_place "$source" "$path" "$about $(gw_checksum "$source")" </dev/null || return
  done
}
