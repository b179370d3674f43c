"""Commands from the laptop, over a connection that is open, beside the same on login."""

import shutil
import subprocess
from pathlib import Path

from benchmarks.speed.bench import Bench, full_cluster, gateway
from benchmarks.speed.laptop import open_laptop
from benchmarks.speed.report import Report

_FILES = 5000


def ssh(bench: Bench, report: Report) -> None:
    files = dict.fromkeys(("small/job.yaml", "large/job.yaml"), "{name: job, image: none, command: 'true'}")
    files |= {f"large/src/package_{n // 50}/module_{n}.py": f"# {n}\n" * 300 for n in range(_FILES)}
    with open_laptop(bench) as laptop, full_cluster():
        laptop.write(files)
        shutil.copytree(laptop.disk / "small", bench.home("small"))
        subprocess.run(["chown", "-R", "alice", bench.home("small")], check=True)
        for words in (("submit", "small/job.yaml"), ("status", "job"), ("list",), ("validate", "small/job.yaml")):
            figures = bench.compare({"laptop": laptop.command("gateway", *words), "login": gateway(*words)})
            report.ratio(f"`{words[0]}` over ssh", figures["laptop"], 1.5, "on login", figures["login"])
        submit_large = laptop.command("gateway", "submit", "large/job.yaml")
        bench.run(submit_large)
        laptop.write({"large/src/package_0/module_0.py": "changed"})
        before = _bytes_sent()
        bench.run(submit_large)
        report.at_most(f"Resubmit {_FILES:,} files, one changed", (_bytes_sent() - before) / 1e6, 1, "MB sent")


def _bytes_sent() -> int:
    return int(Path("/sys/class/net/to-laptop/statistics/rx_bytes").read_text())
