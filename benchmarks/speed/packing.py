"""Packed sweeps of small tasks, from the submit to the reported end. Each is timed once."""

import subprocess
from dataclasses import replace
from pathlib import Path

from benchmarks.speed.bench import Bench, Command, Figure, gateway
from benchmarks.speed.report import Report, time_and_memory
from benchmarks.speed.sweeps import checked_sweep

_SLEEP_SECONDS = 2


def _run(bench: Bench, image: str, tasks: int) -> tuple[Figure, Path]:
    with checked_sweep(bench, tasks) as sweep:
        figure = bench.run(gateway("submit", bench.write("sweep/job.yaml", sweep.job(image)), "--wait", home=image))
    return figure, bench.home(image) / "jobs" / figure.output.strip()


def pack(bench: Bench, report: Report) -> None:
    image, tasks = bench.run(gateway("image", "pull", "busybox")).output.strip(), bench.scaled(2000)
    ours, folder = _run(bench, "busybox", tasks)
    with checked_sweep(bench, tasks) as sweep:
        container = ("apptainer", "exec", "--bind", sweep.ledger, image)
        theirs = bench.run(sweep.in_hyperqueue("program", *container, *sweep.command()))
    report.ratio(f"{tasks:,} container tasks", ours, 1 / 8, "HyperQueue", theirs)
    report.at_most("", sum(1 for _ in folder.glob("tasks/**/*")) / tasks, 2, "inodes for each")


def pack_bare(bench: Bench, report: Report) -> None:
    tasks = bench.scaled(2000)
    ours, _ = _run(bench, "none", tasks)
    with checked_sweep(bench, tasks) as sweep:
        theirs = bench.run(sweep.in_hyperqueue("program", *sweep.command()))
    report.ratio(f"{tasks:,} tasks with no container", ours, 2, "HyperQueue", theirs)


def pack_map(bench: Bench, report: Report) -> None:
    calls = bench.scaled(2000)
    with checked_sweep(bench, calls) as sweep:
        ours = bench.run(Command(sweep.map("nothing"), "map"))
    with checked_sweep(bench, calls) as sweep:
        theirs = bench.run(sweep.in_hyperqueue("call", sweep.ledger))
    report.ratio(f"`Executor.map` of {calls:,} calls", ours, 1 / 8, "HyperQueue", theirs)


def pack_growth(bench: Bench, report: Report) -> None:
    few, many = bench.scaled(10_000), bench.scaled(100_000)
    ran, looked = [], []
    for tasks in (few, many):
        home = f"growth-{tasks}"
        with checked_sweep(bench, tasks) as sweep:
            submitted = bench.run(gateway("submit", bench.write("sweep/job.yaml", sweep.job("none")), home=home))
            waited = bench.run(gateway("wait", job := submitted.output.strip(), home=home))
        ran.append(replace(waited, seconds=submitted.seconds + waited.seconds))
        looked.append(bench.run(gateway("status", job, home=home)))
    work, growth = f"Run {many:,} packed tasks, and `wait`", (ran[1].seconds / many) / (ran[0].seconds / few)
    report.at_most(work, growth, 1.3, f"\N{MULTIPLICATION SIGN} the time for each of {few:,}")
    report.at_most("", ran[1].megabytes, 150, "MB")
    report.growth.append((work, *map(time_and_memory, ran)))
    report.grows(f"`status` of {many:,} packed tasks that have ended", *looked)


def whole_nodes(bench: Bench, report: Report) -> None:
    """The job says only what a task needs. Its tasks sleep, so all that Slurm bills can be busy on a small machine."""
    bench.run(gateway("image", "pull", "busybox"))
    needs = {"queue": "standard", "resources": {"cpu": 1, "memory": "100M", "timeout": "1m"}, "max_parallel": None}
    with checked_sweep(bench, bench.scaled(640)) as sweep:
        file = bench.write("sweep/job.yaml", sweep.job("busybox", f"sleep {_SLEEP_SECONDS}") | needs)
        job = bench.run(gateway("submit", file, "--wait")).output.strip()
    idle = 100 * (1 - sweep.tasks * _SLEEP_SECONDS / _billed_cpu_seconds(job))
    report.at_most(f"{sweep.tasks} tasks of `sleep {_SLEEP_SECONDS}` on whole nodes", idle, 15, "% of billed CPUs idle")


def _billed_cpu_seconds(job: str) -> int:
    """Adds up every attempt of every packer. The gateway has confirmed their ends with accounting."""
    sacct = ["sacct", "--allusers", "--allocations", "--duplicates", "--noheader", "--starttime=now-1day"]
    return sum(map(int, subprocess.check_output([*sacct, f"--name={job}", "--format=CPUTimeRAW"]).split()))
