# A job sends its own webhooks, where its node has curl and a route. "gateway sync" sends whatever is left.
# `alerts/for_nodes.py` describes the file "alerts/wanted", and `store/outbox.py` the links by which each goes only once.

gw_wants_alerts() { [[ -e $gw_folder/alerts/wanted ]] && command -v curl >/dev/null; }

# gw_alert EVENT WORDS: tells of an event of this job or task, with the outcome that is set.
gw_alert() {
  gw_wants_alerts || return 0
  local wanted at
  mapfile -d '' -t wanted <"$gw_folder/alerts/wanted"
  for ((at = 1; at < ${#wanted[@]}; at += 6)); do
    if [[ ${wanted[at]} == "$1" ]]; then gw_send_alert "${wanted[@]:at:6}" "$2"; fi
  done
} 2>/dev/null

# gw_send_alert EVENT ID OUTBOX SECRET HEADING FIELDS WORDS
gw_send_alert() {
  local id=${2/%./.$gw_attempt} fields=$6 url next='' result=unsent
  ln -sT sending "$3/$id" || return 0
  gw_fill_alert "$1"
  case $1 in task_failed | stalled) next="gateway logs $gw_job_id${gw_task_index:+ --task $gw_task_index}" ;; esac
  if [[ $1 == failed ]]; then next="gateway logs $gw_job_id"; fi
  if [[ $1 == failed ]] && ((${#gw_axes[@]})); then next="gateway status $gw_job_id --state failed"; fi
  read -r url <"$4"
  if gw_post "$url" <(printf '%s\0' "$url" "$5$7" "$next" "$fields" | gw_alert_body); then result=sent; fi
  ln -sfT "$result" "$3/$id"
}

# gw_fill_alert EVENT: fills in the fields that only the node knows.
gw_fill_alert() {
  local state=running reason=null exit_code=null task=null attempt=$gw_attempt now json
  case $1 in
    succeeded) state=succeeded exit_code=0 ;;
    failed) state=failed reason=\"$gw_reason\" exit_code=${gw_status:-null} ;;
    requeued) state=queued ;;
    task_failed | stalled) if [[ -n $gw_task_index ]] && gw_values_as_json; then task=$json; fi ;;
  esac
  if ((${#gw_axes[@]})) && [[ $task == null ]]; then attempt=1; fi
  TZ=UTC0 printf -v now '"%(%FT%TZ)T"' -1
  gw_set_field event_id "\"$id\"" time "$now" attempt "$attempt" node "\"${blamed:-$gw_node}\"" state "\"$state\"" \
    reason "$reason" exit_code "$exit_code" task "$task"
}

gw_set_field() { while (($#)); do fields=${fields/"\"\\u0000$1\""/"$2"} && shift 2; done; }

# gw_post URL FILE: the URL is a secret, so it goes through a pipe, and is in no argument list.
gw_post() {
  local url=${1//\\/\\\\}
  [[ $(printf 'url = "%s"\n' "${url//\"/\\\"}" | curl --disable --config - --globoff --proto =http,https --silent --max-time 5 \
    --header 'Content-Type: application/json' --user-agent slurm-gateway --data-binary "@$2" --output /dev/null \
    --write-out '%{http_code}') == 2?? ]]
}
