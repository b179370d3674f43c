name: jax
image: python:3.13-slim
build: {pip: [jax]}
command: python total.py
workers: 2
launcher: jax
resources: {cpu: 1, memory: 2G, timeout: 10m}
