# The names and host names that scripts written for Lepton expect.

LEPTON_WORKSPACE=slurm

lepton_variables() {
  pass LEPTON_JOB_NAME "$job_name"
  pass LEPTON_JOB_TOTAL_WORKERS "$workers"
  pass LEPTON_JOB_WORKER_INDEX "$worker_index"
  pass LEPTON_JOB_FAILURE_COUNT "$failures"
  pass LEPTON_JOB_SERVICE_PREFIX "$job_id"
  pass LEPTON_JOB_WORKER_HOSTNAME_PREFIX "$job_id"
  pass LEPTON_WORKER_ID "$job_id-$worker_index"
  pass LEPTON_WORKSPACE_ID "$LEPTON_WORKSPACE"
  pass LEPTON_SUBDOMAIN "$job_id-job-svc"
  pass LEPTON_RESOURCE_ACCELERATOR_NUM "${gpus:-0}"
  # shellcheck disable=SC2016 # It is the image's variable.
  [[ -z $contained ]] || inside+=('if [ -n "${VIRTUAL_ENV:-}" ]; then export LEPTON_VIRTUAL_ENV="$VIRTUAL_ENV"; fi')
}

# The node's own table, and each worker under its names.
hosts_table() {
  local address index=0 name
  cat /etc/hosts
  echo
  for address in $GATEWAY_ADDRESSES; do
    name=$job_id-$((index++))
    echo "$address $name.$job_id-job-svc.ws-$LEPTON_WORKSPACE.svc.cluster.local $name.$job_id-job-svc $name"
  done
}
