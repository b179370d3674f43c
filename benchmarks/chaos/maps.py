"""The programs that each submit one `Executor.map`, and follow its futures while faults strike the cluster."""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks.chaos.plan import Submission
from benchmarks.chaos.workspace import Workspace, finish


class Maps:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._callers: dict[str, subprocess.Popen[str]] = {}

    def start(self, submission: Submission) -> None:
        (job,) = submission.jobs
        file = self._workspace.write(f"{submission.name}.json", json.dumps(job))
        caller = Path(__file__).with_name("caller.py")
        self._callers[job["name"]] = self._workspace.start(sys.executable, str(caller), str(file))

    def answers(self, deadline: float) -> dict[tuple[str, int], str]:
        """By the name and the task. A program that has not ended by the deadline is killed, and gives none."""
        found: dict[tuple[str, int], str] = {}
        while self._callers:
            name, caller = self._callers.popitem()
            output, errors = finish(caller, deadline)
            self._workspace.log_errors(errors)
            found |= {(name, index): answer for index, answer in enumerate(json.loads(output or "[]"))}
        return found
