name: hello
image: busybox
command: echo "Hello from $(hostname), $WHO"
environment: {WHO: world}
resources: {cpu: 1, memory: 256M, timeout: 5m}
