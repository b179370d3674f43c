# Counts to 90, a step a second, in one-minute attempts. It also survives two failures.
name: resumable
image: busybox
command: |
  state=$GATEWAY_JOB_CHECKPOINT_DIR/step
  step=$(cat "$state" 2>/dev/null || echo 0)
  trap 'echo $step > "$state"; echo "saved at step $step"; exit 1' USR1
  while [ $step -lt 90 ]; do sleep 1; step=$((step + 1)); done
  echo "done in attempt $GATEWAY_JOB_ATTEMPT"
resources: {memory: 256M, timeout: 1m}
checkpoint: {signal: USR1, before: 20s}
retries: {job: 2, memory_factor: 2, timeout_factor: 2, delay: 10s, exit_codes: [75]}
