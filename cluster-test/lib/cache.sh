# shellcheck shell=bash
# The build cache. Each part is named after a hash of the files that define it, so an edit rebuilds only that part.

key() { cat "$@" | sha256sum | cut -c1-12; }

system_part() { echo "system-$SUITE-$(key "$HERE"/build/{system,packages.txt,add-apptainer,bootstrap.sh}).tar"; }

venv_part() { echo "venv-$SUITE-$(key "$HERE"/build/{venv,pip.sh,wheel-builder.lock} "$CHECKOUT/requirements.lock").tar"; }

# image_part RECIPE. A recipe that sources another is rebuilt when that one changes.
image_part() {
  local bases
  mapfile -t bases < <(sed -n "s|^\. .*/\([a-z0-9-]*\.sh\)\"\$|$HERE/images/\1|p" "$1")
  echo "image-$(basename "$1" .sh)-$(key "$HERE"/build/{image,bootstrap.sh} "$1" "${bases[@]}")"
}

index_part() { echo "index-$(key "$HERE"/build/{index,bootstrap.sh,pip.sh})"; }

# Prints TAG=PART for each image.
image_list() {
  local recipe
  for recipe in "$HERE"/images/*.sh; do echo "$(sed -n 's/^TAG=//p' "$recipe")=$(image_part "$recipe")"; done
}

# build_part PART DESCRIPTION SCRIPT ARGUMENT...
build_part() (
  part=$1 description=$2 script=$3
  shift 3
  exec 9>"$CACHE/logs/$part.lock"
  flock 9
  [[ ! -e $CACHE/parts/$part ]] || exit 0
  say "building $description (once)"
  if ! "$BUILDER" "$HERE/build/in-scratch" "$CACHE/parts/$part" "$HERE/build/$script" "$@" \
    &>"$CACHE/logs/$part.log" </dev/null; then
    tail -n 15 "$CACHE/logs/$part.log" >&2
    die "could not build $description; the whole log is $CACHE/logs/$part.log"
  fi
)

build_system() { build_part "$(system_part)" "Debian $SUITE with Slurm $RELEASE and Apptainer" system "$SUITE"; }

# With the build backend, so that wheels build without a network.
build_venv() {
  build_system &&
    build_part "$(venv_part)" "the Python environment" venv "$CACHE/parts/$(system_part)" \
      "gateway=$CHECKOUT/requirements.lock" "wheel-builder=$HERE/build/wheel-builder.lock"
}

build_images() {
  local recipe
  for recipe in "$HERE"/images/*.sh; do
    build_part "$(image_part "$recipe")" "the $(basename "$recipe" .sh) image" image "$recipe" || return
  done
  build_part "$(index_part)" "the package index" index
}

is_built() {
  local part
  for part; do [[ -e $CACHE/parts/${part#*=} ]] || return 1; done
}

can_build_here() { ((EUID == 0)) && have apt-get; }

# Sets BUILDER to a command that runs its arguments as root on Debian.
choose_builder() {
  mkdir -p "$CACHE"/{parts,logs}
  if can_build_here; then
    need mmdebstrap:mmdebstrap
    [[ -e /usr/share/keyrings/debian-archive-keyring.gpg ]] || need debian-archive-keyring:debian-archive-keyring
    BUILDER='env'
  elif [[ $ENGINE == docker ]]; then
    export CHECKOUT CACHE
    BUILDER=$HERE/build/in-container
  else
    die "building the cluster needs Docker, or root on a machine with apt-get"
  fi
}

ensure_venv() {
  is_built "$(venv_part)" || { choose_builder && build_venv; }
}

ensure_everything() {
  local images job status=0
  mapfile -t images < <(image_list)
  if is_built "$(system_part)" "$(venv_part)" "$(index_part)" "${images[@]}"; then return; fi
  choose_builder
  build_images &
  job=$!
  build_venv || status=1
  wait "$job" || status=1
  return $status
}

framework_part() {
  echo "framework-$1-$(key "$HERE"/build/{sandbox,bootstrap.sh,pip.sh} "$HERE/frameworks/$1.sh")"
}

# ensure_frameworks NAME...: heavy images in frameworks/, side by side.
ensure_frameworks() {
  local name job jobs=() status=0
  for name; do
    is_built "$(framework_part "$name")" && continue
    choose_builder
    build_part "$(framework_part "$name")" "the $name image" sandbox "$HERE/frameworks/$name.sh" &
    jobs+=($!)
  done
  for job in "${jobs[@]}"; do wait "$job" || status=1; done
  return $status
}

peers_part() { echo "peers-$SUITE-$(key "$HERE"/build/{venv,pip.sh} "$CHECKOUT/benchmarks/peers/requirements.lock").tar"; }

ensure_peers() {
  if is_built "$(peers_part)"; then return; fi
  choose_builder
  build_part "$(peers_part)" "the tools to compare with" venv "$CACHE/parts/$(system_part)" \
    "peers=$CHECKOUT/benchmarks/peers/requirements.lock"
}
