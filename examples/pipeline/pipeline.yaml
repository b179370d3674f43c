# Fetches texts, counts each one's words in a sweep, and merges the counts. To run it nightly, see docs/schedules.md.
name: nightly-words
defaults:
  image: busybox
  resources: {memory: 256M, timeout: 10m}
jobs:
  - name: fetch
    command: cp -r source /output/texts
    outputs: [{name: texts, path: /output/texts}]
  - name: count
    matrix: {TEXT: [artistic, bsd, cc0-1.0]}
    max_parallel: 2
    inputs: [{job: fetch, output: texts, mount: /texts}]
    command: sh count.sh "/texts/$TEXT.txt" > /output/words.txt
    outputs: [{name: words, path: /output/words.txt}]
  - name: merge
    inputs: [{job: count, output: words, mount: /counts}]
    command: cat /counts/*/words.txt | awk '{sum += $1} END {print sum, "words in", NR, "texts"}' | tee /output/total.txt
    outputs: [{name: total, path: /output/total.txt}]
