name: two-nodes
image: busybox
command: |
  echo "rank $RANK of $WORLD_SIZE on $(hostname) has GPUs $CUDA_VISIBLE_DEVICES; rank 0 is at $MASTER_ADDR"
workers: 2
launcher: plain
resources: {cpu: 2, memory: 512M, gpu: 2, timeout: 5m}
