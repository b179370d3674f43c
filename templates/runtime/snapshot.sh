# A job with parents lists its snapshot's working copy before it starts, which shows later runs what they had left there.
# gw_snapshot has the copy's place on the node and its path for the program. See `store/snapshots.py`.

declare gw_lists_snapshot
declare -a gw_snapshot

# Of all attempts and tasks, the first to finish its list keeps it. So no program has started before it was made.
gw_list_snapshot() {
  [[ -n $gw_lists_snapshot ]] || return 0
  local starts=${gw_snapshot[0]%/base}/starts partial=.$gw_job_id.$SLURM_JOB_ID
  [[ ${gw_snapshot[0]} == */base && ! -e $starts/$gw_job_id ]] || return 0
  # It exits with 1 if another job has just removed a file.
  (cd "${gw_snapshot[0]}" && { du --all --count-links --bytes --time --time-style=+%s%N --null || (($? == 1)); }) \
    >"$starts/$partial" && ln -T "$starts/$partial" "$starts/$gw_job_id"
  rm -f "$starts/$partial"
} 2>/dev/null
