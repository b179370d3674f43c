# How the image is run: read-only or writable, as the user or as root, and with which home.
#
# Reads: writable, as_root and home_mounts (three words for each: SOURCE, the path below the home, and ro or rw).
# Sets: what image_config.sh sets, and image_options for Apptainer.

declare writable as_root
declare -a home_mounts path_first unwanted

study_image() {
  image_options=()
  [[ -n $contained ]] || return 0
  read_image_config "$(find_apptainer)" "$folder/image"
  if [[ -n $as_root ]]; then use_fakeroot; fi
  if [[ -n $writable ]]; then use_overlay; fi
}

# The node's fakeroot command does not run in an image with an older or another C library. Such an image gets a root who
# cannot give files away.
use_fakeroot() {
  local said
  image_options=(--fakeroot)
  said=$(plain_container "${image_options[@]}" "$folder/image" /bin/sh -c : 2>&1) && return
  image_options+=(--ignore-fakeroot-command)
  look_inside : "${image_options[@]}" &>/dev/null && return
  cannot_launch "\"user: root\" needs user namespaces or a line in /etc/subuid on $node. Apptainer said: ${said##*FATAL:   }"
}

# Each process writes to a layer of its own, above the one that prepare wrote. "gateway exec" also sees the worker's.
use_overlay() {
  local said layer own=$scratch/layer.$role.${SLURM_LOCALID:-0}
  if [[ $role == enter ]]; then own=$scratch/layer.enter.$$; fi
  for layer in "$scratch/layer.prepare.0" "$scratch/layer.worker.0"; do
    if [[ $layer != "$own" && -d $layer/upper && ($role == enter || $layer == *prepare.0) ]]; then
      image_options+=(--overlay "$layer:ro")
    fi
  done
  mkdir -p "$own"
  image_options+=(--overlay "$own")
  [[ $role == prepare ]] || return 0
  said=$(look_inside ': >/.singularity.d/writable || exit 1' "${image_options[@]}" 2>&1) ||
    cannot_launch "\"writable: true\" needs an overlay in $scratch_root, which $node did not allow. Apptainer said: ${said##*FATAL:   }"
  # The processes of a node share one /tmp, which starts as the image's.
  if [[ -n $(occupied /tmp) ]]; then
    plain_container --mount "$(bind_option "$scratch/tmp" /gateway/tmp)" "$folder/image" \
      /bin/sh -c 'PATH=$PATH:/usr/bin:/bin; cp -RPp /tmp/. /gateway/tmp/' >&2
  fi
}

plain_container() (
  unset {APPTAINER,SINGULARITY}_{BIND,BINDPATH,MOUNT}
  exec "$(find_apptainer)" --quiet exec --cleanenv --no-eval --no-mount home,cwd,tmp,hostfs --pwd / "$@" </dev/null
)

# look_inside SCRIPT [OPTION...]: runs it in the shell that is built into Apptainer, since the image may have none.
look_inside() {
  local file=$scratch/look.$BASHPID.sh
  printf '%s\nexit 0\n' "$1" >"$file"
  plain_container "${@:2}" --mount "$(bind_option "$file" /.singularity.d/env/00-gateway.sh)" "$folder/image" none
}

# Prints those of the paths at which the image has a file, or a folder with more in it than a new account gets.
occupied() {
  local path paths=''
  for path; do paths+=" $(quoted "$path")"; done
  look_inside "for path in$paths"'; do for each in "$path" "$path"/* "$path"/.[!.]*; do
    case ${each#"$path"} in /.bashrc | /.profile | /.bash_logout) continue ;; esac
    if [ -f "$each" ] || { [ -e "$each" ] && [ "$each" != "$path" ]; }; then printf "%s\n" "$path"; break; fi
  done; done' 2>/dev/null
}

image_home() {
  local pair passwd=''
  for pair in "${image_env[@]}"; do
    if [[ $pair == HOME=/* ]]; then echo "${pair#*=}" && return; fi
  done
  if [[ -n $as_root ]]; then echo /root && return; fi
  if [[ -n $image_user ]]; then
    passwd=$(look_inside 'while IFS= read -r line; do printf "%s\n" "$line"; done </etc/passwd' 2>/dev/null)
  fi
  home_of "$image_user" "$passwd"
}

# choose_home [HOME]: sets job_home to the program's HOME, and home to where the job's own empty one is mounted.
choose_home() {
  home=/gateway/home job_home=${1:-/gateway/home}
  if [[ -n $writable ]]; then
    job_home=${1:-$(image_home)}
    if [[ -z $(look_inside "[ ! -d $(quoted "$job_home") ] || echo yes" 2>/dev/null) ]]; then home=$job_home; fi
  elif [[ -n ${1:-} && -z $(occupied "$1") ]]; then
    home=$1
  fi
  local outer='' outer_source=$scratch/home point
  set -- "${home_mounts[@]}"
  while (($#)); do
    # Apptainer makes no mount point inside another mount.
    for point in "$scratch/home$2" "$outer_source${2#"$outer"}"; do
      if [[ -d $1 ]]; then mkdir -p "$point"; elif [[ ! -e $point ]]; then install -D -m 644 /dev/null "$point"; fi
      [[ $2 == "$outer"/* ]] || break
    done
    if [[ $2 != "$outer"/* || $outer_source == "$scratch/home" ]]; then outer=$2 outer_source=$1; fi
    own_mount "$1" "${job_home%/}$2" "$3"
    shift 3
  done
}

is_squashfs() { [[ -f $folder/image && $(head -c 4 "$folder/image") == hsqs ]]; } 2>/dev/null

# Apptainer's own script for the image's ENV evaluates each value, so this one takes its place.
mount_image_variables() {
  local scripts=/.singularity.d/env
  if [[ -n $image_config ]]; then
    image_exports >"$own_files.image"
  elif is_squashfs; then
    # Enroot, and so Pyxis, keeps them in /etc/environment.
    echo 'if [ -f /etc/environment ] && [ ! -e /.singularity.d/runscript ]; then
      while IFS= read -r line || [ -n "$line" ]; do
        case $line in HOME=*) ;; [A-Za-z_]*=*) export "$line" ;; esac
      done </etc/environment 2>/dev/null
    fi' >"$own_files.image"
    own_mount "$own_files.image" $scripts/10-enroot.sh
  fi
  if [[ -n $image_config ]]; then own_mount "$own_files.image" $scripts/10-docker2singularity.sh; fi
  # Apptainer lets variables in right after 99-base.sh, which an image that it did not build itself lacks.
  if [[ -d $folder/image && ! -e $folder/image$scripts/99-base.sh ]] || is_squashfs; then
    echo 'export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/.singularity.d/libs"' >"$own_files.base"
    own_mount "$own_files.base" $scripts/99-base.sh
  fi
}
