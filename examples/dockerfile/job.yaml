name: wines
build: {dockerfile: Dockerfile}
args: [--trees, 200]
resources: {cpu: 2, memory: 1G, timeout: 10m}
