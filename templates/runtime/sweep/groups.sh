# With "by", a task's input holds the outputs of its group alone, as hard links in its folder "grouped". They are numbered
# by their place in the group, so that a task sees the same whatever the parent's other tasks are. The numbers have one
# width, so that * lists them in order. gw_grouped_inputs has three words for each: FOLDER, NAME, and required or optional.

declare -a gw_grouped_inputs

# Fails, and sets gw_message, if one cannot be had whole.
gw_gather_groups() {
  local input=0
  set -- "${gw_grouped_inputs[@]}"
  (($#)) || return 0
  gw_remove_groups
  while (($#)); do
    gw_gather_group "$gw_here/grouped/$((input++))" "$1" "$2" "$3" || return
    shift 3
  done
  if ((${#gw_swept_inputs[@]})); then gw_make_places_for_values "${gw_task_inputs[@]}"; fi
}

# gw_gather_group TARGET FOLDER NAME NEED: TARGET.jsonl gets each member's values.
gw_gather_group() {
  local followed position last name label collected line listing=''
  gw_find_followed "$2" "$gw_task_index"
  last=$((${#followed[@]} - 1))
  mkdir -p "$1" || return
  gw_refresh "$2/collected/$3"
  for position in "${!followed[@]}"; do
    printf -v name '%0*d' "${#last}" "$position"
    collected=$2/collected/$3/${followed[position]##*/} label=$name
    if [[ -n $(ls -A "$collected" 2>/dev/null) || (-d $collected && -d ${followed[position]}/results/$3) ]]; then
      cp -RlT "$collected" "$1/$name" 2>/dev/null || cp -RT --remove-destination "$collected" "$1/$name" || return
    elif [[ $4 == required ]]; then
      gw_message="Its input $collected is gone. Run the job that made it again with \"gateway clone\"."
      return 1
    fi
    if ((last > 9)); then label=\"$name\"; fi
    if IFS= read -r line <"${followed[position]}/values.json"; then listing+="{\"task\": $label,${line#*,}"$'\n'; fi
  done
  printf %s "$listing" >"$1.jsonl"
}

# /gateway/values is then the job's own folder, in which Apptainer makes no mount point.
gw_make_places_for_values() {
  local place
  while (($#)); do
    place=$gw_folder/values/${3#/gateway/values/}
    if [[ $3 == /gateway/values/* ]]; then mkdir -p "${place%/*}" && : >>"$place" || return; fi
    shift 3
  done
}

gw_remove_groups() {
  [[ -e $gw_here/grouped ]] || return 0
  gw_remove_tree "$gw_here/grouped"
}
