# The gateway starts each rank. Change `workers` and nothing else to use more nodes.
name: ddp
image: pytorch/pytorch
command: python train.py
workers: 2
launcher: torch
resources: {cpu: 1, memory: 2G, timeout: 10m}
