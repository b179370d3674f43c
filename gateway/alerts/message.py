"""What an alert says, to people and to programs."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from gateway.results import Run, Task, plain
from gateway.store.runtime import call_runtime
from gateway.store.tables import JobRow

_LONGEST_NAME, _LONGEST_VALUES = 100, 300


@dataclass(frozen=True)
class Alert:
    id: str
    event: str
    time: float
    text: str
    attempt: int | None = None
    task: Task | None = None
    node: str | None = None
    command: str = ""
    """It is the one to type next."""

    def fields(self) -> dict[str, Any]:
        task = self.task and {"task": self.task.index, "values": self.task.values}
        time = plain(datetime.fromtimestamp(self.time, UTC))
        own = {"event_id": self.id, "event": self.event, "time": time, "attempt": self.attempt}
        return own | {"node": self.node, "task": task}

    def body(self, url: str, about: Mapping[str, Any]) -> dict[str, Any]:
        given = (url, self.text, self.command, json.dumps({**self.fields(), **about}))
        made = call_runtime("gw_alert_body", given=os.fsencode("".join(f"{each}\0" for each in given)))
        return dict(json.loads(made.stdout))


def heading(name: str, its_id: str, step: JobRow | None = None) -> str:
    return f"{name[:_LONGEST_NAME]} ({its_id})" + (f", step {step.name[:_LONGEST_NAME]}" if step else "")


def describe_task(task: Task) -> str:
    values = ", ".join(f"{name}={value}" for name, value in task.values.items())
    return f"task {task.index} ({values[:_LONGEST_VALUES]})"


def about_job(job: JobRow, run_name: str) -> dict[str, Any]:
    fields = job.to_dict(only=("id", "run_id", "name", "user", "project", "state", "reason", "exit_code"))
    return {"job": fields | {"run_name": run_name, "cluster": job.routed_to or job.cluster}}


def about_run(run: Run) -> dict[str, Any]:
    return {"run": plain(run)}


def failure_id(job: JobRow, run: Sequence[JobRow]) -> str:
    """A run tells of its first failure, and again of the first after each retry. `run` has all of its jobs."""
    until_then = [each.name for each in run if each.created_at <= job.created_at]
    return f"{job.run_id}.failed.{len(until_then) - len(set(until_then))}"
