name: dask
image: python:3.13-slim
build: {pip: ["dask[distributed]"]}
command: python squares.py
workers: 2
launcher: dask
resources: {cpu: 2, memory: 2G, timeout: 10m}
