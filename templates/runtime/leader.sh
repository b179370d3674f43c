# With "until: leader" the job is over when its first process has finished.

declare gw_until_leader

# Runs in the background of the batch script. srun passes USR2 on, and the other workers then stop their programs.
gw_watch_leader() {
  local entry
  while read -r entry; do
    if [[ $entry == '@ '*" $gw_attempt finished worker=0 process=0" ]]; then kill -USR2 "$gw_step_pid" && return; fi
  done < <(tail --lines=+1 --follow --sleep-interval=0.2 --pid="$gw_step_pid" "$gw_here/record")
} 2>/dev/null

gw_leader_has_finished() { [[ $(gw_recorded finished) == *'worker=0 process=0'* ]]; }

gw_follows_the_leader() { [[ -n $gw_until_leader && $gw_rank != 0 ]]; }
