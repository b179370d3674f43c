name: ray
image: python:3.13-slim
build: {pip: [ray]}
command: python squares.py
workers: 2
launcher: ray
resources: {cpu: 2, memory: 4G, timeout: 10m}
