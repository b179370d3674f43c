# srun starts the ranks, so there is no mpirun. Any image with mpi4py will do.
name: all-reduce
image: fenicsproject/test-env:current-openmpi
command: python3 all_reduce.py
workers: 2
launcher: {type: mpi, processes_per_node: 2}
resources: {cpu: 2, memory: 1G, timeout: 10m}
