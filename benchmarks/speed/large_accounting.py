"""`admin waste` over a million rows, which a stand-in for sacct makes up: no test cluster has run that many jobs."""

import json
import time

import click

from benchmarks.speed.bench import Bench, Command
from benchmarks.speed.report import Report

# Each job has a name of its own and one step, and all ended within the same day. That is the worst case for memory.
_SACCT = r"""#!/bin/bash
for word; do [[ $word != --delimiter=* ]] || mark=${word#*=}; [[ $word != --format=* ]] || columns=${word#*=}; done
awk -v OFS="$mark" -v columns="$columns" -v jobs="$JOBS" -v end="$ENDED" 'BEGIN {
  gsub(/,/, OFS, columns); print columns
  for (id = 1; id <= jobs; id++) {
    held = "billing=4,cpu=4,mem=8192M,node=1" OFS "COMPLETED" OFS "20:00.000"
    print id, "u" id % 900, "research", "batch", "normal", end - 600, end, 600, 60, held, "", "", "", "/home", "job" id
    print id ".batch", "", "research", "", "", end - 600, end, 600, "", held, 1e9, 1, "mem=1000000000", "", "batch"
  }
}'
"""


def waste(bench: Bench, report: Report) -> None:
    jobs = bench.scaled(500_000)
    script = _SACCT.replace("$JOBS", str(jobs)).replace("$ENDED", f"{time.time() - 60:.0f}")
    variables = {"PATH": f"{bench.write('stand-in/sacct', script, 0o755).parent}:/usr/local/bin:/usr/bin:/bin"}
    for by in ("user", "name"):
        figure = bench.run(
            Command(("gateway", "admin", "waste", f"--by={by}", "--since=12h", "--json"), variables=variables)
        )
        if not (rows := json.loads(figure.output)) or rows[0]["cpu_used"] != 50:
            raise click.ClickException(f"admin waste has misread the rows: {rows[:1]}")
        report.at_most(
            f"`admin waste --by {by}` of {2 * jobs:,} rows, in {figure.seconds:.0f} s", figure.megabytes, 300, "MB"
        )
