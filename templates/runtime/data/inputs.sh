# Checks what a job reads, before it starts. gw_required_inputs has two words for each input: PATH, and the least number
# of entries that it must hold.

declare -a gw_inputs gw_required_inputs gw_swept_inputs

gw_prepare_inputs() {
  local path
  gw_check_inputs "${gw_required_inputs[@]}" && gw_check_table || return
  # An output that its job never wrote is an empty folder.
  for path in "${gw_inputs[@]}"; do
    if [[ ! -e $path ]]; then mkdir "${path%/*}" "$path" 2>/dev/null; fi
  done
  gw_list_files_at_start
  gw_list_snapshot
  gw_note_live_source
  gw_gather_values "${gw_swept_inputs[@]}"
}

# gw_refresh PATH...: opening a file or a folder makes NFS look at it again. Fails at the first that cannot be opened.
gw_refresh() {
  local path
  for path; do : <"$path" || return; done
} 2>/dev/null

# gw_check_inputs [PATH ENTRIES]...
gw_check_inputs() {
  local entries witness
  while (($#)); do
    witness=${1%/*}/.${1##*/}
    gw_refresh "${1%/*}"
    if (($2 > 0)); then entries=$(ls -AUq -- "$1/" 2>/dev/null); else entries=''; fi
    if [[ ! -e $1 || (-L $witness && ! -e $witness) ]] || (($(printf '%s' "${entries:+$entries$'\n'}" | wc -l) < $2)); then
      gw_message="Its input $1 is gone, or part of it. Run the job that made it again with \"gateway clone\"."
      return 1
    fi
    shift 2
  done
}

# A sweep has the rows that its table had at submission, which are outdated if a job before it has written others.
# gw_table has the table's path, its digest at submission, and the folders of those jobs.

declare -a gw_table

# It fails, and sets gw_message, if the table has changed while one of those jobs ran. Any other change is for a later run.
gw_check_table() {
  local changed parent record started
  ((${#gw_table[@]})) || return 0
  changed=$(gw_refresh "${gw_table[0]}" && stat -L -c %Z "${gw_table[0]}" 2>/dev/null) || return 0
  [[ $(sha256sum <"${gw_table[0]}") != "${gw_table[1]} "* ]] || return 0
  for parent in "${gw_table[@]:2}"; do
    for record in "$parent"/record "$parent"/tasks/*/record; do
      { read -r _ started _ <"$record"; } 2>/dev/null || continue
      [[ $started =~ ^[0-9]+$ ]] || continue
      if ((started <= changed && changed <= $(stat -c %Y "$record"))); then
        gw_message="${gw_table[0]##*/} changed while ${parent##*/} ran, and this sweep has the rows from before."
        gw_message+=" Submit it again, in a pipeline with --from $gw_job_name."
        printf %s "$gw_message" >"$gw_folder/stale-table"
        return 1
      fi
    done
  done
}
