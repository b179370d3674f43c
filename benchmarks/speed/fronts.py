"""Small tasks that leave something behind, from the command line, from Python and over ssh. Each is timed once."""

import json
from collections.abc import Callable
from pathlib import Path

import yaml

from benchmarks.speed.bench import PYTHON, Bench, Command, gateway
from benchmarks.speed.laptop import open_laptop
from benchmarks.speed.report import Report, seconds
from benchmarks.speed.sweeps import Sweep, checked_sweep

_RUN = "import sys, gateway; sys.exit(any(job.state != 'succeeded' for job in gateway.Gateway().run(sys.argv[1])))"
_OUTPUT = {"outputs": [{"name": "value", "path": "/output/value"}]}
_KEEP = 'echo "$N" >/output/value'


def _with_a_follower(sweep: Sweep) -> list[dict[str, object]]:
    """Only the followers write in the ledger, once they have found their parent's output."""
    parent = sweep.job("busybox") | _OUTPUT | {"name": "parent", "command": _KEEP}
    follows = {
        "depends_on": [{"job": "parent", "each": True}],
        "inputs": [{"job": "parent", "output": "value", "mount": "/value"}],
    }
    return [parent, sweep.job("busybox", 'read -r value </value && [ "$value" = "$N" ]') | follows]


# Each with the files of a task that have to hold its index afterwards.
_KINDS: dict[str, tuple[Callable[[Sweep], list[dict[str, object]]], str | None]] = {
    "do nothing": (lambda sweep: [sweep.job("busybox")], None),
    "print": (lambda sweep: [sweep.job("busybox", 'echo "$N"')], "1.0.out"),
    "keep an output": (lambda sweep: [sweep.job("busybox", _KEEP) | _OUTPUT], "**/value"),
    "keep an output, and as many that follow with `each`": (_with_a_follower, None),
}
_CALLS = {"do nothing": "nothing", "print": "print", "return 10 kB": "return"}


def fronts(bench: Bench, report: Report) -> None:
    tasks = bench.scaled(1000)
    bench.run(gateway("image", "pull", "busybox"))
    with open_laptop(bench) as laptop:
        bench.run(laptop.command("gateway", "list"))  # This opens the connection.
        for kind, (jobs_of, kept) in _KINDS.items():
            text = yaml.safe_dump({"jobs": jobs_of(Sweep.of(bench, tasks))})
            file = bench.write("sweep/job.yaml", text)
            laptop.write({"sweep/job.yaml": text})
            row = [f"{tasks:,} container tasks that {kind}"]
            for command in (
                gateway("submit", file, "--wait"),
                Command((PYTHON, "-c", _RUN, file)),
                laptop.command("gateway", "submit", "sweep/job.yaml", "--wait"),
            ):
                with checked_sweep(bench, tasks):
                    row.append(seconds(bench.run(command)))
                if kept:
                    _check_kept(bench, tasks, kept)
            report.fronts.append(row)
        for kind, work in _CALLS.items():
            with checked_sweep(bench, tasks) as sweep:
                on_login = bench.run(Command(sweep.map(work)))
            with checked_sweep(bench, tasks) as sweep:
                over_ssh = bench.run(laptop.command(*sweep.map(work), folder="sweep"))
            report.fronts.append((f"{tasks:,} calls that {kind}", "", seconds(on_login), seconds(over_ssh)))


def _check_kept(bench: Bench, tasks: int, pattern: str) -> None:
    folder = Path(json.loads(bench.run(gateway("status", "sweep", "--json")).output)[0]["folder"])
    for index in range(tasks):
        found = {file.read_text() for file in folder.glob(f"tasks/{index}/{pattern}") if file.is_file()}
        assert found == {f"{index}\n"}, f"Task {index} of {folder} left {found} in {pattern}."
