"""One function for each kind of work, with its targets."""

import json
import os
import re
import stat
import subprocess
from collections.abc import Iterable
from pathlib import Path

import yaml

from benchmarks.speed.bench import (
    PEERS,
    PEERS_FOLDER,
    PEERS_PYTHON,
    PYTHON,
    Bench,
    Command,
    Figure,
    cancel_everything,
    full_cluster,
    gateway,
    peer,
)
from benchmarks.speed.history import add_past_jobs
from benchmarks.speed.report import Report

JOB = {"name": "job", "image": "busybox", "command": "true"}
SQLMODEL = Command((PYTHON, "-c", "import sqlmodel"))
SRUNX_COMMAND = Command((PEERS_PYTHON, "/opt/peers/bin/srunx", "sbatch", PEERS_FOLDER / "true.sbatch"))


def _pipeline(bench: Bench, jobs: Iterable[dict[str, object]]) -> Path:
    listed = [{"name": f"job-{index}", **job} for index, job in enumerate(jobs)]
    return bench.write(f"pipeline-{len(listed)}.yaml", {"defaults": {"image": "busybox"}, "jobs": listed})


def _distinct(bench: Bench, count: int) -> Path:
    return _pipeline(bench, ({"command": f"echo {index}"} for index in range(count)))


def _chain(bench: Bench, count: int) -> Path:
    return _pipeline(bench, ({"depends_on": [f"job-{index - 1}"] if index else []} for index in range(count)))


def _sweep(bench: Bench, count: int) -> Path:
    return bench.write(f"sweep-{count}.yaml", JOB | {"matrix": {"INDEX": {"range": [0, count]}}})


def _run_id(bench: Bench, file: Path, home: str, user: str = "alice") -> str:
    return str(json.loads(bench.run(gateway("submit", file, "--json", home=home, user=user)).output)[0]["run_id"])


def start(bench: Bench, report: Report) -> None:
    file = bench.write("job.yaml", JOB)
    job = bench.run(gateway("submit", file, "--wait")).output.strip()
    completion = {"_GATEWAY_COMPLETE": "bash_complete", "COMP_WORDS": "gateway logs j", "COMP_CWORD": "2"}
    light = {
        "`--help`": gateway("--help"),
        "`--version`": gateway("--version"),
        "Completion of a job id": Command(("gateway",), variables=completion),
    }
    offline = {"`validate`": gateway("validate", file), "`render`": gateway("render", file)}
    baselines = {"submitit": Command((PEERS_PYTHON, "-c", "import submitit")), "sqlmodel": SQLMODEL}
    figures = bench.compare(light | offline | baselines)
    assert job in figures["Completion of a job id"].output
    for work in light | offline:
        baseline = "submitit" if work in light else "sqlmodel"
        report.ratio(work, figures[work], 1, f"`import {baseline}`", figures[baseline])


def submit(bench: Bench, report: Report) -> None:
    ours = {
        "gateway": gateway("submit", bench.write("job.yaml", JOB)),
        "tenth": gateway("submit", _sweep(bench, 1000), home="sweeps"),
        "sweep": gateway("submit", _sweep(bench, 10_000), home="sweeps"),
    }
    with full_cluster():
        others = {name: peer(name, "submit", 1) for name in PEERS} | {"sqlmodel": SQLMODEL, "command": SRUNX_COMMAND}
        figures = bench.compare(ours | others, cancel_everything)
    one, sweep = figures["gateway"], figures["sweep"]
    report.beside_peers("Submit one job", figures)
    report.ratio("Submit one job", one, 1.25, "`import sqlmodel`", figures["sqlmodel"])
    report.ratio("", one, 1, "srunx's command", figures["command"])
    report.ratio("", one, 1, "srunx as a library", figures["srunx"])
    report.ratio("Submit a sweep of 10,000", sweep, 2.5, "one job", one)
    report.at_most("", sweep.calls["sbatch"], 10, "sbatch calls")
    report.at_most("", sweep.megabytes, 150, "MB")
    report.grows("Submit a sweep of 10,000", figures["tenth"], sweep)


def library(bench: Bench, report: Report) -> None:
    with full_cluster():
        output = bench.run(Command((PYTHON, Path(__file__).with_name("submitter.py"), 50), "library")).output
        before = _requests_from("alice")
        bench.run(gateway("submit", bench.write("job.yaml", JOB), home="library"))
        requests = _requests_from("alice") - before
    ours, bare = (Figure(float(seconds), 0, 0, "") for seconds in output.split())
    report.ratio("`Gateway.submit` in a running program", ours, 5, "a bare sbatch", bare)
    report.at_most("A submit within a minute of another", requests, 5, "controller RPCs")


def _requests_from(user: str) -> int:
    (count,) = re.findall(rf"^\s*{user}\s.*?count:(\d+)", subprocess.check_output(["sdiag"], text=True), re.MULTILINE)
    return int(count)


def look(bench: Bench, report: Report) -> None:
    with full_cluster():
        bench.run(gateway("submit", bench.write("job.yaml", JOB), home="look"))
        ours = {"`status`": gateway("status", "job", home="look"), "`list`": gateway("list", home="look")}
        figures = bench.compare(ours | {"sqlmodel": SQLMODEL})
    for work in ours:
        report.ratio(f"{work} of one waiting job", figures[work], 1.25, "`import sqlmodel`", figures["sqlmodel"])


def run(bench: Bench, report: Report) -> None:
    image = bench.run(gateway("image", "pull", "busybox")).output.strip()
    ours = gateway("run", bench.write("job.yaml", JOB), home="runs")
    figures = bench.compare({"gateway": ours} | {name: peer(name, "run", image) for name in PEERS}, staggered=True)
    report.beside_peers("Run a container", figures)
    report.ratio("`run` of a container", figures["gateway"], 2.2, "raw Slurm", figures["raw Slurm"])
    report.ratio("", figures["gateway"], 1.25, "submitit", figures["submitit"])


def build(bench: Bench, report: Report) -> None:
    example = Path(__file__).parents[2] / "examples/scikit-learn"
    bench.write("requirements.txt", (example / "requirements.txt").read_text())
    fields = yaml.safe_load((example / "job.yaml").read_text())
    files = {"built": bench.write("built.yaml", fields), "plain": bench.write("plain.yaml", fields | {"build": None})}
    with full_cluster():
        figures = bench.compare({name: gateway("submit", file) for name, file in files.items()}, cancel_everything)
    report.ratio("Submit with a cached `build`", figures["built"], 1.05, "without", figures["plain"])


def history(bench: Bench, report: Report) -> None:
    file, homes = bench.write("job.yaml", JOB), {"none": 0, "tenth": 10_000, "whole": 100_000}
    for home, count in homes.items():
        bench.run(gateway("run", file, home=home))
        bench.run(gateway("sync", home=home))
        if count:
            add_past_jobs(bench.home(home) / "gateway.db", count)
    with full_cluster():
        for words in (("list",), ("status", "job"), ("submit", file)):
            figures = bench.compare({home: gateway(*words, home=home) for home in homes}, cancel_everything)
            work = f"`{words[0]}` with 100,000 past jobs"
            report.ratio(work, figures["whole"], 1.2, "with one", figures["none"])
            report.at_most("", figures["whole"].megabytes, 120, "MB")
            report.grows(work, figures["tenth"], figures["whole"])


def logs(bench: Bench, report: Report) -> None:
    jobs = {}
    for name, size in {"small": "1K", "tenth": "102M", "whole": "1G"}.items():
        file = bench.write("job.yaml", JOB | {"image": "none", "command": f"yes 'a line of the log' | head -c {size}"})
        jobs[name] = bench.run(gateway("submit", file, "--wait", home="logs")).output.strip()
    tails = bench.compare({name: gateway("logs", job, "--tail", 20, home="logs") for name, job in jobs.items()})
    follow = "set -o pipefail; gateway logs --follow $0 | wc -c"
    follows = bench.compare({name: Command(("bash", "-c", follow, job), "logs") for name, job in jobs.items()})
    report.ratio("`logs --tail` of 1 GB", tails["whole"], 1.05, "1 KB", tails["small"])
    report.at_most("`logs --follow` of 1 GB", follows["whole"].megabytes - follows["small"].megabytes, 1, "MB more")
    report.grows("`logs --follow` of 1 GB", follows["tenth"], follows["whole"])


def status(bench: Bench, report: Report) -> None:
    with full_cluster():
        # As bob, so that the jobs of the others do not slow the baseline.
        one = gateway("status", _run_id(bench, bench.write("job.yaml", JOB), "one", "bob"), home="one", user="bob")
        commands = {"one": one}
        for name, count in {"tenth": 1000, "whole": 10_000}.items():
            commands[name] = gateway(
                "status", _run_id(bench, _sweep(bench, count), f"{name}-sweep"), home=f"{name}-sweep"
            )
        waiting = bench.compare(commands)
        queue = subprocess.check_output(["squeue", "--noheader", "--user=alice", "--format=%F"], text=True).split()
        subprocess.run(["scancel", *sorted(queue, key=int)[:-1]], check=True)
        ended = bench.compare({name: commands[name] for name in ("one", "whole")})
        for work, figures in {
            "`status` of 10,000 waiting tasks": waiting,
            "The same, 9,009 of them ended": ended,
        }.items():
            report.ratio(work, figures["whole"], 2.5, "one job", figures["one"])
            report.at_most("", figures["whole"].calls.total(), 2, "Slurm calls")
        report.grows("`status` of 10,000 tasks", waiting["tenth"], waiting["whole"])

        subprocess.run(["scancel", "--user=alice"], check=True)
        commands = {"one": one}
        for name, count in {"tenth": 20, "gateway": 200}.items():
            commands[name] = gateway(
                "status", _run_id(bench, _distinct(bench, count), f"{name}-jobs"), home=f"{name}-jobs"
            )
        figures = bench.compare(commands)
        for name in PEERS:
            ids = re.findall(r"^(?:slurm://\S+/)?\d+$", bench.run(peer(name, "submit", 200)).output, re.MULTILINE)
            figures |= bench.compare({name: peer(name, "status", *ids)})
            subprocess.run(["scancel", *(each.rpartition("/")[2] for each in ids)], check=True)
    report.beside_peers("Status of 200 jobs", figures)
    report.ratio("`status` of 200 jobs", figures["gateway"], 1.3, "one job", figures["one"])
    report.at_most("", figures["gateway"].calls.total(), 2, "Slurm calls")
    report.grows("`status` of 200 jobs", figures["tenth"], figures["gateway"])


def chain(bench: Bench, report: Report) -> None:
    ours = {
        name: gateway("submit", _chain(bench, count), home="chains") for name, count in (("gateway", 50), ("tenth", 5))
    }
    with full_cluster():
        # srunx stays resident until a chain has run, and TorchX has none.
        figures = bench.compare(ours | {name: peer(name, "chain", 50) for name in PEERS[:3]}, cancel_everything)
    report.beside_peers("Submit a chain of 50", figures)
    report.ratio("Submit a chain of 50", figures["gateway"], 2.5, "raw Slurm", figures["raw Slurm"])
    report.grows("Submit a chain of 50", figures["tenth"], figures["gateway"])


def batch(bench: Bench, report: Report) -> None:
    sizes = {"gateway": 200, "tenth": 20}
    ours = {name: gateway("submit", _distinct(bench, count), home="batches") for name, count in sizes.items()}
    with full_cluster():
        figures = bench.compare(ours | {name: peer(name, "submit", 200) for name in PEERS}, cancel_everything)
    fastest = min(PEERS[1:], key=lambda name: figures[name].seconds)
    report.beside_peers("Submit 200 jobs", figures)
    report.ratio("Submit 200 jobs", figures["gateway"], 1.5, "raw Slurm", figures["raw Slurm"])
    report.ratio("", figures["gateway"], 1, f"{fastest}, the fastest peer", figures[fastest])
    report.grows("Submit 200 jobs", figures["tenth"], figures["gateway"])


def files(bench: Bench, report: Report) -> None:
    def count(file: Path, home: str) -> tuple[int, int]:
        with full_cluster():
            bench.run(gateway("submit", file, home=f"{home}-queued"))
        bench.run(gateway("submit", file, "--wait", home=f"{home}-ended"))
        return len(_own_files(bench.home(f"{home}-queued"))), len(_own_files(bench.home(f"{home}-ended")))

    report.files.append(("A job", *map(str, count(bench.write("job.yaml", JOB), "job"))))
    ended = _own_files(bench.home("job-ended"))
    report.at_most("An ended job on disk", len(ended), 12, "inodes")
    report.at_most("", sum(each.st_size for each in ended if not stat.S_ISDIR(each.st_mode)) / 1000, 25, "kB")
    few, more = count(_sweep(bench, 2), "few"), count(_sweep(bench, 12), "more")
    report.files.append(("Each task of a sweep", *(f"{(b - a) / 10:g}" for a, b in zip(few, more, strict=True))))


def _own_files(home: Path) -> list[os.stat_result]:
    """Without the runtime, which is one file for all jobs."""
    found = (path.lstat() for path in home.glob("jobs/**/*"))
    return [each for each in found if each.st_nlink == 1 or stat.S_ISDIR(each.st_mode)]


def wait(bench: Bench, report: Report, minutes: float) -> None:
    """Ten jobs end along the way, and note when. The others never start."""
    figures = []
    for count, seconds in ((100, minutes * 6), (1000, minutes * 60)):
        ends = bench.write(f"ends-{count}", "", 0o666)
        pauses = (f"sleep {seconds * index / 12:.1f}; date +%s.%N >> {ends}" for index in range(1, 11))
        ending: list[dict[str, object]] = [{"image": "none", "command": pause} for pause in pauses]
        later: list[dict[str, object]] = [{"start_at": "now+9h"}] * (count - 10)
        run_id = _run_id(bench, _pipeline(bench, [*ending, *later]), f"wait-{count}")
        waiter = Command((PYTHON, Path(__file__).with_name("waiter.py"), run_id, seconds), f"wait-{count}")
        figures.append(bench.counted(waiter))
        cancel_everything()
    tenth, whole = figures
    delays = (float(seen) - float(at) for seen, at in zip(whole.output.split(), ends.read_text().split(), strict=True))
    work = f"Wait {minutes:g} minutes on 1,000 jobs"
    report.at_most(work, whole.calls.total(), 150, "Slurm calls")
    report.at_most("", max(delays), 5, "s to notice an end")
    report.growth.append(
        (work, *(f"{each.cpu_seconds:.1f} s of CPU, {each.megabytes:.0f} MB" for each in (tenth, whole)))
    )
