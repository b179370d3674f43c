"""Prints the share of a list of words that are distinct."""

import json
import sys
from pathlib import Path

words = Path(sys.argv[1]).read_text().split()
print(json.dumps({"words": len(words), "richness": len(set(words)) / len(words)}))
