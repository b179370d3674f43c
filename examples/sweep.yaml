# 2,500 tasks, as three arrays where MaxArraySize is 1001. Follow it with: gateway status sweep --tasks
name: sweep
image: busybox
command: echo "seed $SEED at rate $RATE"
matrix:
  RATE: [0.1, 0.01, 0.001, 0.0001, 0.00001]
  SEED: {range: [0, 500]}
max_parallel: 8
resources: {memory: 256M, timeout: 5m}
