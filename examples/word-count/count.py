"""Prints the most frequent long words of a text."""

import os
import re
import sys
from collections import Counter
from pathlib import Path

words = re.findall(r"[a-z]+", Path(sys.argv[1]).read_text().lower())
print(f"{len(words)} words, {len(set(words))} distinct")
for word, count in Counter(word for word in words if len(word) > 5).most_common(int(os.environ.get("TOP", 10))):
    print(f"{count:4} {word}")
