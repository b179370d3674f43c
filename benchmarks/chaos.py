"""Submits jobs through seeded faults, and counts from the jobs' own side effects whether each ran exactly once.

Run it as root on the test cluster's login host. docs/performance.md has the method and the command.
"""

import json
import os
import pwd
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from enum import StrEnum, auto
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import click

PATH = "/usr/local/bin:/usr/bin:/bin"
EXIT_CODES = (0, 0, 0, 1, 3, 42)
TRY_AGAIN = (69, 75, -signal.SIGKILL)
SUBMISSIONS_PER_RESTART = 50
# An srun that starts as the controller stops may sleep for over two minutes before it asks again.
SECONDS_TO_DRAIN = 300
RESTART = "controller_restart"


class Fault(StrEnum):
    KILL_AT_RANDOM = auto()
    KILL_IN_TRANSACTION = auto()
    KILL_AFTER_SBATCH = auto()
    KILL_BEFORE_RELEASE = auto()
    KILL_AFTER_RELEASE = auto()
    TIMEOUT_AFTER_ACCEPTANCE = auto()
    LATE_LANDING = auto()
    GARBLED_OUTPUT = auto()


# The gateway builds its programs' environment, so a fault is armed by a file beside the wrapper. Whoever fires a fault
# removes that file, and logs a hit only once the harm is done.
WRAPPER_START = """#!/bin/bash
here=${0%/*}
fault='' chance=0
[[ ! -e $here/armed ]] || read -r fault chance <"$here/armed"
hit() { rm -f "$here/armed"; echo "$fault" >>"$here/../hits"; }
"""
WRAPPERS = {
    "sbatch": r"""
if [[ $fault == late_landing ]]; then
  rm "$here/armed"
  touch "$here/../in-flight/$$"
  land() {
    sleep $((2 + chance % 8))
    if "$real" "$@" >>"$here/../accepted"; then echo "$fault" >>"$here/../hits"; fi
    rm "$here/../in-flight/$$"
  }
  set -m  # A process group of its own, so that the request outlives the sbatch that sent it.
  land "$@" </dev/null &>/dev/null &
  echo 'sbatch: error: Batch job submission failed: Socket timed out on send/recv operation' >&2
  exit 1
fi
id=$("$real" "$@") || exit
echo "$id" >>"$here/../accepted"
case $fault in
  kill_after_sbatch) hit; kill -KILL "$PPID" ;;
  timeout_after_acceptance) hit; exec sleep 30 ;;
  garbled_output)
    hit
    case $((chance % 4)) in
      0) printf '\xff\xfe\x00 lost in transit\n' ;;
      1) printf 'Core hours left:\n%s\n' $((id - 1)) ;;
      2) echo 'site wrapper: cannot write the audit log' >&2; exit 1 ;;
      3) ;;
    esac ;;
  *) echo "$id" ;;
esac
""",
    "scontrol": r"""
case $1:$fault in
  release:kill_before_release) hit; kill -KILL "$PPID" ;;
  release:kill_after_release) "$real" "$@" || exit; hit; kill -KILL "$PPID" ;;
  *) exec "$real" "$@" ;;
esac
""",
}


@dataclass(frozen=True)
class Submission:
    name: str
    exit_code: int
    faults: tuple[tuple[Fault, int], ...]
    """Each with a number below 1000 that picks its moment or its variant."""
    outage: float | None
    """For how long the controller stops as this submission begins."""

    @property
    def outcome(self) -> tuple[str, str | None, int]:
        return ("failed", "exit_code", self.exit_code) if self.exit_code else ("succeeded", None, 0)


def plan(seed: int, count: int) -> list[Submission]:
    """Half meet a fault, dealt from a deck so that a short run has every kind. A quarter of those meet a second."""
    rng = random.Random(seed)
    restarts = rng.sample(range(count), max(1, count // SUBMISSIONS_PER_RESTART))
    deck: list[Fault | None] = []
    submissions = []
    for number in range(count):
        deck = deck or rng.sample([*Fault, *[None] * len(Fault)], 2 * len(Fault))
        faults = [first] if (first := deck.pop()) else []
        if faults and rng.random() < 0.25:
            faults.append(rng.choice(list(Fault)))
        chances = tuple((fault, rng.randrange(1000)) for fault in faults)
        outage = rng.uniform(1, 4) if number in restarts else None
        submissions.append(Submission(f"chaos-{number}", rng.choice(EXIT_CODES), chances, outage))
    return submissions


class Workspace:
    """A fresh folder of alice's, with a GATEWAY_HOME of its own."""

    def __init__(self) -> None:
        self.account = pwd.getpwnam("alice")
        self.root = self._give(Path(tempfile.mkdtemp(prefix="chaos-", dir=self.account.pw_dir)))
        self.database = self.root / "state" / "gateway.db"
        self.effects, self.in_flight = self.folder("effects"), self.folder("in-flight")
        self.hits, self.accepted = self.write("hits", ""), self.write("accepted", "")
        self.site = self.write("site.yaml", "slurm: {command_timeout: 2s}\n")

    def _give(self, path: Path) -> Path:
        os.chown(path, self.account.pw_uid, self.account.pw_gid)
        return path

    def folder(self, name: str) -> Path:
        (self.root / name).mkdir()
        return self._give(self.root / name)

    def write(self, name: str | Path, text: str) -> Path:
        (self.root / name).write_text(text)
        return self._give(self.root / name)

    def log_hit(self, kind: str) -> None:
        with self.hits.open("a") as hits:
            hits.write(f"{kind}\n")

    def start_gateway(self, *arguments: str, wrappers: Path | None = None) -> subprocess.Popen[str]:
        return subprocess.Popen(
            ["gateway", *arguments],
            user=self.account.pw_uid,
            group=self.account.pw_gid,
            extra_groups=[],
            cwd=self.root,
            env={
                "PATH": f"{wrappers}:{PATH}" if wrappers else PATH,
                "HOME": self.account.pw_dir,
                "GATEWAY_HOME": str(self.database.parent),
                "GATEWAY_SITE_CONFIG": str(self.site),
            },
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def ask_gateway(self, *arguments: str) -> list[dict[str, Any]] | None:
        """None when the command gave no answer."""
        output, errors = finish(self.start_gateway(*arguments, "--json"), time.monotonic() + SECONDS_TO_DRAIN)
        click.echo(errors, err=True, nl=False)
        return json.loads(output) if output else None

    def live_slurm_jobs(self) -> dict[str, str]:
        """Names by Slurm id."""
        rows = (line.split("|") for line in as_root("squeue", "--noheader", "--format=%A|%j|%Z").splitlines())
        return {slurm_id: name for slurm_id, name, folder in rows if Path(folder).is_relative_to(self.root)}


def as_root(*arguments: str) -> str:
    return subprocess.run(arguments, check=True, stdout=subprocess.PIPE, text=True, timeout=120).stdout


def finish(process: subprocess.Popen[str], deadline: float) -> tuple[str, str]:
    try:
        return process.communicate(timeout=max(0, deadline - time.monotonic()))
    except subprocess.TimeoutExpired:
        process.kill()
        return process.communicate()


class Controller:
    """Restarts slurmctld in the background, one restart at a time."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._turn = threading.Lock()

    def restart(self, outage: float) -> None:
        with self._turn:
            try:
                as_root("clusterctl", "stop", "slurmctld")
                time.sleep(outage)
            finally:
                as_root("clusterctl", "start", "slurmctld")
            self._workspace.log_hit(RESTART)


class Submitter:
    """Runs one `gateway submit` at a time, and repeats it with the same key until it exits 0."""

    def __init__(self, workspace: Workspace, number: int, deadline: float) -> None:
        self.printed_ids: dict[str, set[str]] = {}
        self.errors: list[str] = []
        self.commands = 0
        self._workspace, self._deadline = workspace, deadline
        self._usual_seconds = 1.0
        self._wrappers = workspace.folder(f"bin-{number}")
        for command, body in WRAPPERS.items():
            script = f"{WRAPPER_START}real={shutil.which(command, path=PATH)}{body}"
            workspace.write(self._wrappers / command, script).chmod(0o755)

    def submit(self, submission: Submission) -> None:
        name, faults = submission.name, list(submission.faults)
        effect = f'echo "$GATEWAY_JOB_ID" >>{self._workspace.effects / name}; exit {submission.exit_code}'
        job = {"name": name, "image": "none", "command": effect, "resources": {"timeout": "10m"}}
        job_file = self._workspace.write(f"{name}.json", json.dumps(job))
        armed = self._wrappers / "armed"
        while time.monotonic() < self._deadline:
            if faults:
                self._workspace.write(armed, "{} {}\n".format(*faults[0]))
            status, output, errors = self._try(job_file, name, *(faults[0] if faults else (None, 0)))
            if faults and not armed.exists():
                faults.pop(0)
            armed.unlink(missing_ok=True)
            self.printed_ids.setdefault(name, set()).update(output.split())
            if status not in (0, *TRY_AGAIN):
                self.errors.append(f"{name}: exit {status}: {errors.strip()}")
            if status not in TRY_AGAIN:
                return
            if status > 0:
                time.sleep(1)
        self.errors.append(f"{name}: not confirmed within --time-limit")

    def _try(self, job_file: Path, key: str, fault: Fault | None, chance: int) -> tuple[int, str, str]:
        began = time.monotonic()
        self.commands += 1
        process = self._workspace.start_gateway("submit", str(job_file), "--key", key, wrappers=self._wrappers)
        if fault is Fault.KILL_AT_RANDOM:
            # The first half of a command's life is Python's imports.
            with suppress(subprocess.TimeoutExpired):
                process.wait(self._usual_seconds * (0.5 + chance / 2000))
            self._kill(process, fault)
        elif fault is Fault.KILL_IN_TRANSACTION:
            self._await_transaction(process, 1 + chance % 3)
            self._kill(process, fault)
        output, errors = finish(process, self._deadline)
        if fault is None and process.returncode == 0:
            self._usual_seconds = time.monotonic() - began
        return process.returncode, output, errors

    def _await_transaction(self, process: subprocess.Popen[str], count: int) -> None:
        """Returns once the process has been seen to open SQLite's journal `count` times, or has ended."""
        journal, was_writing = Path(f"{self._workspace.database}-journal"), False
        while process.poll() is None and time.monotonic() < self._deadline:
            writing = journal.exists() and has_open(process.pid, journal)
            count -= writing and not was_writing
            if count == 0:
                return
            was_writing = writing
            time.sleep(0.001)

    def _kill(self, process: subprocess.Popen[str], fault: Fault) -> None:
        process.kill()
        if process.wait() == -signal.SIGKILL:
            (self._wrappers / "armed").unlink()
            self._workspace.log_hit(fault)


def has_open(pid: int, path: Path) -> bool:
    with suppress(OSError):
        return any(descriptor.readlink() == path for descriptor in Path(f"/proc/{pid}/fd").iterdir())
    return False


def submit_all(workspace: Workspace, submissions: list[Submission], processes: int, deadline: float) -> list[Submitter]:
    waiting: SimpleQueue[Submission] = SimpleQueue()
    for submission in submissions:
        waiting.put(submission)
    controller = Controller(workspace)
    submitters = [Submitter(workspace, number, deadline) for number in range(processes)]
    restarts = []

    def work(submitter: Submitter) -> None:
        with suppress(Empty):
            while submission := waiting.get_nowait():
                if submission.outage and time.monotonic() < deadline:
                    restarts.append(background.submit(controller.restart, submission.outage))
                submitter.submit(submission)

    with ThreadPoolExecutor() as background, ThreadPoolExecutor(processes) as pool:
        try:
            list(pool.map(work, submitters))
        finally:
            with suppress(Empty):  # After Ctrl-C, no new submission begins.
                while waiting.get_nowait():
                    pass
    for restart in restarts:
        restart.result()
    return submitters


def drain(workspace: Workspace) -> None:
    """Lets the late requests land and the jobs end, with `gateway sync` as the only help."""
    deadline = time.monotonic() + SECONDS_TO_DRAIN
    while time.monotonic() < deadline:
        landed = not any(workspace.in_flight.iterdir())
        if workspace.ask_gateway("sync") == [] and landed and not workspace.live_slurm_jobs():
            return
        time.sleep(1)


def integrity_problems(database: Path) -> list[str]:
    try:
        with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as connection:
            return [verdict for (verdict,) in connection.execute("PRAGMA integrity_check") if verdict != "ok"]
    except sqlite3.Error as error:
        return [str(error)]


def find_misses(
    workspace: Workspace, submissions: list[Submission], submitters: list[Submitter]
) -> dict[str, list[str]]:
    # Before `list`, which would cancel a spare copy that `sync` had left.
    live = workspace.live_slurm_jobs()
    jobs = workspace.ask_gateway("list", "--all") or []
    committed = {job["slurm_job_id"] for job in jobs}
    printed = {name: ids for submitter in submitters for name, ids in submitter.printed_ids.items()}
    lost, twice, wrong = [], [], []
    for submission in submissions:
        if submission.name not in printed:
            continue  # The time limit came first, which counts as a failed submission.
        name, effect = submission.name, workspace.effects / submission.name
        runs = effect.read_text().split() if effect.exists() else []
        if not runs:
            lost.append(name)
        if len(runs) > 1:
            twice.append(f"{name}: as {', '.join(runs)}")
        own = {job["id"]: (job["state"], job["reason"], job["exit_code"]) for job in jobs if job["name"] == name}
        if list(own.values()) != [submission.outcome] or not set(own) == set(runs) == printed[name]:
            wrong.append(f"{name}: planned {submission.outcome}, listed {own}, ran {runs}, printed {printed[name]}")
    return {
        "lost": lost,
        "run_twice": twice,
        "wrong_final_states": wrong,
        "spare_copies_left": [f"{name}: {slurm_id}" for slurm_id, name in live.items() if slurm_id not in committed],
        "failed_submissions": [error for submitter in submitters for error in submitter.errors],
        "integrity_problems": integrity_problems(workspace.database),
    }


def show(report: dict[str, dict[str, int]]) -> None:
    for heading, counts in report.items():
        click.echo(heading.replace("_", " ").capitalize())
        for name, count in counts.items():
            click.echo(f"  {name.replace('_', ' '):<26}{count:>6}")


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--seed", default=1, help="Fixes the faults and the exit codes, but not the timing.")
@click.option("--submissions", "count", type=click.IntRange(1), default=500, help="How many jobs to submit.")
@click.option("--processes", type=click.IntRange(1), default=8, help="How many submit at once.")
@click.option("--time-limit", type=click.IntRange(1), default=1800, help="Seconds after which submitting stops.")
@click.option("--json", "as_json", is_flag=True, help="Print the counts as JSON.")
def main(seed: int, count: int, processes: int, time_limit: int, as_json: bool) -> None:
    if os.geteuid() != 0 or not shutil.which("clusterctl"):
        raise click.UsageError('This stops slurmctld, so it runs only under "./cluster-test/cluster exec root".')
    began, workspace, submissions = time.monotonic(), Workspace(), plan(seed, count)
    click.echo(f"Working in {workspace.root}", err=True)
    try:
        submitters = submit_all(workspace, submissions, processes, began + time_limit)
        drain(workspace)
        misses = find_misses(workspace, submissions, submitters)
    finally:
        if left := workspace.live_slurm_jobs():
            as_root("scancel", *left)
    hits = Counter(workspace.hits.read_text().split())
    report = {
        "run": {
            "seed": seed,
            "submissions": count,
            "processes": processes,
            "submit_commands": sum(submitter.commands for submitter in submitters),
            "copies_slurm_accepted": len(workspace.accepted.read_text().split()),
            "seconds": round(time.monotonic() - began),
        },
        "faults_that_hit": {str(kind): hits[kind] for kind in (*Fault, RESTART)},
        "misses": {kind: len(found) for kind, found in misses.items()},
    }
    for kind, found in misses.items():
        for miss in found[:10]:
            click.echo(f"{kind}: {miss}", err=True)
    click.echo(json.dumps(report)) if as_json else show(report)
    sys.exit(1 if any(misses.values()) else 0)


if __name__ == "__main__":
    main()
