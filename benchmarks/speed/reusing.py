"""What `reuse` adds to a submit, when the job can read much data or many files, and for a large sweep."""

import os
import shutil

from benchmarks.speed.bench import PEERS_FOLDER, PEERS_PYTHON, Bench, Command, full_cluster, gateway
from benchmarks.speed.report import Report

_GB = 1024**3
_FILES = 50_000
_SAMPLES = 10_000
_NEW = 10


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


def second_night(bench: Bench, report: Report) -> None:
    """Both tools have the results of all samples but a few."""
    folder, count = bench.home("night"), bench.scaled(_SAMPLES)

    def add_samples(names: range) -> None:
        for name in names:
            bench.write(f"alice/night/raw/{name}.fq", f"reads of {name}")
        rows = "".join(f"{name},raw/{name}.fq\n" for name in range(names.stop))
        bench.write("alice/night/sheet.csv", f"SAMPLE,READS\n{rows}")

    folder.mkdir()
    shutil.chown(folder, "alice")
    output = {"name": "bam", "path": "/output/bam", "publish": "results/${{ SAMPLE }}.bam"}
    job = {
        "name": "align",
        "image": "busybox",
        "matrix": "sheet.csv",
        "pack": True,
        "max_parallel": 4,
        "outputs": [output],
    }
    job |= {"command": 'cat "$READS" > /output/bam', "reuse": {"watch": []}}
    submit = gateway("submit", bench.write("alice/night/align.yaml", job), home="nights")
    plain = gateway("submit", bench.write("plain.yaml", {"name": "plain", "image": "busybox", "command": "true"}))
    add_samples(range(count - _NEW))
    bench.run(gateway(*submit.arguments[1:], "--wait", home="nights"))
    bench.run(Command(("cp", "-r", folder / "results", folder / "made")))
    nothing_new = bench.counted(submit)
    report.at_most(f"{count - _NEW:,} samples, none of them new", nothing_new.calls["sbatch"], 0, "calls of sbatch")
    add_samples(range(count - _NEW, count))
    options = ("--dry-run", "--quiet", "--snakefile", PEERS_FOLDER / "Snakefile", "--directory", folder)
    commands = {"plain": plain, "ours": submit, "Snakemake": Command((PEERS_PYTHON, "-m", "snakemake", *options))}
    with full_cluster():
        figures = bench.compare(commands)
    report.ratio(
        f"Submit {count:,} samples, {_NEW} of them new", figures["ours"], 5, "a plain submit", figures["plain"]
    )
    report.ratio("", figures["ours"], 0.5, "Snakemake's dry run", figures["Snakemake"])
