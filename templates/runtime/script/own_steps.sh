# Steps that a script or a command on the bare node starts with an srun of its own. Only Slurm knows their fate.

# Prints STEP|START|END|STATE for each of the job's numbered steps.
gw_accounted_steps() {
  local line
  while read -r line; do
    if [[ ${line#*.} == [0-9]* && $line == "$SLURM_JOB_ID".* ]]; then echo "${line#*.}"; fi
  done < <(gw_ask sacct --parsable2 --jobs="$gw_slurm_id" --name="$SLURM_JOB_NAME" --format=jobidraw,start,end,state)
}

# gw_own_step_was_killed SINCE: the program has passed on the status of an srun that ran out of memory.
# Any program can print srun's words, so they are only the reason to ask.
gw_own_step_was_killed() {
  local tries steps start state
  [[ $gw_status =~ ^(1|137|253)$ && $(tail -c 64K "$gw_err_file" | tr -d '\0') =~ oom[-_]kill\ event|Out\ Of\ Memory ]] || return
  for ((tries = 0; tries < 5; tries++)); do
    ((tries == 0)) || gw_sleep 1
    steps=$(gw_accounted_steps)
    # Without accounting there is only the worst exit code of all of the job's steps so far.
    if [[ -z $steps && $(gw_ask squeue --jobs="$gw_slurm_id" --Format=derivedec) == 0:125* ]]; then return 0; fi
    while IFS='|' read -r _ start _ state; do
      if [[ $state == OUT_OF_ME* ]] && ((start >= $1)); then return 0; fi
    done <<<"$steps"
  done
  return 1
}

# Succeeds only if it is sure that no step was running when the grace period began, and so that none got its TERM.
gw_steps_missed_the_preemption() {
  local preempted last tries steps step start end
  # The number of one more step says how many came before. Once accounting has that one, it has them all.
  last=$(gw_on_every_node --overlap --immediate=10 printenv SLURM_STEP_ID </dev/null 2>/dev/null) || return
  [[ $last != 0 ]] || return 0
  read -r preempted < <(gw_ask squeue --jobs="$gw_slurm_id" --Format=preempttime)
  for ((tries = 0; tries < 5; tries++)); do
    ((tries == 0)) || gw_sleep 1
    steps=$(gw_accounted_steps)
    [[ $preempted == [1-9]* && $'\n'$steps == *$'\n'"$last|"* ]] || continue
    while IFS='|' read -r step start end _; do
      if [[ $step != "$last" ]] && ((start <= preempted)) && [[ $end != [1-9]* || $end -ge $preempted ]]; then return 1; fi
    done <<<"$steps"
    return 0
  done
  return 1
}
