# The steps that add packages to an image, for build.sh. The scripts in "steps" run inside it.

PIXI_RELEASE=https://github.com/prefix-dev/pixi/releases/latest/download/pixi-$HOSTTYPE-unknown-linux-musl

# run_with_downloads IMAGE TOOL SCRIPT [ARGUMENT...]: each image has its own, since a wheel built in one may not suit another.
run_with_downloads() {
  local name
  name=$(sha256sum <<<"$1") name=${name:0:12}
  open_downloads "$name"
  lend "$downloads/$name" /gateway/cache
  wait_for_turn "$downloads/$name"
  run /bin/sh -c "$3" "$2" "${@:4}"
}

# lend_project PLACE FOLDER: the next run sees the project's files at PLACE, and starts in this folder of them.
lend_project() {
  mkdir -p "$recipe/context/$2"
  [[ -e $workspace/copied ]] || find "$recipe/context" -print0 | sort -z >"$workspace/copied"
  lend "$recipe/context" "$1"
  run_in=$1/$2
}

# lend_history PLACE FOLDER NAME: for a package that takes its version from git, which the image need not have. A commit
# calls for no new build, so the version is that of the last one.
lend_history() {
  local version=0.0.0 name described pattern='([0-9]+(\.[0-9]+)*((a|b|rc)[0-9]+)?).*-([0-9]+)-(g[0-9a-f]+)$'
  mkdir -p "$recipe/context/$2/.git"
  if [[ -d $origin/$2/.git ]]; then lend "$origin/$2/.git" "$1/$2/.git" ro; fi
  # A snapshot has no history, and the copy of a laptop's folder has only a note.
  described=$(cat "$origin/.git/described" 2>/dev/null || gw_describe_source "$origin/$2")
  if [[ ${described:-$(gw_describe_source "$1/$2")} =~ $pattern ]]; then
    version=${BASH_REMATCH[1]}
    if ((BASH_REMATCH[5])); then version+=.post${BASH_REMATCH[5]}+${BASH_REMATCH[6]}; fi
  fi
  grep -qsE 'setuptools.scm|hatch.vcs|scm_version|dynamic.versioning|source *= *.scm' "$origin/$2"/{pyproject.toml,setup.py,setup.cfg} || return 0
  for name in "SETUPTOOLS_SCM_PRETEND_VERSION${3:+_FOR_$3}" PDM_BUILD_SCM_VERSION {POETRY,UV}_DYNAMIC_VERSIONING_BYPASS; do
    pretended+=("$name=$version")
  done
}

# keep_generated PLACE MODULE: steps/generated.py is that module, and explains this.
keep_generated() {
  local file found=''
  while IFS= read -r -d '' file; do
    install -D -m 644 "$file" "$root/opt/generated$1${file#"$recipe/context"}" && found=yes
  done < <(find "$recipe/context" \( -name build -o -name '.?*' \) -prune -o -type f \( -name '*.py' -o -name '*.so' \) -print0 |
    sort -z | comm -z -23 - "$workspace/copied")
  [[ -n $found ]] || return 0
  run /bin/sh -ec 'cd "$(python3 -c "import sysconfig; print(sysconfig.get_path(\"purelib\"))")"
    printf %s "$0" >gateway_generated.py && echo "import gateway_generated" >gateway_generated.pth' "$2"
}

# activate PREFIX SCRIPT: puts an environment first, for the later steps and for the job.
activate() {
  set_env PATH "$1/bin:${vars[PATH]}"
  printf '%s\n' "$2" >"$root/.singularity.d/env/93-environment.sh"
}

# lend_tool NAME [PATH...]: the image need not have it if this host has.
lend_tool() {
  local found
  for found in "$(command -v "$1")" "${@:2}"; do
    if [[ -f $found && -x $found ]]; then lend "$(realpath "$found")" "/gateway/$1" ro && return; fi
  done
  return 1
}

lend_micromamba() { lend_tool micromamba "${MAMBA_EXE:-}" || :; }

lend_uv() { lend_tool uv ~/.local/bin/uv || :; }

# Unlike uv, it cannot be had from an index of Python packages.
lend_pixi() {
  local cached=$downloads/files/pixi-$HOSTTYPE
  if lend_tool pixi ~/.pixi/bin/pixi "$cached" || contain "$root" /bin/sh -c 'command -v pixi' &>/dev/null; then return; fi
  open_downloads files
  if fetch "$PIXI_RELEASE" "$cached.$$" && chmod +x "$cached.$$" && mv "$cached.$$" "$cached"; then lend_tool pixi "$cached"; fi
}
