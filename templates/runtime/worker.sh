# One process of the job, as srun starts it on a node.

worker() {
  local out=/dev/null err=/dev/null
  if [[ -n $logs ]]; then out=$logs/$attempt.$worker_index.out err=$logs/$attempt.$worker_index.err; fi
  stopping='' program=''
  trap 'stopping=1 interrupted=1; if [[ -n $program ]]; then terminate "$program"; fi' TERM
  trap leave_scratch EXIT
  setup >&2
  check_node
  make_scratch

  local kills_before
  kills_before=$(out_of_memory_kills)
  if [[ -z $stopping ]]; then
    # A background process would ignore INT and QUIT.
    (trap - INT QUIT; become "${command[@]}") >>"$out" 2>>"$err" </dev/null &
    program=$!
    await "$program" 2>/dev/null
  fi
  if [[ -n $stopping ]]; then
    entry stopped_worker "worker=$worker_index"
    exit 143
  fi
  if (($(out_of_memory_kills) > kills_before)); then fail out_of_memory 137; fi
  ((status != 0)) || exit 0
  if [[ -n $contained && $status == 255 && $(tail -c 2000 "$err") =~ FATAL:[^\ ]*\ +([^$'\n']*) ]]; then
    cannot_launch "Apptainer said: ${BASH_REMATCH[1]}"
  fi
  fail exit_code "$status"
}

# fail REASON STATUS [WORDS]
fail() {
  entry failed "worker=$worker_index" "reason=$1" "exit=$2" -- "${3:-}"
  exit "${2:-125}"
}

cannot_launch() { fail launch_failed '' "$1"; }

check_node() {
  local path
  for path in "${needs[@]}"; do
    [[ -e $path ]] || cannot_launch "$path does not exist on $node. Keep it on a file system that compute nodes share."
  done
  [[ -n $contained ]] || return 0
  [[ -e $folder/image ]] || cannot_launch "The image $(readlink "$folder/image") does not exist on $node."
  command -v "$(find_apptainer)" >/dev/null ||
    cannot_launch "Apptainer is not on $node. Set apptainer.path or apptainer.setup in the site file."
}

# srun would report such a kill as exit 1, and a parent that outlives its child would not report it at all.
out_of_memory_kills() {
  local controllers path file key count
  while IFS=: read -r _ controllers path; do
    [[ $path == *step_* ]] || continue
    case ,$controllers, in
      *,memory,*) file=/sys/fs/cgroup/memory$path/memory.oom_control ;;
      ,,) file=/sys/fs/cgroup$path/memory.events ;;
      *) continue ;;
    esac
    [[ -r $file ]] || continue
    while read -r key count; do
      if [[ $key == oom_kill ]]; then echo "$count" && return; fi
    done <"$file"
  done </proc/self/cgroup
  echo 0
}
