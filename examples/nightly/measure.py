"""Prints how many reads a sample has, and their share of G and C."""

import json
import sys
from pathlib import Path

reads = Path(sys.argv[1]).read_text().split()
bases = "".join(reads)
print(json.dumps({"reads": len(reads), "gc": round((bases.count("G") + bases.count("C")) / len(bases), 2)}))
