"""Submits through the faults that strike a single command."""

import json
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.chaos.plan import Fault, Submission
from benchmarks.chaos.workspace import PATH, Workspace, finish

TRY_AGAIN = (69, 75, -signal.SIGKILL)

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
[[ $1 != --test-only ]] || exec "$real" "$@"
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


class Submitter:
    """Runs one `gateway submit` at a time, and repeats it with the same key until it has a clear answer."""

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
        job = {"name": name, "jobs": submission.jobs}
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
            if status == 75 and "takes no more of your jobs" in errors:
                self._workspace.log_hit("submit_limit")
                return
            if status == 1 and "quota" in errors:
                status = 75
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
        process = self._workspace.start("gateway", "submit", str(job_file), "--key", key, wrappers=self._wrappers)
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
        journal, was_writing = self._workspace.home / "gateway.db-journal", False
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
