name: word-count
image: python:3
command: python3 count.py /data/apache-2.0.txt
mounts: ["data:/data:ro"]
environment: {TOP: 3}
resources:
  cpu: 1
  memory: 512M
  timeout: 10m
