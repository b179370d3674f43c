# Which code a job has. The gateway runs this at the submission, and a job with a live base folder again when it starts.

# gw_note_source FOLDER FILE: FILE gets "COMMIT clean" or "COMMIT dirty", and FILE.diff the change that is not committed.
# A file that git does not track counts if it is a program's code or settings, and so not if it is a result.
gw_note_source() (
  local commit file tree=clean new=$2.$$.$RANDOM code=('*.'{py,R,r,jl,m,pl,lua,js,sql,sh,bash,sbatch,c,h,cc,cpp,hpp,cu,f90,rs,go,java,yaml,yml,toml})
  local diff=(diff --binary --no-color --no-ext-diff --no-textconv --src-prefix=a/ --dst-prefix=b/) untracked=0
  umask 077
  cd -- "$1" && commit=$(gw_git rev-parse --verify --quiet HEAD) || return 0
  {
    # Better no note than one that says "clean" wrongly.
    gw_git "${diff[@]}" --relative HEAD -- . || (($? == 141)) || : >"$new.failed"
    while ((untracked++ < 100)) && IFS= read -rd '' file; do
      gw_git "${diff[@]}" --no-index -- /dev/null "$file"
    done < <(gw_git ls-files -z --others --exclude-standard -- "${code[@]}" '*Makefile')
  } | head -c 20000000 >"$new"
  if [[ -e $new.failed ]]; then rm -f "$new" "$new.failed" && return; fi
  if [[ -s $new ]]; then tree=dirty && mv -f "$new" "$2.diff"; fi
  echo "$commit $tree" >"$new" && mv -f "$new" "$2"
) 2>/dev/null

gw_describe_source() { gw_git -C "$1" describe --tags --long --match '*[0-9]*' 2>/dev/null || :; }

# A Mac has no timeout command.
gw_git() {
  set -- git --no-optional-locks -c core.fsmonitor= "$@"
  if command -v timeout >/dev/null; then timeout 30 "$@"; else "$@"; fi
}

# The first attempt or task to start does it. The file "live-base" names the folder, if the gateway has found a commit.
gw_note_live_source() {
  local base
  [[ -e $gw_folder/live-base ]] && command -v git >/dev/null && ln -sT "$gw_slurm_id" "$gw_folder/source.noted" 2>/dev/null || return 0
  IFS= read -rd '' base <"$gw_folder/live-base"
  gw_note_source "$base" "$gw_folder/source.started"
}
