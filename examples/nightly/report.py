"""Prints a table of the samples that were measured."""

import json
from pathlib import Path

print("sample,reads,gc")
for task in map(json.loads, Path("/gateway/values/figures.jsonl").read_text().splitlines()):
    figures = json.loads(Path(f"/figures/{task['task']}/figures.json").read_text())
    print(task["values"]["SAMPLE"], figures["reads"], figures["gc"], sep=",")
