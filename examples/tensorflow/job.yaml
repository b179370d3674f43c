name: tensorflow-step
image: tensorflow/tensorflow:2.20.0
command: python step.py
workers: 2
launcher: tensorflow
resources: {cpu: 1, memory: 2G, timeout: 10m}
