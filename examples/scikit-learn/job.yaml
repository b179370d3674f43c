name: digits
image: python:3.13-slim
build: {requirements: requirements.txt}
command: python train.py /output/model.joblib
outputs: [{name: model, path: /output/model.joblib}]
resources: {cpu: 2, memory: 1G, timeout: 10m}
