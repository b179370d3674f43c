"""What `reuse` adds to a submit, when the job can read much data or many files."""

import os

from benchmarks.speed.bench import Bench, Command, gateway
from benchmarks.speed.report import Report

_GB = 1024**3
_FILES = 50_000


def _mounting(bench: Bench, name: str, sizes: list[int], *, reuse: bool = True) -> Command:
    folder = bench.folder / f"reuse-{name}"
    folder.mkdir()
    for number, size in enumerate(sizes):
        file = folder / f"{number // 500}/{number}"
        file.parent.mkdir(exist_ok=True)
        file.touch()
        os.truncate(file, size)
    job = {"name": name, "image": "busybox", "command": "true", "base": "none", "mounts": [f"{folder}:/data:ro"]}
    return gateway("submit", bench.write(f"{name}.yaml", job | {"reuse": reuse}), home="reuse")


def reuse(bench: Bench, report: Report) -> None:
    """The first submit, which reads the files, is timed once. Later ones find the job's result, and reuse it."""
    bench.run(gateway("image", "pull", "busybox", home="reuse"))
    without = _mounting(bench, "without", [], reuse=False)
    cases = {
        "200 GB in 200 sparse files": _mounting(bench, "large", [_GB] * 200),
        "200 GB in 4,000 sparse files": _mounting(bench, "middling", [_GB // 20] * 4000),
        f"{_FILES:,} small files": _mounting(bench, "small", [1000] * _FILES),
    }
    for work, command in cases.items():
        first = bench.run(command)
        bench.run(gateway("wait", first.output.strip(), home="reuse"))
        plain, later = bench.compare({"without": without, "with": command}).values()
        most = 1 if "GB" in work else 5
        report.at_most(f"Submit with `reuse` and {work}", first.seconds - plain.seconds, most, "s more at first")
        report.at_most("", later.seconds - plain.seconds, most, "s more later")
