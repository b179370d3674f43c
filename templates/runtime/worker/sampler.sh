# The first process on each node notes the node's use in the file samples.WORKER. Each line is
#   TIME ATTEMPT SECONDS CPU_PERCENT MEMORY_KB PEAK_MEMORY_KB MEMORY_LIMIT_MB SCRATCH_KB PEAK_SCRATCH_KB [GPU:PERCENT:MB...]
# The percentages are means over SECONDS. The peaks are the attempt's so far, so that thinning the file loses none.

gw_sample_seconds=10
gw_max_samples=720
gw_cgroup_root=/sys/fs/cgroup
declare gw_sampler_pid=''

gw_start_sampler() {
  [[ $gw_role == worker && $gw_process_index == 0 ]] || return 0
  # srun would wait for whatever holds its pipes.
  gw_write_samples </dev/null >/dev/null 2>&1 &
  gw_sampler_pid=$!
  disown "$gw_sampler_pid"
}

gw_stop_sampler() { if [[ -n $gw_sampler_pid ]]; then kill -KILL "$gw_sampler_pid"; fi; } 2>/dev/null

gw_write_samples() {
  trap '' USR1 USR2
  local file=$gw_here/samples.$gw_worker_index pause=$gw_sample_seconds stride=1 readings=0 samples=0 cost=0 cost_before
  local cpu_file='' memory_file='' cpu_ms=0 cpu_before=0 memory_kb=0 peak_memory=0 scratch_kb=0 peak_scratch=0
  local node_cpus=${SLURM_CPUS_ON_NODE:-$gw_cpus} since now gpu_sum=() gpu_readings=() gpu_memory=()
  printf -v since '%(%s)T' -1
  while gw_idle "$pause" && kill -0 $$; do
    if [[ -z ${now:-} ]]; then
      gw_find_counters </proc/self/cgroup
      samples=$(wc -l <"$file") || samples=0
      # The step's counter includes a packer's earlier tasks.
      if [[ -n $gw_packed ]]; then gw_read_cpu_and_memory && cpu_before=$cpu_ms && printf -v since '%(%s)T' -1; fi
    fi
    gw_read_cpu_and_memory
    gw_read_scratch
    gw_read_gpus
    printf -v now '%(%s)T' -1
    if ((++readings >= stride && now > since)); then
      if ((samples >= gw_max_samples)); then gw_thin_samples "$file" && samples=$(((samples + 1) / 2)) stride=$((stride * 2)); fi
      if ((samples < gw_max_samples)) && gw_print_sample $((now - since)) >>"$file"; then ((samples++)); fi
      since=$now cpu_before=$cpu_ms readings=0 gpu_sum=() gpu_readings=()
    fi
    # Rest 200 times as long as the reading took of a core, which it may with many files or processes.
    cost_before=$cost cost=0
    gw_add_cpu_ticks cost "$BASHPID"
    pause=$((2 * (cost - cost_before)))
    if ((pause < 10)); then pause=$gw_sample_seconds; fi
  done
}

# gw_print_sample SECONDS
gw_print_sample() {
  local gpu line="$now $gw_attempt $1 $((cpu_ms > cpu_before ? (cpu_ms - cpu_before) / (10 * $1 * node_cpus) : 0))"
  line+=" $memory_kb $peak_memory $gw_memory_mb $scratch_kb $peak_scratch"
  for gpu in "${!gpu_sum[@]}"; do line+=" $gpu:$((gpu_sum[gpu] / gpu_readings[gpu])):${gpu_memory[gpu]}"; done
  printf '%s\n' "$line"
}

gw_thin_samples() {
  local line
  while read -r line; do
    printf '%s\n' "$line"
    read -r _
  done <"$1" >"$1.new" && mv "$1.new" "$1"
}

# Sets cpu_file and memory_file, where Slurm gives the step a cgroup.
gw_find_counters() {
  local controllers path
  while IFS=: read -r _ controllers path; do
    [[ $path == *step_* ]] || continue
    path=${path%%/task_*}
    if [[ -n $gw_script ]]; then path=${path%%/step_*}; fi # With the steps that it starts.
    case ,$controllers, in
      *,memory,*) memory_file=$gw_cgroup_root/memory$path/memory.stat ;;
      *,cpuacct,*) cpu_file=$gw_cgroup_root/cpuacct$path/cpuacct.usage ;;
      ,,)
        if [[ -r $gw_cgroup_root$path/memory.stat ]]; then memory_file=$gw_cgroup_root$path/memory.stat; fi
        if [[ -r $gw_cgroup_root$path/cpu.stat ]]; then cpu_file=$gw_cgroup_root$path/cpu.stat; fi
        ;;
    esac
  done
}

gw_read_cpu_and_memory() {
  local key value
  if [[ ! -r $cpu_file || ! -r $memory_file ]]; then gw_read_processes; fi
  if [[ -r $cpu_file ]] && read -r key value <"$cpu_file"; then
    if [[ $key == usage_usec ]]; then cpu_ms=$((value / 1000)); else cpu_ms=$((key / 1000000)); fi
  fi
  if [[ -r $memory_file ]]; then
    memory_kb=0
    # Not the page cache, which the kernel takes back when it must.
    while read -r key value; do
      case $key in
        anon | total_rss | total_shmem) ((memory_kb += value / 1024)) ;;
        shmem) [[ $memory_file == "$gw_cgroup_root"/memory/* ]] || ((memory_kb += value / 1024)) ;;
      esac
    done <"$memory_file"
  fi
  if ((memory_kb > peak_memory)); then peak_memory=$memory_kb; fi
}

# Without a cgroup: adds up all that the step's slurmstepd has started.
gw_read_processes() {
  local pid pids key value ticks=0
  local -A name_of parent_of
  gw_find_processes "$PPID"
  memory_kb=0
  for pid in "${pids[@]}"; do
    [[ $pid != "$PPID" ]] || continue
    gw_add_cpu_ticks ticks "$pid"
    while read -r key value _; do
      if [[ $key == RssAnon: ]]; then ((memory_kb += value)) && break; fi
    done <"/proc/$pid/status"
  done
  cpu_ms=$((ticks * 10))
}

# gw_add_cpu_ticks VARIABLE PID: in hundredths of a second, with the children that the process has waited for.
gw_add_cpu_ticks() {
  local line fields
  read -r line <"/proc/$2/stat" || return 0
  read -ra fields <<<"${line##*) }"
  printf -v "$1" %d $((${!1} + fields[11] + fields[12] + fields[13] + fields[14]))
}

gw_read_scratch() {
  if [[ $(timeout -s KILL 5 du -skx "$gw_scratch") =~ ^[0-9]+ ]]; then scratch_kb=${BASH_REMATCH[0]}; fi
  if ((scratch_kb > peak_scratch)); then peak_scratch=$scratch_kb; fi
}

gw_read_gpus() {
  ((${gw_gpus:-0} > 0)) && [[ -n ${CUDA_VISIBLE_DEVICES:-} ]] || return 0
  local gpu percent megabytes
  while IFS=', ' read -r gpu percent megabytes; do
    [[ $gpu:$percent =~ ^[0-9]+:[0-9]+$ ]] || continue
    [[ $megabytes =~ ^[0-9]+$ ]] || megabytes=0
    ((gpu_sum[gpu] += percent, gpu_readings[gpu]++, gpu_memory[gpu] = megabytes))
  done < <(timeout -s KILL 10 nvidia-smi --id="$CUDA_VISIBLE_DEVICES" --format=csv,noheader,nounits \
    --query-gpu=index,utilization.gpu,memory.used)
}
