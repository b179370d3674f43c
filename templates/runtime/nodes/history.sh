# Finds the node on which a sweep's tasks fail, though they succeed elsewhere. The file nodes/NODE/history has a character
# for each attempt that has ended there: "." for a success, and "x" for a failure that could be the node's.
#
# A node is marked "bad" on such evidence, and its tasks try again elsewhere. If one succeeds there, the mark is "proved".
# If one fails there first, the node is "cleared", and from then on it takes twice the streak of failures to mark any.
# So are all nodes, once most have a streak. One that a packer has left without evidence is a "suspect", until that is proved.

gw_least_streak=8

# gw_read_history FILE: sets history, and fails if it is empty.
gw_read_history() {
  history=''
  read -r history <"$1"
  [[ -n $history ]]
} 2>/dev/null

gw_ends_in_streak() { ((${#history} >= $1)) && [[ ${history: -$1} != *.* ]]; }

# gw_add_to_history NODE CHARACTER
gw_add_to_history() {
  printf %s "$2" >>"$gw_folder/nodes/$1/history" || { mkdir -p "$gw_folder/nodes/$1" && printf %s "$2" >>"$gw_folder/nodes/$1/history"; }
} 2>/dev/null

# Both take the nodes of the task's earlier failures from gw_failed_on, as gw_read_task has set it.
gw_note_success() {
  local node
  for node in ${GATEWAY_NODES:-$gw_node}; do gw_add_to_history "$node" .; done
  for node in $gw_failed_on; do
    [[ -e $gw_folder/nodes/$node/bad || -e $gw_folder/nodes/$node/suspect ]] || continue
    gw_mark_node "$node" proved
    gw_mark_bad "$node"
  done
}

# gw_note_failure NODE: succeeds if the node is to blame, so that the task should run elsewhere and spend no retry.
gw_note_failure() {
  local node standing
  gw_add_to_history "$1" x
  for node in $gw_failed_on; do
    if [[ $node != "$1" && ! -e $gw_folder/nodes/$node/proved ]]; then gw_clear_nodes "$gw_folder/nodes/$node"; fi
  done
  gw_judge_node "$1"
  [[ $standing == bad && " $gw_failed_on " != *" $1 "* ]]
}

gw_mark_bad() { if gw_mark_node "$1" bad; then gw_keep_sweep_off_bad_nodes; fi; }

# gw_clear_nodes FOLDER...
gw_clear_nodes() {
  local folder any=''
  for folder; do
    [[ -e $folder/bad || -e $folder/suspect ]] || continue
    rm -f "$folder"/{suspect,proved}
    mv "$folder/bad" "$folder/cleared.$RANDOM" 2>/dev/null && any=1
  done
  if [[ -n $any ]]; then gw_keep_sweep_off_bad_nodes; fi
}

# gw_judge_node NODE: sets standing to one of these.
#   sound    It has no streak of failures.
#   bad      It has, and at least three in four of the latest tasks succeed on the nodes that have none.
#   excused  It has, and tasks fail elsewhere too.
#   alone    It has, and there is too little to compare it with.
gw_judge_node() {
  local file history streak=$gw_least_streak others='' failures failing_nodes=1 working_nodes=0
  standing=bad
  if gw_is_bad_node "$1"; then return; fi
  for file in "$gw_folder"/nodes/*/cleared.*; do [[ ! -e $file ]] || ((streak *= 2)); done
  gw_read_history "$gw_folder/nodes/$1/history"
  gw_ends_in_streak "$streak" || { standing=sound && return; }
  gw_refresh "$gw_folder/nodes"
  for file in "$gw_folder"/nodes/*/history; do
    if [[ $file == "$gw_folder/nodes/$1/history" ]] || ! gw_read_history "$file"; then continue; fi
    if gw_ends_in_streak "$gw_least_streak"; then
      ((++failing_nodes))
    else
      others+=${history:${#history} > 32 ? -32 : 0} working_nodes=$((working_nodes + 1))
    fi
    ((${#others} < 200 && failing_nodes < 10)) || break # A sweep may have a thousand nodes.
  done
  failures=${others//./}
  if ((failing_nodes > working_nodes && failing_nodes >= (working_nodes ? gw_nodes_of_own_fault : 2))); then
    # The cause is common to them, as when a server is down.
    gw_clear_nodes "$gw_folder"/nodes/*
    standing=excused
    ((failing_nodes >= gw_nodes_of_own_fault)) || standing=alone
  elif ((working_nodes == 0)); then
    standing=alone
  elif ((4 * ${#failures} <= ${#others})); then
    gw_mark_bad "$1"
  else
    standing=excused
  fi
}

gw_why_node_is_bad() { printf %s "Tasks fail on $1 and succeed elsewhere, so this spends no retry."; }
