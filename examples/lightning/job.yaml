# Lightning starts a process for each device itself. With GPUs, give resources.gpu and leave out processes_per_node.
name: lightning
image: python:3.13-slim
build: {pip: [lightning]}
command: python train.py
workers: 2
launcher: {type: lightning, processes_per_node: 2}
resources: {cpu: 2, memory: 3G, timeout: 10m}
