# Pulls an image, for make.sh. Reads: source, auth_file and options.

make_image() {
  local login
  if [[ -n $auth_file ]]; then
    login=$(<"$auth_file") || return
    export {APPTAINER,SINGULARITY}_DOCKER_USERNAME="${login%%:*}" {APPTAINER,SINGULARITY}_DOCKER_PASSWORD="${login#*:}"
  fi
  "$program" pull --disable-cache "${options[@]}" "$workspace/image.sif" "$source"
}
