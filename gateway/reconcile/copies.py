"""Gets one held copy of a script into Slurm, finds out its id whatever sbatch and its wrappers do, and releases it."""

import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from gateway.context import Context
from gateway.errors import SlurmUnavailableError
from gateway.lifecycle.protocol import NO_COPY, Standing, not_released
from gateway.lifecycle.states import has_ended
from gateway.plan.quoting import log_pattern
from gateway.slurm.backend import Slurm
from gateway.slurm.rows import QueueRow
from gateway.slurm.sbatch import Accepted, Answer, Doubtful, Limited, Rejected, Request
from gateway.slurm.tools import SlurmRefusedError
from gateway.store.tables import JobRow, SubmissionRow
from gateway.util.ids import job_of_part, part_name

_SECOND_LOOK_AFTER = 1.5
# Well within the time for which the controller remembers a job that has ended.
_LISTING_KEEPS = 20

Releases = dict[str, Standing | None]
"""It has Slurm's answer for each job that got one, by id: None if it let the job go, or else why it did not."""


def request_for(job: JobRow, part: int, submission: SubmissionRow, dependencies: Sequence[str]) -> Request:
    name = part_name(job.id, part)
    options = list(submission.sbatch_options)
    exports = {}
    if job.layout.is_sweep:
        throttle = f"%{submission.max_parallel}" if submission.max_parallel and not job.layout.is_packed else ""
        log = log_pattern(job.folder, f"slurm-logs/{part}.%a.log")
        options += [f"--job-name={name}", f"--array={job.layout.slurm_array(part)}{throttle}", f"--output={log}"]
        exports = {"GATEWAY_ARRAY": str(part), "GATEWAY_FIRST_TASK": str(job.layout.first_task(part))}
    account = submission.sbatch_account
    return Request(name, job.files.script, tuple(options), tuple(dependencies), account=account, exports=exports)


class HeldCopies:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.just_submitted: set[str] = set()
        """These ids are known to be ours without another look."""
        self._listing: dict[str, list[QueueRow]] | None = None
        self._listed_at = 0.0
        self._seen: dict[str, QueueRow] = {}
        self._ids_hold = False
        self._routes_elsewhere = False
        self._kill_on_invalid_dependency = True

    def submit(self, request: Request) -> Answer:
        answer = self._submit(request)
        if isinstance(answer, Rejected) and request.dependencies and self._kill_on_invalid_dependency:
            # Some sites forbid the option. A refresh then cancels what can never start.
            self._kill_on_invalid_dependency = False
            answer = self._submit(request)
        if isinstance(answer, Accepted):
            self.just_submitted.add(answer.slurm_id)
        return answer

    def submit_together(self, requests: Sequence[Request]) -> dict[str, str | None]:
        """Returns each copy's id by name, or None where one may yet land. What is left out has not reached Slurm.

        A wrapper may mix up or refuse calls that overlap, so only the controller's listing is believed.
        """
        tried = {} if self._routes_elsewhere else self._overlap(requests)
        try:
            found = {name: self.find(name, again=index == 0) for index, name in enumerate(tried)}
        except SlurmUnavailableError:
            return dict.fromkeys(tried)
        self.just_submitted.update(filter(None, found.values()))
        return {name: copy for name, copy in found.items() if copy or isinstance(tried[name], Accepted | Doubtful)}

    def is_listed(self, job: JobRow, part: int, slurm_id: str) -> bool:
        if slurm_id in self.just_submitted:
            return True
        return any(row.slurm_id == slurm_id for row in self._list().get(part_name(job.id, part), ()))

    def rows_of(self, slurm_ids: Collection[str]) -> dict[str, QueueRow]:
        """Asks Slurm only if these new copies were not seen on the way."""
        with suppress(SlurmUnavailableError):
            if not all(slurm_id in self._seen for slurm_id in slurm_ids):
                self._list(again=True)
        return {slurm_id: self._seen[slurm_id] for slurm_id in slurm_ids if slurm_id in self._seen}

    def find(self, name: str, *, again: bool = False) -> str | None:
        """Returns the oldest live copy, or else one that somebody cancelled, since a cancel is never undone."""
        copies = self._list(again=again).get(name)
        return min(copies, key=lambda row: (has_ended(row.state), int(row.slurm_id))).slurm_id if copies else None

    def _overlap(self, requests: Sequence[Request]) -> dict[str, Answer]:
        """Runs sbatch calls at once, but only those with the same options: the listing cannot show a swap."""
        alike = defaultdict(list)
        for request in requests:
            alike[request.options, request.dependencies, request.account].append(request)
        tried: dict[str, Answer] = {}
        at_once = self._context.config.site.slurm.submits_at_once
        for group in (group for group in alike.values() if len(group) > 1):
            answers = self._send(group, at_once)
            tried |= zip((request.name for request in group), answers, strict=False)
            if not all(isinstance(answer, Accepted) for answer in answers):
                break
        return tried

    def _list(self, *, again: bool = False) -> dict[str, list[QueueRow]]:
        if self._listing is None or again or time.monotonic() - self._listed_at > _LISTING_KEEPS:
            self._listed_at = time.monotonic()
            self._listing = None
            by_name = defaultdict(list)
            for row in self._context.slurm().jobs():
                by_name[row.name].append(row)
                self._seen[row.slurm_id] = row
            self._listing = by_name
        return self._listing

    def _send(self, requests: Sequence[Request], at_once: int = 1) -> list[Answer]:
        adjusted = [replace(each, kill_on_invalid_dependency=self._kill_on_invalid_dependency) for each in requests]
        return self._context.slurm().submit_held(adjusted, at_once)

    def _submit(self, request: Request) -> Answer:
        (answer,) = self._send([request])
        if isinstance(answer, Limited):
            return answer
        if isinstance(answer, Accepted):
            return self._check_id(request.name, answer)
        # A wrapper can fail, and sbatch can time out, after the controller has taken the job.
        with suppress(SlurmUnavailableError):
            for pause in (0, _SECOND_LOOK_AFTER) if isinstance(answer, Doubtful) else (0,):
                time.sleep(pause)
                if copy := self.find(request.name, again=True):
                    return Accepted(copy)
            return replace(answer, unlisted=True) if isinstance(answer, Doubtful) else answer
        return answer

    def _check_id(self, name: str, answer: Accepted) -> Answer:
        """A wrapper may print any number. Slurm's own sbatch is believed once one of its ids has held."""
        elsewhere = answer.cluster not in (None, self._context.route or self._context.cluster)
        if not elsewhere and self._ids_hold and answer.clean:
            return Accepted(answer.slurm_id)
        listed = None if elsewhere else self._look_up(answer.slurm_id)
        if listed and listed.name == name:
            self._ids_hold = not self._wrapped
            self._seen[answer.slurm_id] = listed
            return Accepted(answer.slurm_id)
        try:
            copy = self.find(name, again=True)
        except SlurmUnavailableError as error:
            self._ids_hold = answer.clean and not self._wrapped  # Or each further job would wait for squeue to fail.
            return answer if self._ids_hold else Doubtful(str(error).rstrip("."))
        if copy:
            return Accepted(copy)
        if elsewhere:
            self._routes_elsewhere = True
            return answer
        # A wrapper may have swapped two of our scripts, which is passing trouble.
        if listed and listed.held_by_user and not self._context.load([job_of_part(listed.name)]):
            return Rejected(
                f"its job {listed.slurm_id} has another name than the one given, by which the gateway knows its jobs. "
                f'Ask an administrator to leave job names alone. If that is this job, run "scancel {listed.slurm_id}".'
            )
        return Doubtful(f"sbatch printed the id {answer.slurm_id}, but Slurm lists no such job", unlisted=True)

    @cached_property
    def _wrapped(self) -> bool:
        return self._context.slurm().is_wrapped()

    def _look_up(self, slurm_id: str) -> QueueRow | None:
        """Asks for one job, which costs the controller little however many it has."""
        with suppress(SlurmUnavailableError):
            return next((row for row in self._context.slurm().jobs(slurm_id) if row.slurm_id == slurm_id), None)
        return None


def release(context: Context, jobs: Sequence[JobRow], just_submitted: Collection[str]) -> Releases:
    answers: Releases = {}
    for routed_to in {job.routed_to for job in jobs}:
        group = [job for job in jobs if job.routed_to == routed_to]
        with suppress(SlurmUnavailableError):
            refusals = _release_on(context.on(routed_to).slurm(), group, just_submitted)
            answers |= {job.id: refusals.get(job.id) for job in group}
    return answers


def _release_on(slurm: Slurm, jobs: Sequence[JobRow], just_submitted: Collection[str]) -> dict[str, Standing]:
    """Returns the jobs that Slurm goes on holding."""
    due = {claim: job for job in jobs for claim in job.claims[job.released :] if claim != NO_COPY}
    refusal = None
    if all(slurm_id in just_submitted for slurm_id in due) and not (refusal := _try_release(slurm, list(due))):
        return {}
    # By now an id may belong to another job, or the job may be running already.
    if not (held := _held(slurm, due, also_by_admin=bool(refusal))) or not (refusal := _try_release(slurm, held)):
        return {}
    return {due[each].id: not_released(each, refusal) for each in _held(slurm, due, also_by_admin=True)}


def _held(slurm: Slurm, due: dict[str, JobRow], *, also_by_admin: bool) -> list[str]:
    rows = (row for row in slurm.jobs() if row.held_by_user or (also_by_admin and row.reason == "JobHeldAdmin"))
    ours = {row.slurm_id for row in rows if row.slurm_id in due and due[row.slurm_id].owns(row.slurm_id, row.name)}
    return sorted(ours)


def _try_release(slurm: Slurm, slurm_ids: Sequence[str]) -> str | None:
    """Slurm releases all that it can, also when it refuses some."""
    try:
        slurm.release(slurm_ids)
    except SlurmRefusedError as error:
        return f"{str(error).rstrip('.')}."
    return None
