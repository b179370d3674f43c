# torchrun starts the ranks. It finds the nodes, its rank and the address in the environment.
name: ddp-torchrun
image: pytorch/pytorch
command: torchrun train.py
workers: 2
launcher: plain
resources: {cpu: 1, memory: 2G, timeout: 10m}
