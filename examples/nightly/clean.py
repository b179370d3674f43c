"""Prints the reads of a FASTQ file in which every base is known."""

import sys
from pathlib import Path

for read in Path(sys.argv[1]).read_text().splitlines()[1::4]:
    if "N" not in read:
        print(read)
