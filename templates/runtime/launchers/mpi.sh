# Chooses srun's MPI plugin by the program's MPI library. An MPI that finds no server of its own protocol would run each
# rank alone, as rank 0 of 1, so the protocols that the plugin does not serve are made to fail.

# A name that no host and no part of PMIx has. An MPI's error quotes it.
gw_unserved=not-served-by-this-mpi-plugin

# gw_choose_mpi_plugin [QUEUE'S PLUGIN]: sets gw_mpi_plugin, or ends the attempt.
# shellcheck disable=SC2034 # The launcher's template reads it.
gw_choose_mpi_plugin() {
  local words libraries offered fitting plugin
  local hint='Ask the admins for it, or use another MPI: MPICH works with pmi2, and Open MPI with pmix.'
  gw_mpi_plugin=none
  # slurm_step comes later on srun's command line.
  [[ " ${gw_step_options[*]}" != *' --mpi='* ]] || return 0
  IFS=$' \t\n;&|()"\'' read -rd '' -a words <<<"${gw_command[*]}"
  libraries=$(gw_ask_inside /bin/sh -c "$(declare -f gw_find_mpi_inside); gw_find_mpi_inside \"\$@\"" sh "${words[@]:0:200}")
  [[ -z $(gw_recorded failed) ]] || exit 125
  offered=$(timeout 60 srun --mpi=list 2>&1)
  fitting=$(gw_plugins_for "$libraries")
  if [[ -n $1 && (-z $fitting || " $fitting " == *" ${1%_v[0-9]*} "*) ]]; then gw_mpi_plugin=$1 && return; fi
  for plugin in ${fitting:-pmix pmi2}; do
    if [[ $offered == *"$plugin"* ]]; then gw_mpi_plugin=$plugin && return; fi
  done
  ((gw_workers * gw_processes > 1)) || return 0
  fitting=${fitting:-pmix pmi2} libraries=${libraries%%$'\n'*}
  gw_cannot_launch "The MPI of ${libraries:-the program} needs srun's plugin ${fitting// / or }, which Slurm on $gw_node lacks. $hint"
}

# gw_plugins_for LIBRARIES: prints the plugins that fit, the best first. Slurm's pmi2 serves both PMI-1 and PMI-2.
gw_plugins_for() {
  case $1 in
    *libpals.so*) echo cray_shasta pmi2 ;;
    *libopen-rte*.so*) echo pmix pmi2 ;; # Open MPI before 5, which may be built for PMI-2, and otherwise stops.
    *libpmix*.so* | *libmpi.so.40*) echo pmix ;;
    *libmpi.so.12* | *libmpich.so*) echo pmi2 ;;
  esac
}

# gw_find_mpi_inside WORD...: prints the first of the command's programs that links to an MPI, or else the library that
# one such as Python would load. The libraries that it needs follow. This runs in the container, under its sh.
gw_find_mpi_inside() {
  local word file needs folder folders='' IFS=:
  for word; do
    file=$(command -v -- "$word") && [ -f "$file" ] || continue
    needs=$(ldd "$file")
    case $needs in *libmpi*.so*) printf '%s\n' "$file" "$needs" "${I_MPI_PMI_LIBRARY:-}" && return ;; esac
    case $file in /bin/* | /usr/bin/*) ;; *) folders=$folders:${file%/*} ;; esac
  done
  # shellcheck disable=SC2086 # The lists are split at colons.
  for folder in $folders ${LD_LIBRARY_PATH:-} $PATH /usr/lib/*-linux-gnu /usr/lib64/*mpi*/lib /opt/*/lib /opt/*/envs/*/lib; do
    case $folder in */bin) folder=${folder%/bin}/lib ;; esac
    for file in "$folder"/libmpi.so.* "$folder"/libmpich.so.* "$folder"64/libmpi.so.* "$folder"/release/libmpi.so.*; do
      if [ -f "$file" ]; then printf '%s\n' "$file" "$(ldd "$file")" "${I_MPI_PMI_LIBRARY:-}" && return; fi
    done
  done
} 2>/dev/null

gw_mpi_variables() {
  local name
  # Ranks with a user namespace each cannot read each other's memory.
  if [[ -n $gw_contained && -z $gw_instance$gw_is_holder ]]; then
    gw_pass OMPI_MCA_btl_vader_single_copy_mechanism none
    gw_pass OMPI_MCA_smsc ^cma
    gw_pass UCX_POSIX_USE_PROC_LINK n
    gw_pass MPIR_CVAR_CH4_CMA_ENABLE 0
    gw_pass_unless_set UCX_TLS ^cma
  fi
  # "gateway exec" has a worker's variables, but is no rank.
  if [[ $gw_role != worker ]]; then gw_withhold "${!PMI@}" && return; fi
  for name in "${!PMI@}" "${!SLURM_@}"; do gw_pass "$name" "${!name}"; done
  # The image has no munge, and its PMIx may be another release than the node's.
  gw_pass PMIX_MCA_psec native
  gw_pass PMIX_MCA_gds hash
  if [[ -d ${PMIX_SERVER_TMPDIR:-} ]]; then gw_own_mount "$PMIX_SERVER_TMPDIR" "$PMIX_SERVER_TMPDIR"; fi
  ((gw_workers * gw_processes > 1)) || return 0
  if [[ -z ${PMI_FD:-} ]]; then gw_pass PMI_PORT "$gw_unserved"; fi
  if [[ -z ${PMIX_NAMESPACE:-} ]]; then gw_pass PMIX_MCA_bfrops "$gw_unserved"; fi
}

# gw_ranks_could_not_meet ERRORS: only for the wording of a failure's message.
gw_ranks_could_not_meet() { [[ -n ${PMI_FD:-}${PMIX_NAMESPACE:-} && $1 =~ $gw_unserved|MPIR_pmi_init|PMIx_Init\ failed|help-pmix-mca-base ]]; }

gw_hint_for_mpi() {
  local other=pmix
  if [[ -n ${PMIX_NAMESPACE:-} ]]; then other=pmi2; fi
  echo "The ranks could not meet. If its MPI needs srun's other plugin, add \"slurm_step: {mpi: $other}\"."
}
