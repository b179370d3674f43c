# Matches a sweep's glob when it starts. gw_late_glob has the folder to look in, what to put before each match, and the
# steps that `spec/globs.py` has compiled. That file follows them in the same way.
#
# Reads: gw_late_glob gw_node
# Sets: nothing

declare -a gw_late_glob

gw_check_glob_folder() {
  local folder=${gw_late_glob[0]}
  { : <"${folder%/*/}/"; } 2>/dev/null # NFS looks again.
  [[ -d $folder && -r $folder && -x $folder ]] ||
    gw_cannot_launch "Its glob looks in $folder, which does not exist on $gw_node or cannot be read. Check the pattern."
}

# Prints the matches, each ended by a NUL.
gw_match_glob() (
  export LC_ALL=C
  cd "${gw_late_glob[0]}" || return
  shopt -s dotglob nullglob
  gw_walk '' "${gw_late_glob[@]:2}" | sort --zero-terminated --unique
)

# gw_walk FOLDER STEP...: the folder ends with a slash, or is empty.
gw_walk() {
  local folder=$1 step=$2 path name fitting=()
  shift 2
  case $step in
    '**')
      local above=()
      gw_walk_any_depth "$folder" "$@"
      ;;
    =*) if [[ -e $folder${step:1} || -L $folder${step:1} ]]; then fitting=("$folder${step:1}"); fi ;;
    *)
      for path in "$folder"*; do
        name=${path:${#folder}}
        if [[ ($name != .* || $step == '^\.'*) && $name =~ $step ]]; then fitting+=("$path"); fi
      done
      ;;
  esac
  for path in "${fitting[@]}"; do
    if (($# == 0)); then
      printf '%s\0' "${gw_late_glob[1]}$path"
    elif [[ -d $path ]]; then
      gw_walk "$path/" "$@"
    fi
  done
}

# It follows links, except back to a folder that it has come through.
gw_walk_any_depth() {
  local above=("${above[@]}" "${1:-.}") path each
  gw_walk "$@"
  for path in "$1"[!.]*/; do
    for each in "${above[@]}"; do [[ ! $path -ef $each ]] || continue 2; done
    gw_walk_any_depth "$path" "${@:2}"
  done
}
