"""Holds what the gateway reports against what the jobs themselves left behind."""

import re
import sqlite3
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.chaos.plan import Submission
from benchmarks.chaos.workspace import Workspace

MISSES = (
    "lost",
    "completed_twice",
    "wrong_states",
    "wrong_futures",
    "left_waiting",
    "failed_submissions",
    "integrity_problems",
)


class Effect(NamedTuple):
    job_id: str
    attempt: int
    exit_code: int
    on_full_disk: bool
    """Only a call notes it, since it has yet to store its result."""


@dataclass(frozen=True)
class Report:
    """What the gateway says of one try of a job, or of one of its tasks."""

    job_id: str
    folder: Path
    shown: Mapping[str, Any]

    def was_cut_off(self, effect: Effect) -> bool:
        """Its node was taken between the program's last line and the record of its end. Nobody can know of that end."""
        record = self.folder / "record"
        return record.exists() and not re.search(rf"^@ \d+ {effect.attempt} ended", record.read_text(), re.MULTILINE)

    def had_no_room(self, effect: Effect) -> bool:
        """The call came to its end, and then failed because its result could not be stored."""
        return effect.on_full_disk and self.shown["attempts"][effect.attempt - 1]["state"] == "failed"


class Audit:
    def __init__(self, workspace: Workspace, submissions: Sequence[Submission]) -> None:
        self._workspace, self._submissions = workspace, submissions
        self.misses: dict[str, list[str]] = {kind: [] for kind in MISSES}
        self.counts: Counter[str] = Counter()

    def run(self, printed_ids: Mapping[str, set[str]], answers: Mapping[tuple[str, int], str]) -> None:
        # Before `list`, which would cancel a spare copy that `sync` had left.
        self.misses["left_waiting"] += [f"In Slurm: {each}" for each in self._workspace.live_slurm_jobs().items()]
        jobs = self._workspace.ask_gateway("list", "--all") or []
        self.misses["left_waiting"] += [f"{job['id']}: {job['message']}" for job in jobs if not job["ended_at"]]
        reports = self._reports(jobs)
        for submission in self._submissions:
            names = {job["name"] for job in submission.jobs}
            own = [job for job in jobs if job["name"] in names]
            printed = printed_ids.get(submission.name, set())
            if len({job["run_id"] for job in own}) != 1 or not printed <= {job["id"] for job in own}:
                self.misses["wrong_states"].append(f"{submission.name}: printed {printed}, and lists {own}")
            for unit in submission.units:
                self._check(unit, reports.get(unit, []))
                if submission.is_map and unit in reports:
                    self._check_future(unit, reports[unit][0], answers.get(unit))
        if (early := self._workspace.root / "too-early").exists():
            self.misses["wrong_states"] += [f"{each} ran before its parent" for each in early.read_text().split()]
        self.misses["integrity_problems"] += integrity_problems(self._workspace.home / "gateway.db")

    def _reports(self, jobs: Sequence[Mapping[str, Any]]) -> dict[tuple[str, int], list[Report]]:
        """Oldest first."""
        found: dict[tuple[str, int], list[Report]] = {}
        for job in self._details([job["id"] for job in sorted(jobs, key=lambda job: job["created_at"])]):
            folder = Path(job["folder"])
            if job["tasks"] is None:
                found.setdefault((job["name"], 0), []).append(Report(job["id"], folder, job))
            for task in job["task_list"] if job["tasks"] else ():
                place = folder / f"tasks/{task['index']}"
                tries = found.setdefault((job["name"], task["index"]), [])
                if not (tries and tries[-1].shown == task and task["state"] == "succeeded"):  # Taken over by a retry.
                    tries.append(Report(job["id"], place, task))
        return found

    def _details(self, job_ids: Sequence[str]) -> Iterator[Mapping[str, Any]]:
        yield from self._workspace.ask_gateway("status", "--tasks", *job_ids) or ()

    def _effects(self, unit: tuple[str, int]) -> list[Effect]:
        file = self._workspace.effects / "{}.{}".format(*unit)
        lines = map(str.split, file.read_text().splitlines() if file.exists() else ())
        return [Effect(job_id, int(attempt), int(code), bool(full)) for job_id, attempt, code, *full in lines]

    def _check_future(self, unit: tuple[str, int], report: Report, answer: str | None) -> None:
        """It must say what the gateway says of the first try, which `_check` holds against the effects."""
        shown, index = report.shown, unit[1]
        failed = f"failed {index} as {shown['reason']}"
        if shown["state"] == "succeeded":
            right = [f"returned {index} in attempt {len(shown['attempts'])}"]
        elif shown["exit_code"] == 1 and any(effect.on_full_disk for effect in self._effects(unit)):
            right = [f"raised {index}", failed]
        else:
            right = [f"raised {index}" if shown["exit_code"] == 1 else failed]
        self.counts.update(calls=1, calls_that_crashed=(shown["exit_code"] or 0) > 1)
        if answer not in right:
            self.misses["wrong_futures"].append(f"{report.job_id}, call {index}: {answer}, in place of {right[0]}")

    def _check(self, unit: tuple[str, int], reports: Sequence[Report]) -> None:
        name, effects = "{}.{}".format(*unit), self._effects(unit)
        by_id = {report.job_id: report for report in reports}
        no_room = [each for each in effects if each.job_id in by_id and by_id[each.job_id].had_no_room(each)]
        completed = [effect for effect in effects if effect.exit_code == 0 and effect not in no_room]
        earlier, last = completed[:-1], completed[-1] if completed else None
        cut_off = [each for each in earlier if each.job_id in by_id and by_id[each.job_id].was_cut_off(each)]
        self.counts.update(jobs_and_tasks=1, cut_off_at_the_end=len(cut_off), results_without_room=len(no_room))
        if last is None:
            self.misses["lost"].append(f"{name}: {[report.shown['message'] for report in reports]}")
        if len(earlier) > len(cut_off):
            self.misses["completed_twice"].append(f"{name}: {effects}")
        if last and not (reports and reports[-1].job_id == last.job_id and reports[-1].shown["state"] == "succeeded"):
            self.misses["wrong_states"].append(f"{name} completed as {last}, and does not read succeeded")
        for report in reports:
            self.counts.update(f"attempts_{each['reason']}" for each in report.shown["attempts"] if each["reason"])
            if not _is_true(report.shown, [effect for effect in effects if effect.job_id == report.job_id]):
                self.misses["wrong_states"].append(f"{report.job_id}, {name}: {report.shown['attempts']}, {effects}")


def _is_true(shown: Mapping[str, Any], effects: Sequence[Effect]) -> bool:
    last = next((effect for effect in effects if effect.attempt == len(shown["attempts"])), None)
    if last is None:
        # A full disk keeps a job from starting, and then its children never run.
        return shown["reason"] in ("launch_failed", "dependency_failed")
    if last.on_full_disk and shown["state"] == "failed":
        return True
    expected = ("failed", "exit_code", last.exit_code) if last.exit_code else ("succeeded", None, 0)
    return bool((shown["state"], shown["reason"], shown["exit_code"]) == expected)


def integrity_problems(database: Path) -> list[str]:
    try:
        with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as connection:
            return [verdict for (verdict,) in connection.execute("PRAGMA integrity_check") if verdict != "ok"]
    except sqlite3.Error as error:
        return [str(error)]
