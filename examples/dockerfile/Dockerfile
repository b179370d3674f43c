FROM python:3.13-slim
RUN apt-get update && apt-get install --yes --no-install-recommends time && rm -rf /var/lib/apt/lists/*
WORKDIR /app
COPY requirements.txt .
RUN pip install --no-cache-dir -r requirements.txt
COPY train.py .
ENTRYPOINT ["time", "--format", "took %e s and %M kB", "python", "train.py"]
CMD ["--help"]
