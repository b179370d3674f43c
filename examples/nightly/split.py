"""Prints the words of a text, one on each line."""

import re
import sys
from pathlib import Path

print("\n".join(re.findall(r"[a-z]+", Path(sys.argv[1]).read_text().lower())))
