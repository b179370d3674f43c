# The names and host names that scripts written for Lepton expect.

gw_lepton_workspace=slurm

gw_lepton_variables() {
  gw_pass LEPTON_JOB_NAME "$gw_job_name"
  gw_pass LEPTON_JOB_TOTAL_WORKERS "$gw_workers"
  gw_pass LEPTON_JOB_WORKER_INDEX "$gw_worker_index"
  gw_pass LEPTON_JOB_SERVICE_PREFIX "$gw_job_id"
  gw_pass LEPTON_JOB_WORKER_HOSTNAME_PREFIX "$gw_job_id"
  gw_pass LEPTON_WORKER_ID "$gw_job_id-$gw_worker_index"
  gw_pass LEPTON_WORKSPACE_ID "$gw_lepton_workspace"
  gw_pass LEPTON_SUBDOMAIN "$gw_job_id-job-svc"
  gw_pass LEPTON_RESOURCE_ACCELERATOR_NUM "${gw_gpus:-0}"
  # shellcheck disable=SC2016 # It is the image's variable.
  [[ -z $gw_contained ]] || gw_inside+=('if [ -n "${VIRTUAL_ENV:-}" ]; then export LEPTON_VIRTUAL_ENV="$VIRTUAL_ENV"; fi')
}

# The node's own table, and each worker under its names.
gw_hosts_table() {
  local address index=0 name
  cat /etc/hosts
  echo
  for address in $GATEWAY_ADDRESSES; do
    name=$gw_job_id-$((index++))
    echo "$address $name.$gw_job_id-job-svc.ws-$gw_lepton_workspace.svc.cluster.local $name.$gw_job_id-job-svc $name"
  done
}
