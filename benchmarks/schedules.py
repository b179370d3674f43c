"""Runs the gateway through many random schedules of commands, faults and kills, against a Slurm in memory.

    python -m benchmarks.schedules [--count 10000] [--seed 0] [--processes N]

Exits with 1, and prints the steps, if a job starts twice, is lost or is reported wrongly.
"""

import argparse
import logging
import os
import sys
import time
import traceback
from collections import Counter
from functools import partial
from multiprocessing import Pool

from tests.unit.model.machine import run_schedules

SCHEDULES_PER_SEED = 100


def run_batch(batch: tuple[int, int], *, shrink: bool) -> Counter[str] | str:
    """The totals, or what went wrong."""
    seed, count = batch
    logging.disable()
    try:
        return run_schedules(count, seed, shrink=shrink)
    except Exception:
        return f"{traceback.format_exc()}\nTo see it again: --seed {seed} --count {count}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=10_000, help="how many schedules to run")
    parser.add_argument("--seed", type=int, default=0, help=f"rises by one every {SCHEDULES_PER_SEED} schedules")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--no-shrink", action="store_true", help="print a failing schedule without shortening it")
    options = parser.parse_args()
    if min(options.count, options.processes) < 1:
        parser.error("--count and --processes must be at least 1.")
    counts = (min(left, SCHEDULES_PER_SEED) for left in range(options.count, 0, -SCHEDULES_PER_SEED))
    totals: Counter[str] = Counter()
    began, failures = time.monotonic(), 0
    with Pool(options.processes) as pool:
        run = partial(run_batch, shrink=not options.no_shrink)
        for result in pool.imap_unordered(run, enumerate(counts, options.seed)):
            if isinstance(result, str):
                print(result, file=sys.stderr)
                failures += 1
                continue
            totals += result
            rate = totals["schedules"] / (time.monotonic() - began)
            print(
                ", ".join(f"{count:,} {name}" for name, count in totals.items()), f"({rate:.1f} a second)", flush=True
            )
    print(f"Failed batches: {failures}." if failures else "No job started twice, was lost or was reported wrongly.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
