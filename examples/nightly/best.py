"""Prints the text with the highest score, of those that got one."""

import json
from pathlib import Path

tasks = [json.loads(line) for line in Path("/gateway/values/scores.jsonl").read_text().splitlines()]
scores = {task["values"]["TEXT"]: json.loads(Path(f"/scores/{task['task']}/score.json").read_text()) for task in tasks}
print(max(scores, key=lambda text: scores[text]["richness"]), "is the richest of", len(scores))
