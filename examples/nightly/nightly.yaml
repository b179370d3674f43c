# Finds the licence text with the richest vocabulary. "gateway results score --sort richness" shows them all.
name: nightly
params: {FAMILY: "*GPL-"}
defaults:
  image: python:3
  resources: {memory: 256M, timeout: 5m}
jobs:
  - name: fetch
    command: cp /usr/share/common-licenses/$FAMILY* /texts/
    outputs: [{name: texts, path: /texts/}]
    reuse: {watch: []}
  - name: split
    inputs: [{job: fetch, output: texts, mount: /texts}]
    matrix: {TEXT: {glob: "/texts/*"}}
    max_parallel: 2
    command: python3 split.py "$TEXT" > /output/words.txt
    outputs: [{name: words, path: /output/words.txt}]
    reuse: {watch: split.py}
  - name: score
    depends_on: [{job: split, each: true}]
    inputs: [{job: split, output: words, mount: /words.txt}]
    max_parallel: 2
    command: python3 score.py /words.txt | tee -a "$GATEWAY_JOB_METRICS" > /output/score.json
    outputs: [{name: score, path: /output/score.json}]
    reuse: {watch: score.py}
  - name: best
    depends_on: [{job: score, when: ended}]
    inputs: [{job: score, output: score, mount: /scores}]
    command: python3 best.py
    reuse: {watch: best.py}
  - name: alarm
    depends_on: [{job: fetch, when: unsuccessful}]
    command: echo "Nothing was fetched for $FAMILY."
