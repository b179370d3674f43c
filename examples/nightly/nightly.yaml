# Cleans each lane's reads, merges the lanes of each sample, and publishes a table. The reads are made up.
# Add a row to sheet.csv or replace a file in raw/, and submit it again: only what that touches runs.
name: nightly
params: {RESULTS: results}
defaults:
  image: python:3
  resources: {memory: 256M, timeout: 5m}
jobs:
  - name: clean
    matrix: sheet.csv
    command: python3 clean.py "$READS" > /output/lane.txt
    outputs: [{name: reads, path: /output/lane.txt}]
    reuse: {watch: clean.py}
  - name: merge
    depends_on: [{job: clean, by: SAMPLE}]
    inputs: [{job: clean, output: reads, mount: /lanes}]
    command: cat /lanes/*/lane.txt > /output/sample.txt
    outputs: [{name: reads, path: /output/sample.txt, publish: "${{ RESULTS }}/${{ SAMPLE }}.txt"}]
    reuse: {watch: []}
  - name: measure
    depends_on: [{job: merge, each: true}]
    inputs: [{job: merge, output: reads, mount: /sample.txt}]
    command: python3 measure.py /sample.txt | tee -a "$GATEWAY_JOB_METRICS" > /output/figures.json
    outputs: [{name: figures, path: /output/figures.json}]
    reuse: {watch: measure.py}
  - name: report
    depends_on: [{job: measure, when: ended}]
    inputs: [{job: measure, output: figures, mount: /figures}]
    command: python3 report.py > /output/report.csv
    outputs: [{name: report, path: /output/report.csv, publish: "${{ RESULTS }}/report.csv"}]
    reuse: {watch: report.py}
