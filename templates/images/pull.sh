# Pulls an image, for make.sh. Reads: source, auth_file and options.

make_image() {
  local login verb=pull
  if [[ -n $auth_file ]]; then
    login=$(<"$auth_file") || return
    export {APPTAINER,SINGULARITY}_DOCKER_USERNAME="${login%%:*}" {APPTAINER,SINGULARITY}_DOCKER_PASSWORD="${login#*:}"
  fi
  if [[ $source == @(docker|oci)* && $("$program" buildcfg) =~ LIBEXECDIR=([^$'\n']*) && -x ${BASH_REMATCH[1]}/apptainer/bin/mksquashfs ]]; then
    verb=build # See limit_mksquashfs.
  fi
  "$program" "$verb" --disable-cache "${options[@]}" "$workspace/image.sif" "$source"
}

list_passwords() {
  local login name
  if [[ -r $auth_file ]]; then login=$(<"$auth_file") && printf '%s\0' "${login#*:}"; fi
  for name in {APPTAINER,SINGULARITY}_DOCKER_PASSWORD; do printf '%s\0' "${!name:-}"; done
  for name in http{,s}_proxy HTTP{,S}_PROXY; do
    if [[ ${!name:-} =~ ://[^/:]*:([^/]*)@ ]]; then printf '%s\0' "${BASH_REMATCH[1]}"; fi
  done
}
