# In a run that publishes, each job or task notes what it read and made, for "gateway why". Its file "checksums" has entries
#   read SHA256 VALUE     for a file that one of its values names
#   made SHA256 NAME      for a declared output
#   kept STAMPS NAME      for the same, with "SIZE:TIME," for each of its files, by which a later change shows
# each ended by a NUL. gw_traced is the folder from which such a value starts.

declare gw_traced

# gw_checksum PATH: prints that of a file, or for a folder that of sha256sum's lines for all its files.
gw_checksum() (
  local sum
  set -o pipefail
  if [[ -d $1 ]]; then sum=$(LC_ALL=C gw_each_batch_of_files "$1" sha256sum -- | sha256sum); else sum=$(sha256sum <"$1"); fi || return
  printf %s "${sum%% *}"
)

# gw_each_batch_of_files FOLDER COMMAND...: runs it there on all files, in order.
gw_each_batch_of_files() (
  local file files=()
  shopt -s globstar dotglob nullglob
  cd -- "$1" || return
  for file in ./**; do
    [[ ! -f $file ]] || files+=("$file")
    if ((${#files[@]} == 500)); then "${@:2}" "${files[@]}" && files=() || return; fi
  done
  ((${#files[@]} == 0)) || "${@:2}" "${files[@]}"
)

gw_note_inputs() {
  [[ -n $gw_traced ]] || return 0
  local values=() pair path
  [[ -z $gw_task_index ]] || gw_read_values
  for pair in "${values[@]}"; do
    path=${pair#*=}
    [[ $path == /* ]] || path=$gw_traced/$path
    if gw_find_on_node && [[ -f $path ]]; then printf 'read %s %s\0' "$(gw_checksum "$path")" "${pair#*=}"; fi
  done >"$gw_here/checksums"
} 2>/dev/null

# Changes path from the program's to the node's. Fails if it lies in no mount.
gw_find_on_node() {
  local index holder='' source
  [[ -n $gw_contained ]] || return 0
  for index in "${!gw_targets[@]}"; do
    [[ $path/ == "${gw_targets[index]}"/* && ${#gw_targets[index]} -gt ${#holder} ]] || continue
    holder=${gw_targets[index]} source=${gw_needs[index]}
  done
  [[ -n $holder ]] && path=$source${path#"$holder"}
}

gw_note_output() {
  gw_output_exists || return 0
  checksums[$name]=$(gw_checksum "$gw_here/$kept")
  printf '%s %s %s\0' made "${checksums[$name]}" "$name" kept "$(gw_stamps "$gw_here/$kept")" "$name" >>"$gw_here/checksums"
  return 0
} 2>/dev/null

gw_stamps() {
  [[ -d $1 ]] || { stat -L --printf %s:%Y, -- "$1" && return; }
  gw_each_batch_of_files "$1" stat -L --printf %s:%Y, --
}
