# How the program finds the site's fabric and its proxies.

declare -a gw_passed_on
gw_nccl_settings=/etc/nccl.conf
gw_fabric_devices=/sys/class/infiniband

# The file "network" has the submitter's variables, as spec/network.py chooses them. The node's own come later, and win.
gw_network_variables() {
  local name pattern pairs=()
  if [[ -r $gw_folder/network ]]; then mapfile -d '' -t pairs <"$gw_folder/network"; fi
  for name in "${!NCCL_@}" "${!RCCL_@}" "${!FI_@}" "${!UCX_@}" "${!SLINGSHOT_@}" "${!PALS_@}" {http,https,ftp,all,no}_proxy {HTTP,HTTPS,FTP,ALL,NO}_PROXY; do
    if [[ -v $name ]]; then pairs+=("$name=${!name}"); fi
  done
  for pattern in "${gw_passed_on[@]}"; do
    for name in $(compgen -e -X "!$pattern"); do pairs+=("$name=${!name}"); done
  done
  gw_passed+=("${pairs[@]}")
  if [[ -n $gw_contained && -r $gw_nccl_settings ]]; then gw_own_mount "$gw_nccl_settings" /etc/nccl.conf ro; fi
}

# gRPC, which JAX, TensorFlow and Ray use, would look for the other workers through it.
gw_keep_workers_off_the_proxy() {
  local pair has_proxy='' excepted='' neighbours
  for pair in "${gw_passed[@]}"; do
    case ${pair,,} in
      'no_proxy='?*) excepted=${pair#*=} ;;
      'http_proxy='?* | 'https_proxy='?* | 'all_proxy='?*) has_proxy=yes ;;
    esac
  done
  [[ -n $has_proxy && $excepted != '*' ]] || return 0
  read -ra neighbours <<<"localhost 127.0.0.1 ${GATEWAY_HOSTS:-} ${GATEWAY_ADDRESSES:-}"
  for pair in "${neighbours[@]}"; do excepted+=${excepted:+,}$pair; done
  gw_passed+=("no_proxy=$excepted" "NO_PROXY=$excepted")
}

# NCCL and MPI fall back on TCP without a word. A site may mount the node's library instead.
gw_note_if_fabric_is_unused() {
  [[ -n $gw_contained && $gw_role == worker && $gw_rank == 0 ]] && ((gw_workers > 1)) || return 0
  grep -qs ': ACTIVE' "$gw_fabric_devices"/*/ports/*/state || return 0
  [[ "${gw_targets[*]} ${APPTAINER_BIND:-} ${SINGULARITY_BIND:-} $(declare -f container)" != *@(ibverbs|rdma)* ]] || return 0
  [[ $(gw_look_inside 'for top in "" /usr /usr/local /opt/* /opt/*/* /opt/*/envs/*; do
    for file in "$top"/lib*/libibverbs.so* "$top"/lib/*-linux-gnu/libibverbs.so*; do if [ -e "$file" ]; then exit 0; fi; done
  done; echo missing' 2>/dev/null) == missing* ]] || return 0
  gw_entry noted -- "$gw_node has InfiniBand or RoCE, but the image has no libibverbs, so the workers talk over TCP, which is" \
    'much slower. Add "build: {apt: [libibverbs1, ibverbs-providers]}", or rdma-core in another distribution.'
}
