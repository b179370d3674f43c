# What a job notes of the files that "reuse" watches.
#
# Reads: gw_folder
# Sets: nothing

# With "reuse", a result counts only for the files as they were at submission. Without its list, a job is never reused.
gw_check_watched() {
  local list=$gw_folder/watched since changed
  [[ -s $list ]] && since=$(stat -c %.9Y "$list") || return 0
  # The time of the last change, since a copy or a move can bring an old time of modification.
  changed=$(set -o pipefail && du --files0-from="$list" --dereference-args --total --time=ctime --time-style=+%s%N | tail -n 1 | cut -f 2) ||
    changed=''
  if [[ -z $changed ]] || ((changed > ${since//[!0-9]/})); then rm -f "$list"; fi
} 2>/dev/null
