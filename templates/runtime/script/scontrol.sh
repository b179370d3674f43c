# Slurm knows the job by the gateway's script, name and files. A script that asks scontrol about itself gets a stand-in
# on its PATH, which answers as Slurm would have under sbatch. gw_original is the path of such a script.

declare gw_original

gw_stand_in_for_scontrol() {
  local real pair path=$PATH
  [[ -n $gw_original ]] && real=$(command -v scontrol) && mkdir -p "$gw_scratch/bin" || return 0
  local -A shown=([JobName]=$gw_job_name [Command]=$gw_original [WorkDir]=$PWD
    [StdOut]=$(gw_stream_file 0) [StdErr]=$(gw_stream_file 1) [StdIn]=$(gw_stream_file 2))
  printf '%s\n' "#!$BASH" "$(declare -p real shown gw_folder gw_job_id)" "$(declare -f gw_answer_as_scontrol)" \
    'gw_answer_as_scontrol "$@"' >"$gw_scratch/bin/scontrol" && chmod +x "$gw_scratch/bin/scontrol" || return 0
  for pair in "${gw_passed[@]}"; do if [[ $pair == PATH=* ]]; then path=${pair#*=}; fi; done
  gw_pass PATH "$gw_scratch/bin:$path"
}

gw_answer_as_scontrol() {
  local said status key rest
  [[ " $* " =~ \ show\ +job ]] || exec "$real" "$@"
  said=$("$real" "$@")
  status=$?
  for key in "${!shown[@]}"; do
    rest=$said said=''
    while [[ $rest =~ $key=("$gw_folder"|"$gw_job_id")[^[:space:]]* ]]; do
      said+=${rest%%"${BASH_REMATCH[0]}"*}$key=${shown[$key]} rest=${rest#*"${BASH_REMATCH[0]}"}
    done
    said+=$rest
  done
  if [[ $said == *"Command=${shown[Command]}"* ]]; then said=${said/StdIn=\/dev\/null/"StdIn=${shown[StdIn]}"}; fi
  if [[ -n $said ]]; then printf '%s\n\n' "$said"; fi
  return "$status"
}
