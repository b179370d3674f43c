# How the image is run: read-only or writable, as the user or as root, and with which home.
# gw_home_mounts has three words for each mount: SOURCE, the path below the home, and ro or rw.

declare gw_writable gw_as_root
declare -a gw_home_mounts gw_path_first gw_unwanted
declare -a gw_image_options

gw_inspect_image() {
  gw_image_options=()
  [[ -n $gw_contained ]] || return 0
  gw_read_image_config "$gw_folder/image"
  if [[ -n $gw_as_root ]]; then gw_use_fakeroot; fi
  if [[ -n $gw_writable ]]; then gw_use_overlay; fi
}

# The node's fakeroot command does not run in an image with an older or another C library. Such an image gets a root who
# cannot give files away.
gw_use_fakeroot() {
  local error
  gw_image_options=(--fakeroot)
  error=$(gw_plain_container "${gw_image_options[@]}" "$gw_folder/image" /bin/sh -c : 2>&1) && return
  gw_image_options+=(--ignore-fakeroot-command)
  gw_works_inside : >/dev/null && return
  gw_cannot_launch "\"user: root\" needs user namespaces or a line in /etc/subuid on $gw_node. Apptainer said: ${error##*FATAL:   }"
}

# Each process writes to a layer of its own, above the one that prepare wrote. "gateway exec" also sees the worker's.
gw_use_overlay() {
  local error layer own=$gw_scratch/layer.$gw_role.${SLURM_LOCALID:-0}
  if [[ $gw_role == enter ]]; then own=$gw_scratch/layer.enter.$$; fi
  for layer in "$gw_scratch/layer.prepare.0" "$gw_scratch/layer.worker.0"; do
    # A file that is in use cannot be mounted again.
    if [[ $layer != "$own" && ($layer == *prepare.0 && -e $layer || $gw_role == enter && -d $layer/upper) ]]; then
      gw_image_options+=(--overlay "$layer:ro")
    fi
  done
  gw_image_options+=(--overlay "$own")
  if gw_layers_are_files; then gw_make_layer_file "$own" >&2; else mkdir -p "$own"; fi
  [[ $gw_role == prepare ]] || return 0
  if ! error=$(gw_try_overlay) && ! { rm -rf "$own" && gw_make_layer_file "$own" &>/dev/null && gw_try_overlay >/dev/null; }; then
    gw_cannot_launch "\"writable: true\" needs an overlay in $gw_scratch_root, which $gw_node did not allow. Set \"writable: false\" if the job can do without. Apptainer said: ${error##*FATAL:   }"
  fi
  # The processes of a node share one /tmp, which starts as the image's. So does a home that could not be kept otherwise.
  gw_copy_from_image /tmp "$gw_scratch/tmp"
  if gw_layers_are_files && [[ $(gw_image_home) != / ]]; then gw_copy_from_image "$(gw_image_home)" "$gw_scratch/home"; fi
}

gw_try_overlay() { gw_works_inside ': >/.gateway-writable'; }

# Prints what Apptainer has said. Its exit code tells nothing, since in an image with no shell that is never 0.
gw_works_inside() {
  local said
  said=$(gw_look_inside "$1 && echo gateway-works" "${gw_image_options[@]}" 2>&1)
  printf '%s\n' "$said"
  [[ $said == *gateway-works* ]]
}

# Setuid SingularityCE, and setuid Apptainer up to 1.2, take no folder as an overlay.
gw_layers_are_files() { [[ -f $gw_scratch/layer.prepare.0 ]]; }

# It takes only the space that is written.
gw_make_layer_file() {
  [[ -f $1 ]] || PATH=$PATH:/usr/sbin:/sbin "$(gw_find_apptainer)" --quiet overlay create --sparse \
    --size $((gw_disk_mb > 16384 ? gw_disk_mb : 16384)) "$1"
}

# gw_copy_from_image FOLDER TO
gw_copy_from_image() {
  local own_mounts=()
  [[ -n $(gw_nonempty_in_image "$1") ]] || return 0
  gw_add_mount "$2" /gateway/copy
  gw_plain_container "${own_mounts[@]}" "$gw_folder/image" /bin/sh -c 'PATH=$PATH:/usr/bin:/bin; cp -RPp "$0"/. /gateway/copy/' "$1" >&2
}

gw_plain_container() (
  unset {APPTAINER,SINGULARITY}_{BIND,BINDPATH,MOUNT}
  exec "$(gw_find_apptainer)" --quiet exec --cleanenv --no-eval --no-mount home,cwd,tmp,hostfs --pwd / "$@" </dev/null
)

# gw_look_inside SCRIPT [OPTION...]: runs it in the shell that is built into Apptainer, since the image may have none.
gw_look_inside() {
  local file=$gw_scratch/look.$BASHPID.sh own_mounts=()
  printf '%s\nexit 0\n' "$1" >"$file"
  gw_add_mount "$file" /.singularity.d/env/00-gateway.sh
  gw_plain_container "${@:2}" "${own_mounts[@]}" "$gw_folder/image" none
}

# Prints those of the paths at which the image has a file, or a folder with more in it than a new account gets.
gw_nonempty_in_image() {
  local path paths=''
  for path; do gw_quote path "$path" && paths+=" $path"; done
  gw_look_inside "for path in$paths"'; do for each in "$path" "$path"/* "$path"/.[!.]*; do
    case ${each#"$path"} in /.bashrc | /.profile | /.bash_logout) continue ;; esac
    if [ -f "$each" ] || { [ -e "$each" ] && [ "$each" != "$path" ]; }; then printf "%s\n" "$path"; break; fi
  done; done' 2>/dev/null
}

gw_image_home() {
  local pair passwd=''
  for pair in "${gw_image_env[@]}"; do
    if [[ $pair == HOME=/* ]]; then echo "${pair#*=}" && return; fi
  done
  if [[ -n $gw_as_root ]]; then echo /root && return; fi
  if [[ -n $gw_image_user ]]; then
    passwd=$(gw_look_inside 'while IFS= read -r line; do printf "%s\n" "$line"; done </etc/passwd' 2>/dev/null)
  fi
  gw_home_of "$gw_image_user" "$passwd"
}

# gw_choose_home [HOME]: sets gw_job_home to the program's HOME, and home to where the job's own empty one is mounted.
gw_choose_home() {
  local quoted outer='' outer_source=$gw_scratch/home point
  home=/gateway/home gw_job_home=${1:-/gateway/home}
  if [[ -n $gw_writable ]]; then
    gw_job_home=${1:-$(gw_image_home)}
    gw_quote quoted "$gw_job_home"
    if [[ $gw_job_home != / ]] && gw_layers_are_files || [[ -z $(gw_look_inside "[ ! -d $quoted ] || echo yes" 2>/dev/null) ]]; then
      home=$gw_job_home
    fi
  elif [[ -n ${1:-} && -z $(gw_nonempty_in_image "$1") ]]; then
    home=$1
  fi
  set -- "${gw_home_mounts[@]}"
  while (($#)); do
    # Apptainer makes no mount point inside another mount.
    for point in "$gw_scratch/home$2" "$outer_source${2#"$outer"}"; do
      if [[ -d $1 ]]; then mkdir -p "$point"; elif [[ ! -e $point ]]; then install -D -m 644 /dev/null "$point"; fi
      [[ $2 == "$outer"/* ]] || break
    done
    if [[ $2 != "$outer"/* || $outer_source == "$gw_scratch/home" ]]; then outer=$2 outer_source=$1; fi
    gw_own_mount "$1" "${gw_job_home%/}$2" "$3"
    shift 3
  done
}

gw_is_squashfs() {
  # Only a SIF has a config.
  [[ -z $gw_image_config && -f $gw_folder/image && $(head -c 4 "$gw_folder/image") == hsqs ]]
} 2>/dev/null

# Apptainer's own script for the image's ENV evaluates each value, so this one takes its place.
gw_mount_image_variables() {
  local scripts=/.singularity.d/env
  if [[ -n $gw_image_config ]]; then
    gw_image_exports >"$gw_own_files.image"
    gw_own_mount "$gw_own_files.image" $scripts/10-docker2singularity.sh
  elif gw_is_squashfs; then
    # Enroot, and so Pyxis, keeps them in /etc/environment.
    echo 'if [ -f /etc/environment ] && [ ! -e /.singularity.d/runscript ]; then
      while IFS= read -r line || [ -n "$line" ]; do
        case $line in HOME=*) ;; [A-Za-z_]*=*) export "$line" ;; esac
      done </etc/environment 2>/dev/null
    fi' >"$gw_own_files.image"
    gw_own_mount "$gw_own_files.image" $scripts/10-enroot.sh
  fi
  # Apptainer lets variables in right after 99-base.sh, which an image that it did not build itself lacks.
  if [[ -d $gw_folder/image && ! -e $gw_folder/image$scripts/99-base.sh ]] || gw_is_squashfs; then
    echo 'export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/.singularity.d/libs"' >"$gw_own_files.base"
    gw_own_mount "$gw_own_files.base" $scripts/99-base.sh
  fi
}
