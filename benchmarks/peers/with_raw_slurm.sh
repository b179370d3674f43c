#!/usr/bin/env bash
# Each file here takes one of: submit COUNT, chain COUNT, status ID..., run IMAGE. `submit` prints the ids.
set -euo pipefail
script=$(dirname "$0")/true.sbatch

case $1 in
  submit) for ((index = 0; index < $2; index++)); do sbatch --parsable --job-name="job-$index" "$script"; done ;;
  chain) for ((index = 0; index < $2; index++)); do id=$(sbatch --parsable ${id:+"--dependency=afterok:$id"} "$script"); done ;;
  status) IFS=, && squeue --noheader --jobs="${*:2}" --format=%T ;;
  run)
    id=$(sbatch --parsable --wrap="apptainer exec $2 true")
    until [[ $(squeue --noheader --states=all --jobs="$id" --format=%T) =~ COMPLETED|FAILED ]]; do sleep 0.1; done
    [[ ${BASH_REMATCH[0]} == COMPLETED ]]
    ;;
esac
