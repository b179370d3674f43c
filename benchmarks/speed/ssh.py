"""Commands from the laptop, over a connection that is open, beside the same on login."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

from benchmarks.speed.bench import Bench, Command, cancel_everything, full_cluster, gateway
from benchmarks.speed.report import Report

_FILES = 5000
_DISK = Path("/var/lib/laptop")


def ssh(bench: Bench, report: Report) -> None:
    subprocess.run(["/src/cluster-test/inside/bin/on-laptop"], check=True)
    pid, own = Path("/run/laptop.pid").read_text().strip(), bench.folder / "alice"
    far = bench.write("far", f'#!/bin/sh\nGATEWAY_HOME={own}/home exec gateway "$@"\n', 0o755)
    home = _DISK / own.relative_to("/")
    files = {".config/gateway/config.yaml": f"clusters: {{hpc: {{ssh: login, gateway: {far}}}}}"}
    files |= dict.fromkeys(("small/job.yaml", "large/job.yaml"), "{name: job, image: none, command: 'true'}")
    files |= {f"large/src/package_{n // 50}/module_{n}.py": f"# {n}\n" * 300 for n in range(_FILES)}
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    shutil.copytree(home / "small", own / "small")
    subprocess.run(["chown", "-R", "alice", home, own], check=True)

    def on_laptop(*words: str) -> Command:
        enter = ("nsenter", "--target", pid, "--mount", "--uts", "--net", "setpriv", "--reuid=alice", "--regid=alice")
        inside = ("--clear-groups", "env", "-u", "GATEWAY_SITE_CONFIG", f"--chdir={own}", f"HOME={own}")
        return replace(
            gateway(*words), arguments=(*enter, *inside, f"GATEWAY_HOME={own}/state", "gateway", *words), user="root"
        )

    def sent() -> int:
        return int(Path("/sys/class/net/to-laptop/statistics/rx_bytes").read_text())

    try:
        with full_cluster():
            for words in (("submit", "small/job.yaml"), ("status", "job"), ("list",), ("validate", "small/job.yaml")):
                figures = bench.compare({"laptop": on_laptop(*words), "login": gateway(*words)})
                report.ratio(f"`{words[0]}` over ssh", figures["laptop"], 1.5, "on login", figures["login"])
            bench.run(on_laptop("submit", "large/job.yaml"))
            (home / "large/src/package_0/module_0.py").write_text("changed")
            before = sent()
            bench.run(on_laptop("submit", "large/job.yaml"))
            report.at_most(f"Resubmit {_FILES:,} files, one changed", (sent() - before) / 1e6, 1, "MB sent")
    finally:
        cancel_everything()
        shutil.rmtree(home.parent)
