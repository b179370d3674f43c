# A sweep's task works in a folder of its own. The gateway splits a sweep into arrays, and tells each where it starts.

declare -A gw_value_at

gw_task_variables() {
  [[ -n $gw_task_index ]] || return 0
  local values
  gw_read_values || exit 125
  gw_passed+=("GATEWAY_JOB_TASK_INDEX=$gw_task_index" "${values[@]}")
  if [[ -n $gw_contained && -z $gw_runner ]]; then gw_pass_bytes "${values[@]}"; fi
}

# gw_pass_bytes NAME=VALUE...: Apptainer replaces what is not UTF-8, so such a value is set again inside, from escapes.
gw_pass_bytes() {
  local LC_ALL=C pair quoted
  for pair; do
    [[ $pair =~ ^($gw_utf8)*$ ]] && continue
    printf -v quoted %q "${pair#*=}"
    gw_inside+=("export ${pair%%=*}=$quoted")
  done
}

# Sets values to NAME=VALUE for each variable. gw_axes holds NAME=COUNT for each, and the file "matrix" all their values,
# each ended by a NUL. Those of a late glob are in "matches".
gw_read_values() {
  local axis count stride=1 skip=0 file position
  values=()
  if ((${#gw_array[@]})); then values=("SLURM_ARRAY_TASK_ID=$gw_task_index") && return; fi
  for axis in "${gw_axes[@]}"; do ((stride *= ${axis#*=})); done
  for axis in "${gw_axes[@]}"; do
    count=${axis#*=}
    if [[ -n ${gw_zipped:-} ]]; then stride=1; else ((stride /= count)); fi
    file=matches position=$((gw_task_index / stride % count))
    if [[ ${axis%=*} != "$gw_late_axis" ]]; then file=matrix position=$((skip + position)) skip=$((skip + count)); fi
    [[ -n ${gw_value_at[$file.$position]+set} ]] || gw_read_ahead "$file" "$position" || return
    values+=("${axis%=*}=${gw_value_at[$file.$position]}")
  done
}

# gw_read_ahead FILE POSITION: puts that value into gw_value_at, with those that the rest of a batch may need.
gw_read_ahead() {
  local ahead position=$2 value
  # mapfile reads byte by byte.
  if (($2 < 100)); then
    mapfile -d '' -t -n "$((${gw_batch_size:-0} + 1))" -s "$2" ahead <"$gw_folder/$1"
  else
    mapfile -d '' -t -n "$((${gw_batch_size:-0} + 1))" ahead < <(tail --zero-terminated -n "+$(($2 + 1))" "$gw_folder/$1" 2>/dev/null)
  fi
  if ((${#gw_value_at[@]} > 2000)); then gw_value_at=(); fi
  for value in "${ahead[@]}"; do gw_value_at[$1.$position]=$value position=$((position + 1)); done
  ((${#ahead[@]}))
}

# One line of JSON, for the jobs that read this task's outputs.
gw_write_values() {
  local json
  gw_values_as_json && printf '%s\n' "$json" >"$gw_here/values.json"
}

# Sets json.
gw_values_as_json() {
  local values pair text members=''
  gw_read_values || return
  for pair in "${values[@]}"; do
    gw_escape_for_json "${pair#*=}"
    members+="${members:+, }\"${pair%%=*}\": \"$text\""
  done
  json="{\"task\": $gw_task_index, \"values\": {$members}}"
}

# gw_gather_values [FOLDER TARGET]...: for each input that a sweep made, the lines of its tasks that succeeded.
gw_gather_values() {
  local file line index lines list
  while (($#)); do
    list=$gw_folder/values$2.jsonl lines=()
    if [[ ! -e $list ]]; then
      for file in "$1"/tasks/*/values.json; do
        index=${file%/*}
        if { IFS= read -r line <"$file"; } 2>/dev/null; then
          lines[${index##*/}]="{\"task\": ${index##*/},${line#*,}"$'\n' # A task that is reused has its old index there.
        fi
      done
      mkdir -p "${list%/*}" && printf %s "${lines[@]}" >"$list.$SLURM_JOB_ID" && mv -fT "$list.$SLURM_JOB_ID" "$list" || return
    fi
    shift 2
  done
}
