# Matches a sweep's glob when it starts. gw_late_glob has the folder to look in, what to put before each match, and the
# steps that `spec/globs.py` has compiled. That file follows them in the same way.

declare -a gw_late_glob

gw_check_glob_folder() {
  local folder=${gw_late_glob[0]}
  gw_refresh "${folder%/*/}/"
  [[ -d $folder && -r $folder && -x $folder ]] ||
    gw_cannot_launch "Its glob looks in $folder, which does not exist on $gw_node or cannot be read. Check the pattern."
}

# gw_check_matches FILE UNREADABLE: the second has a line for each folder that the search could not look into.
gw_check_matches() {
  ((${#gw_late_glob[@]})) || return 0
  local folder=${gw_late_glob[0]%/}/ words=''
  if [[ -n $2 ]]; then
    words="Its glob looks in $folder${2%%$'\n'*}, which cannot be read. Make it readable, or leave it out of the pattern."
  elif [[ -n ${gw_needs_a_match:-} && ! -s $1 ]]; then
    words="Nothing in $folder matches its glob. Check the pattern. If no tasks are fine, give it \"when: start\"."
  fi
  [[ -z $words ]] || { rm -f "$1"; gw_cannot_launch "$words"; }
}

# Prints the matches, each ended by a NUL, and on descriptor 3 the folders that cannot be read.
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
  if [[ $step != = && ! (-x ${folder:-.} && ($step == =* || -r ${folder:-.})) ]]; then
    [[ /$folder == */lost+found/ ]] || printf '%s\n' "$folder" >&3
    return 0
  fi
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

# gw_list_matches FILE: sets unreadable.
gw_list_matches() {
  if ((${#gw_late_glob[@]})); then unreadable=$(gw_match_glob 3>&1 >"$1"); else cat "${gw_follows[0]}/matches" >"$1"; fi
}

# gw_count_matches FOLDER
gw_count_matches() (set -o pipefail && tr -cd '\0' <"$1/matches" | wc -c) 2>/dev/null
