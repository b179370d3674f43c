# Builds an image, for make.sh. Each stage is a sandbox, and each RUN is an "apptainer exec" in it.
#
# Reads: recipe (a folder), origin (the folder that its files came from), downloads (the cache of them), bases (image
# files), and the function steps, which calls those below.
# In $recipe, "context" has the files that the steps read, and "host" has the user's proxies and mirrors. RUN sees the
# latter at $HOST_FILES. "logins" must not stay in the image, and "passwords" must not show in the log.

HOST_FILES=/gateway/host
WITHOUT_ROOT="$HOSTNAME refuses --fakeroot. Ask the admin for a line in /etc/subuid, or choose an image that has what you need."
DEFAULT_PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

# "vars" holds what a Dockerfile can expand. "assigned" is the part that the recipe set, and "kept" that which stays.
declare -A vars assigned kept turns

make_image() {
  unset {APPTAINER,SINGULARITY}_{BIND,BINDPATH,MOUNT}
  lent=() made=() root=''
  (
    umask 022
    set -e
    steps
  )
  local status=$?
  ((status == 0)) && chmod '=rwx' "$workspace/image.sif"
}

list_passwords() { cat "$recipe/passwords"; }

step() { echo "gateway: Step $1"; }

# from_image STAGE [IMAGE]: without an image, the stage starts empty.
from_image() {
  leave_stage
  root=$workspace/stage.$1
  echo 'Bootstrap: scratch' >"$workspace/scratch.def"
  "$program" --quiet build --sandbox --fix-perms "$root" "${2:-$workspace/scratch.def}"
  # Apptainer's own links would be in the way of a COPY. It makes them again.
  if [[ -L $root/environment && -L $root/singularity ]]; then rm "$root/environment" "$root/singularity"; fi
  gw_read_image_config "${2:-}"
  if [[ -n $gw_image_config ]]; then gw_image_exports >"$root/.singularity.d/env/10-docker2singularity.sh"; fi
  enter_stage
}

# from_stage STAGE EARLIER
from_stage() {
  leave_stage
  root=$workspace/stage.$1
  cp -a "$workspace/stage.$2" "$root"
  gw_parse_image_config "$(<"$workspace/stage.$2.json")"
  enter_stage
}

enter_stage() {
  local pair
  vars=([PATH]=$DEFAULT_PATH) assigned=() kept=() new_start=''
  for pair in "${gw_image_env[@]}"; do vars[${pair%%=*}]=${pair#*=}; done
  choose_fakeroot "$root"
  # A definition file's %environment is a script, and only the container knows its outcome.
  if pair=$(contain "$root" /bin/sh -c 'echo "$PATH"' 2>/dev/null); then vars[PATH]=$pair; fi
}

contain() { "$program" --quiet exec --cleanenv --no-eval --no-mount home,cwd,tmp,hostfs,bind-paths --pwd / "$@"; }

# The host's fakeroot command does not run in an image with an older or another C library. Such an image gets a root who
# cannot give files away. Where nobody may be root, the steps run as the user, who owns all of the sandbox.
choose_fakeroot() {
  fakeroot=(--fakeroot)
  if contain --fakeroot "$1" /bin/sh -c :; then
    return
  elif contain --fakeroot --ignore-fakeroot-command "$1" /bin/sh -c :; then
    fakeroot+=(--ignore-fakeroot-command)
  elif contain "$1" /bin/sh -c :; then
    fakeroot=()
  fi
} &>/dev/null

require_root() { ((${#fakeroot[@]})) || refuse "This step needs root. $WITHOUT_ROOT"; }

# A setuid runtime lets the kernel mount an image, whose files are then root's and not the user's.
open_to_the_user() { if [[ $("$program" buildcfg) == *SUID_INSTALL=1* ]]; then chmod -R a+rwX "$1"; fi; }

leave_stage() {
  [[ -n $root ]] || return 0
  local name pair pairs=() env=()
  for name in "${!kept[@]}"; do pairs+=("$name=${kept[$name]}"); done
  for pair in "${gw_image_env[@]}"; do [[ -n ${kept[${pair%%=*}]+set} ]] || env+=("$pair"); done
  # After the base's own %environment, if it has one.
  (gw_image_env=("${pairs[@]}") && gw_image_exports) >>"$root/.singularity.d/env/92-build.sh"
  if [[ -n $new_start ]]; then write_runscript; fi
  printf '{"User":%s,"Env":[%s],"Entrypoint":[%s],"Cmd":[%s],"WorkingDir":%s,"Shell":[%s],"StopSignal":%s}' "$(as_json "$gw_image_user")" \
    "$(as_json "${env[@]}" "${pairs[@]}")" "$(as_json "${gw_image_entrypoint[@]}")" "$(as_json "${gw_image_cmd[@]}")" \
    "$(as_json "$gw_image_workdir")" "$(as_json "${gw_image_shell[@]}")" "$(as_json "$gw_image_stop_signal")" >"$root.json"
}

as_json() {
  local text code character escape separator=''
  for text; do
    text=${text//\\/'\u005c'} text=${text//'"'/'\u0022'}
    for ((code = 1; code < 32; code++)); do
      printf -v escape '\\u%04x' "$code"
      printf -v character %b "$escape"
      text=${text//"$character"/"$escape"}
    done
    printf '%s"%s"' "$separator" "$text"
    separator=,
  done
}

# Its last line, never reached, makes Apptainer run it in an image that has no shell.
write_runscript() {
  local word cmd='' entrypoint='' apostrophe="'\"'\"'"
  for word in "${gw_image_cmd[@]}"; do cmd+=" '${word//"'"/"$apostrophe"}'"; done
  for word in "${gw_image_entrypoint[@]}"; do entrypoint+=" '${word//"'"/"$apostrophe"}'"; done
  printf '%s\n' '#!/bin/sh' "if [ \$# -eq 0 ]; then set --$cmd; fi" \
    "exec$entrypoint \"\$@\"" 'eval "set ${SINGULARITY_OCI_RUN}"' >"$root/.singularity.d/runscript"
}

set_arg() { vars[$1]=$2 assigned[$1]=$2; }

# set_env NAME VALUE...
set_env() {
  while (($#)); do
    set_arg "$1" "$2"
    kept[$1]=$2
    shift 2
  done
}

set_user() { gw_image_user=$1; }

set_stop_signal() { gw_image_stop_signal=$1; }

set_shell() { gw_image_shell=("$@"); }

# with_shell FUNCTION TEXT: for an instruction that is written as shell text.
with_shell() { if ((${#gw_image_shell[@]})); then "$1" "${gw_image_shell[@]}" "$2"; else "$1" /bin/sh -c "$2"; fi; }

set_entrypoint() { gw_image_entrypoint=("$@") new_start=yes; }

set_cmd() { gw_image_cmd=("$@") new_start=yes; }

set_workdir() {
  gw_image_workdir=$(realpath --canonicalize-missing --no-symlinks "$(from_workdir "$1")")
  make_folder "$gw_image_workdir"
}

make_folder() { mkdir -p "$(inside "$root" "$(from_workdir "$1")")"; }

from_workdir() { if [[ $1 == /* ]]; then echo "$1"; else echo "${gw_image_workdir%/}/$1"; fi; }

# inside ROOT PATH: where the path lies on the host, with links followed as the container would follow them.
inside() {
  local rest=$2/ found='' part link hops=0
  while [[ -n $rest ]]; do
    part=${rest%%/*} rest=${rest#*/}
    if [[ $part == .. ]]; then
      found=${found%/*}
    elif [[ -n $part && -L $1$found/$part ]]; then
      ((hops++ < 40)) || refuse "$2 is a loop of links."
      link=$(readlink "$1$found/$part") rest=$link/$rest
      if [[ $link == /* ]]; then found=''; fi
    elif [[ -n $part && $part != . ]]; then
      found+=/$part
    fi
  done
  echo "$1$found"
}

# copy MODE DESTINATION SOURCE NAME: as COPY does. MODE may be empty. A file that lands in a folder is called NAME.
# What the regular expression "excluded" matches is left out.
copy() {
  local destination source=$3
  destination=$(from_workdir "$2")
  if [[ -n ${excluded:-} && ! -d $3 && ./$4 =~ ^($excluded)$ ]]; then return; fi
  if [[ -n $1${excluded:-} ]]; then
    source=$(mktemp -d)/copy
    cp -RP --preserve=mode,timestamps "$3" "$source"
    chmod -R u+rwX "$source"
  fi
  if [[ -n ${excluded:-} && -d $source ]]; then
    (cd "$source" && find . -regextype posix-extended -regex "$excluded" -prune -exec rm -rf {} +)
  fi
  if [[ -n $1 ]]; then
    # Folders must stay open to us.
    if [[ $1 == [0-7]* ]]; then chmod -R "=$1,u+rwX" "$source"; else chmod -R "$1,u+rwX" "$source"; fi
  fi
  if [[ ! -d $source && ($2 =~ (^|/)\.{0,2}$ || -d $(inside "$root" "$destination")) ]]; then destination+=/$4; fi
  merge "$source" "${destination%/}"
}

# copy_matches MODE DESTINATION STAGE PATTERN...
copy_matches() {
  local destination=$2 pattern folder source sources=() matches
  for pattern in "${@:4}"; do
    if [[ $pattern == *[*?[]* ]]; then
      pattern=/$pattern folder=${pattern%%[*?[]*} folder=${folder%/*}
      mapfile -t matches < <(cd "$(inside "$3" "$folder")" && shopt -s dotglob && compgen -G "${pattern:${#folder}+1}")
      for source in "${matches[@]}"; do sources+=("$folder/$source"); done
    else
      sources+=("$pattern")
    fi
  done
  if ((${#sources[@]} > 1)); then destination+=/; fi
  for source in "${sources[@]}"; do
    [[ -e $(inside "$3" "$source") ]] || refuse "That stage has no $source."
    copy "$1" "$destination" "$(inside "$3" "$source")" "${source##*/}"
  done
}

# merge SOURCE PATH: a folder adds to the one that the image has.
merge() {
  local entry target
  if [[ -d $1 && ! -L $1 ]] && target=$(inside "$root" "$2") && [[ -d $target ]]; then
    for entry in "$1"/* "$1"/.[!.]* "$1"/..?*; do
      if [[ (-e $entry || -L $entry) && $2/${entry##*/} != /.singularity.d ]]; then merge "$entry" "$2/${entry##*/}"; fi
    done
  else
    target=$(inside "$root" "${2%/*}")
    mkdir -p "$target"
    cp -RPT --preserve=mode,timestamps,links --remove-destination "$1" "$target/${2##*/}"
    if [[ ! -L $1 ]]; then chmod -R u+rwX "$target/${2##*/}"; fi
  fi
}

# add_archive DESTINATION SOURCE
add_archive() {
  local unpacked
  unpacked=$(mktemp -d)
  chmod 755 "$unpacked"
  tar --extract --no-same-owner --file "$(inside "$recipe/context" "$2")" --directory "$unpacked"
  chmod -R u+rwX "$unpacked"
  copy '' "$1" "$unpacked" ''
}

# add_url MODE DESTINATION URL NAME SHA256: a file that has a checksum is fetched only once.
add_url() {
  local file sum cached=$downloads/files/$5
  file=$(mktemp -d)/file
  if [[ -n $5 && -f $cached ]]; then cp "$cached" "$file"; else fetch "$3" "$file" || refuse "The file could not be fetched."; fi
  sum=$(sha256sum <"$file") sum=${sum%% *}
  [[ $sum == "${5:-$sum}" ]] || refuse "The file's checksum is sha256:$sum, which is not the one that is asked for."
  if [[ -n $5 && ! -f $cached ]]; then open_downloads files && cp "$file" "$cached.$$" && mv "$cached.$$" "$cached"; fi
  copy "${1:-600}" "$2" "$file" "$4"
}

# fetch URL FILE: with the user's proxies and certificates. The URL may hold a password, so it is in no argument list.
fetch() (
  local url=${1//\\/\\\\} settings
  settings=$(<"$recipe/host/variables.sh")
  cd "$recipe/host" && eval "${settings//"=$HOST_FILES/"/=./}"
  printf 'url = "%s"\n' "${url//\"/\\\"}" | curl --config - --globoff --fail --silent --show-error --location --retry 2 --output "$2"
)

# lend SOURCE TARGET [ro]: mounts it for the next run.
lend() {
  local point missing
  point=$(inside "$root" "$(from_workdir "$2")") missing=$point
  while [[ ! -e $missing ]]; do made+=("$missing") && missing=${missing%/*}; done
  if [[ -d $1 ]]; then mkdir -p "$point"; elif [[ ! -e $point ]]; then install -D -m 644 /dev/null "$point"; fi
  point=${point#"$root"}
  lent+=(--mount "type=bind,\"source=${1//\"/\"\"}\",\"destination=${point//\"/\"\"}\"${3:+,ro}")
}

# What a step writes there is lost, as under Docker.
lend_copy() {
  local copy
  copy=$(mktemp -d)/copy
  cp -a "$1" "$copy"
  lend "$copy" "$2"
}

lend_tmpfs() { lend "$(mktemp -d)" "$1"; }

# lend_cache TARGET ID: a folder that lasts from build to build.
lend_cache() {
  local name=mounts/_${2//\//_}
  open_downloads "$name"
  lend "$downloads/$name" "$1"
  wait_for_turn "$downloads/$name"
}

# open_downloads FOLDER: the time tells "image prune" when they were last used.
open_downloads() { (umask 077 && mkdir -p "$downloads/$1" && touch "$downloads"); }

# wait_for_turn FOLDER: until the next run has ended, no other build uses it. apt, for one, would fail.
wait_for_turn() {
  local lock
  [[ -z ${turns[$1]:-} ]] || return 0
  exec {lock}>>"$1.lock"
  turns[$1]=$lock
  flock --wait 3600 "$lock" 2>/dev/null || :
}

run() {
  local name point status=0 script=$root/.singularity.d/env/99-zz-build.sh
  lend "$recipe/host" "$HOST_FILES"
  for point in /etc/hosts /etc/resolv.conf; do
    if [[ -e $point && ! -L $root$point ]]; then lend "$point" "$point"; fi
  done
  {
    echo ". $HOST_FILES/variables.sh"
    gw_exports "HOME=${vars[HOME]:-$(gw_home_of "$gw_image_user" "$(cat "$(inside "$root" /etc/passwd)" 2>/dev/null)")}"
    gw_exports "${pretended[@]}"
    for name in "${!assigned[@]}"; do gw_exports "$name=${assigned[$name]}"; done
  } >"$script"
  # Apptainer's shell keeps these names for itself.
  for name in UID EUID GID; do
    if [[ -n ${assigned[$name]+set} ]]; then set -- /usr/bin/env "$name=${assigned[$name]}" "$@"; fi
  done
  mkdir -p "$(inside "$root" "${gw_image_workdir:-/}")"
  contain --writable "${fakeroot[@]}" "${lent[@]}" --pwd "${run_in:-${gw_image_workdir:-/}}" "$root" "$@" || status=$?
  rm "$script"
  take_back_files
  printf '%s\0' "${made[@]}" | LC_ALL=C sort -zr | while read -r -d '' point; do rm -d "$point" 2>/dev/null || :; done
  for name in "${turns[@]}"; do flock --unlock "$name" 2>/dev/null || :; done
  lent=() made=() turns=() run_in='' pretended=()
  ((status == 0 || ${#fakeroot[@]})) || refuse "The command exited with code $status. It ran without root, since $WITHOUT_ROOT"
  ((status == 0)) || refuse "The command exited with code $status."
}

# With subordinate ids, a step can give files to users whom the host does not let us act for.
take_back_files() {
  local entry tops=()
  chmod -R u+rwX "$root" 2>/dev/null && return
  for entry in "$root"/*; do [[ ${entry##*/} =~ ^(dev|proc|sys)$ ]] || tops+=("${entry#"$root"}"); done
  contain --writable "${fakeroot[@]}" "$root" /bin/sh -c 'PATH=$PATH:/usr/bin:/bin; chown -hR 0:0 "$@"' - "${tops[@]}" || :
  chmod -R u+rwX "$root"
}

# refuse_leaks ROOT
refuse_leaks() {
  local leaks
  [[ -s $recipe/logins ]] && leaks=$(cd "$1" && grep -rlF --devices=skip --file="$recipe/logins" .) || return 0
  leaks=${leaks%%$'\n'*}
  refuse "The password of a proxy or a mirror was written to ${leaks#.}. Have the build remove that file."
}

finish() {
  leave_stage
  refuse_leaks "$root"
  open_to_the_user "$root"
  "$program" --quiet build "$workspace/image.sif" "$root"
  mv "$root.json" "$workspace/oci-config.json"
  "$program" sif add --datatype 6 --filename oci-config.json "$workspace/image.sif" "$workspace/oci-config.json"
}

# build_definition FOLDER TEXT [OPTION...]: TEXT names its bases as @BASES@/N.
build_definition() {
  local index
  fakeroot=(--fakeroot)
  for index in "${!bases[@]}"; do
    ln -s "${bases[index]}" "$workspace/$index"
    if ((${#fakeroot[@]} == 1)); then choose_fakeroot "${bases[index]}"; fi
  done
  printf %s "${2//@BASES@/$workspace}" >"$workspace/image.def"
  cp -R "$recipe/host" "$workspace/host"
  mkdir -p "$recipe/context/$1"
  open_to_the_user "$recipe/context"
  cd "$recipe/context/$1"
  "$program" build "${fakeroot[@]}" --bind "$workspace/host:$HOST_FILES" "${@:3}" "$workspace/image.sif" "$workspace/image.def"
  if [[ -s $recipe/logins ]]; then
    "$program" --quiet build --sandbox --fix-perms "$workspace/unpacked" "$workspace/image.sif"
    refuse_leaks "$workspace/unpacked"
  fi
}
