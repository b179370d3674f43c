# Keeps a job off the nodes that have failed it. The folder "nodes" has a folder for each node of which there is something to
# say. A file in it named "bad" or "unfit.FAULT" keeps all of a sweep off that node.

gw_max_moves=10
gw_nodes_of_own_fault=3

# Sets blamed to the node whose worker failed first. It is empty if that is unknown, or if no node could be at fault.
gw_blame_node() {
  local nodes
  blamed=''
  [[ $gw_reason =~ ^(exit_code|prepare_failed|launch_failed|stalled)$ && -z ${GATEWAY_KEEPS_NODE:-} ]] || return 0
  read -ra nodes <<<"${GATEWAY_NODES:-}"
  if ((gw_workers > 1)); then
    blamed=${gw_failed_worker:+${nodes[gw_failed_worker % gw_workers]}}
  elif ((${SLURM_JOB_NUM_NODES:-1} == 1)); then
    blamed=$gw_node
  fi
}

# gw_mark_node NODE MARK: fails if it has that mark already.
gw_mark_node() { mkdir -p "$gw_folder/nodes/$1" && (set -C && : >"$gw_folder/nodes/$1/$2"); } 2>/dev/null

gw_is_bad_node() {
  local mark
  for mark in "$gw_folder/nodes/$1"/{bad,unfit.*}; do
    # A lack of space soon passes.
    if [[ -e $mark && $mark != *.space ]] && ! gw_is_own_fault "${mark##*/}"; then return 0; fi
  done
  return 1
}

gw_bad_nodes() {
  local folder
  for folder in "$gw_folder"/nodes/*; do
    if gw_is_bad_node "${folder##*/}"; then echo "${folder##*/}"; fi
  done
}

# gw_is_own_fault MARK: three nodes could not start the job for this one reason, and no task has succeeded since.
gw_is_own_fault() {
  local marks=("$gw_folder"/nodes/*/"$1") file history
  [[ $1 == unfit.* ]] && ((${#marks[@]} >= gw_nodes_of_own_fault)) || return 1
  for file in "$gw_folder"/nodes/*/history; do
    if gw_read_history "$file" && [[ $history == *. && $file -nt ${marks[0]} ]]; then return 1; fi
  done
}

# If a worker has found its node unfit, this exits, unless the fault is the job's own or no other node would take it.
gw_leave_unfit_node() {
  local entry node='' fault
  while read -r entry; do
    node=$(gw_field node "$entry") fault=$(gw_field fault "$entry")
    gw_mark_node "$node" "unfit.$fault"
  done < <(gw_recorded unfit)
  [[ -n $node ]] || return 0
  gw_refresh "$gw_folder/nodes"
  gw_keep_sweep_off_bad_nodes
  if gw_is_own_fault "unfit.$fault" || (($(gw_count_unfit_nodes "$fault") >= gw_nodes_of_own_fault)); then
    gw_add_to_message "At least $gw_nodes_of_own_fault nodes had this fault."
  else
    gw_move_off "$node" launch_failed "$gw_message"
  fi
}

# gw_count_unfit_nodes FAULT: those that this very job or task has met, in all its attempts.
gw_count_unfit_nodes() {
  local kind rest
  while read -r _ _ _ kind rest; do
    if [[ $kind == unfit && $rest == *" fault=$1" ]]; then gw_field node "$rest" && echo; fi
  done <"$gw_here/record" | sort --unique | wc -l
}

# gw_move_off NODE REASON MESSAGE: requeues the job for another node, which spends no retry. It exits, unless that cannot be.
gw_move_off() {
  local exclusion message=$gw_message
  # A site may refuse the exclusion, and the job would then come back for ever.
  (($(gw_attempts_followed_by move) < gw_max_moves)) && ! gw_is_cancelled && gw_plan_exclusion "$1" || return 0
  gw_requeue move "$2" "$3" "$exclusion" "$(gw_no_delay)"
  gw_trap_term
  gw_message=$message
}

# gw_plan_exclusion NODE [or_alone]: sets exclusion to a change for gw_requeue, which keeps the job off this node and all
# that have failed it before, or else off this one alone. Fails if too few other nodes fit the job.
gw_plan_exclusion() {
  local job excluded=() given=() nodes
  gw_read_exclusions && [[ $job != *' Requeue=0 '* ]] && mkdir -p "$gw_folder/nodes/$1" || return
  for nodes in "${excluded[*]} $(gw_bad_nodes) $1" ${2:+"${given[*]} $1"}; do
    nodes=$(gw_as_node_list "$nodes")
    if gw_others_fit "$nodes"; then exclusion="ExcNodeList=$nodes a node other than $1" && return; fi
  done
  return 1
}

# gw_lift_exclusions_for MEGABYTES: adds to changes. The job is about to grow, and only nodes that it keeps off may then fit.
gw_lift_exclusions_for() {
  local job excluded=() given=()
  if ! gw_read_exclusions || ((${#excluded[@]} == ${#given[@]})); then return; fi
  gw_others_fit "$(gw_as_node_list "${excluded[*]}")" "--mem=$1M" ||
    changes=("ExcNodeList=$(gw_as_node_list "${given[*]}") any node again" "${changes[@]}")
}

# Sets job to what Slurm says of it, excluded to the nodes that it excludes, and given to those that its user or site chose.
gw_read_exclusions() {
  local node
  job=$(timeout 10 scontrol show job "$gw_slurm_id" 2>/dev/null)
  [[ $job =~ ExcNodeList=([^[:space:]]+) ]] || return
  [[ ${BASH_REMATCH[1]} != '(null)' ]] || return 0
  mapfile -t excluded < <(timeout 10 scontrol show hostnames "${BASH_REMATCH[1]}")
  for node in "${excluded[@]}"; do [[ -d $gw_folder/nodes/$node ]] || given+=("$node"); done
  ((${#excluded[@]}))
}

# shellcheck disable=SC2086 # A node's name is one word.
gw_as_node_list() { printf '%s\n' $1 | sort --unique | paste -sd,; }

# gw_others_fit NODES [OPTION]: whether the job could run without them, on nodes that are in service.
gw_others_fit() {
  local answer options=("--exclude=$1")
  if ((${#gw_axes[@]})); then options+=(--array=0); fi
  # The script has neither of these as it now stands.
  if [[ $job =~ MinTmpDiskNode=([1-9][^[:space:]]*) ]]; then options+=("--tmp=${BASH_REMATCH[1]}"); fi
  if [[ -n ${gw_memory_percent:-} && $job =~ MinMemoryNode=([^[:space:]]+) ]]; then options+=("--mem=${BASH_REMATCH[1]}"); fi
  answer=$(timeout 30 sbatch --test-only "${options[@]}" "${@:2}" "$gw_folder/job.sbatch" 2>&1) && return
  # At a submit limit sbatch says nothing about nodes. Those that are just like this one are sure to fit.
  [[ $# == 1 && $answer =~ (Max|Grp)Submit && $job == *'ReqNodeList=(null)'* && $job != *Reservation=* ]] && gw_has_twins "$1"
}

gw_has_twins() {
  local group node twins
  while IFS='|' read -r _ group; do
    group=$(timeout 10 scontrol show hostnames "$group") twins=0
    [[ $'\n'$group$'\n' == *$'\n'"$gw_node"$'\n'* ]] || continue
    for node in $group; do [[ ,$1, == *,"$node",* ]] || ((++twins)); done
    ((twins < gw_workers)) || return 0
  done < <(gw_ask sinfo --exact --partition="$SLURM_JOB_PARTITION" --states=idle,mixed,allocated,completing --format='%c %m %d %G %f|%N')
  return 1
}

# Tells the sweep's Slurm jobs that still wait which nodes are bad now. Any that it misses leave such a node by themselves.
gw_keep_sweep_off_bad_nodes() {
  local job excluded=() given=() nodes waiting names
  # One that has grown may fit only those.
  ((${#gw_axes[@]})) && [[ -z ${gw_memory_percent:-} ]] && gw_read_exclusions || return 0
  nodes=$(gw_as_node_list "${given[*]} $(gw_bad_nodes)")
  [[ -z $nodes ]] || gw_others_fit "$nodes" || return 0
  names=$(gw_part_names "$gw_folder" | paste -sd,)
  for waiting in $(SLURM_BITSTR_LEN=0 gw_ask squeue --all --user="$UID" --name="$names" --states=PENDING --format=%i); do
    timeout 10 scontrol update "JobId=${waiting/\%*/]}" "ExcNodeList=$nodes"
  done
} &>/dev/null
