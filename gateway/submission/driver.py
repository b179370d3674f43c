"""Takes the steps of `lifecycle/protocol.py` for the jobs of a run: claims, commits, and releases."""

import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gateway.context import Context
from gateway.errors import SlurmUnavailableError
from gateway.lifecycle.protocol import (
    NO_COPY,
    WATCH_FOR_SPARES,
    Claim,
    ParentNotReady,
    Phase,
    Progress,
    RuledOut,
    Step,
    rejected_with,
)
from gateway.lifecycle.states import Reason, State
from gateway.slurm.sbatch import Accepted, Doubtful, Limited, Rejected, Request
from gateway.slurm.tools import SlurmRefusedError
from gateway.store import history, queries
from gateway.store.archive import save_outcomes, write_folder
from gateway.store.database import Session
from gateway.store.folders import JobFolder
from gateway.store.tables import JobRow, RunRow, SubmissionRow
from gateway.submission.copies import HeldCopies, request_for
from gateway.submission.parents import Parents, arrays_are_done, independent_batches, parents_of, slurm_dependency
from gateway.util.ids import part_name

SMALLEST_OVERLAPPED = 16
"""Fewer jobs go to sbatch one by one, and so get their Slurm ids in the file's order."""

Obstacle = Limited | Doubtful
"""It stops the jobs that come after, too."""


class Driver:
    """The caller holds the run's lock. That only keeps spare copies few: the claim is what makes a job run once."""

    def __init__(self, context: Context, session: Session, run: RunRow, *, just_recorded: Collection[str] = ()) -> None:
        """Notes that the run's unfinished jobs are in doubt. That has to be committed before `drive`."""
        self._context, self._run, self._copies = context, run, HeldCopies(context)
        everyone = queries.jobs_of_run(session, run.id)
        self._jobs = [job for job in everyone if job.state == State.CREATED]
        self._submissions: dict[str, SubmissionRow] = queries.submissions_of(session, (job.id for job in self._jobs))
        self._parents: dict[str, Parents] = parents_of(session, (job.id for job in self._jobs))
        self._progress = {
            job.id: Progress(
                job.parts, (), job.released, job.in_doubt and job.id not in just_recorded, job.cancel_requested
            )
            for job in self._jobs
        }
        self._obstacle: Obstacle | None = None
        # Until some of it may have been released, a run is accepted or rejected whole.
        self._all_or_nothing = len(self._jobs) == len(everyone) and not any(job.claims for job in self._jobs)
        for job in self._jobs:
            job.in_doubt = True

    def drive(self) -> Obstacle | None:
        # The first goes alone, which shows whether Slurm takes any.
        for batch in (self._jobs[:1], *independent_batches(self._jobs[1:], self._parents)):
            for job in batch:
                folder = write_folder(self._context.config.home, self._run, job, self._submissions[job.id])
                self._progress[job.id] = replace(self._progress[job.id], claims=folder.claims(job.parts))
            if len(batch) >= SMALLEST_OVERLAPPED and not self._obstacle:
                self._submit_together(batch)
            for job in batch:
                if not self._claim_every_part(job):
                    self._reject_whole(job)
                    return None
        if self._jobs:
            self._release(self._commit())
        return self._obstacle

    def _claim_every_part(self, job: JobRow) -> bool:
        """False if Slurm rejected the job, and with it the run."""
        while (progress := self._progress[job.id]).next_step not in (Step.RELEASE, Step.NONE):
            if isinstance(progress.refusal, Rejected) and self._all_or_nothing:
                return False
            try:
                self._progress[job.id] = self._take_step(job, progress)
            except SlurmUnavailableError as error:
                self._progress[job.id] = progress.refused(Doubtful(str(error).rstrip(".")))
        if isinstance(progress.refusal, Obstacle):
            self._obstacle = progress.refusal
        elif isinstance(progress.refusal, Rejected | RuledOut):
            # For its own children, further down this run.
            job.state = State.FAILED if isinstance(progress.refusal, Rejected) else State.CANCELLED
        return True

    def _take_step(self, job: JobRow, progress: Progress) -> Progress:
        if progress.next_step is Step.CLAIM_NO_COPY:
            return _claim(job, progress, NO_COPY)
        # At a submit limit a copy may still be found, and may be the very one that fills the limit.
        if progress.next_step is Step.LOOK_UP_BY_NAME and not isinstance(self._obstacle, Doubtful):
            found = self._copies.find(part_name(job.id, len(progress.claims)))
            return _claim(job, progress, Claim.of(found)) if found else progress.not_found()
        request = self._obstacle or self._request(job)
        if not isinstance(request, Request):
            return progress.refused(request)
        answer = self._copies.submit(request)
        if isinstance(answer, Accepted):
            return _claim(job, progress, Claim.of(answer.slurm_id, answer.cluster))
        return progress.refused(answer, by_sbatch=True)

    def _submit_together(self, batch: Sequence[JobRow]) -> None:
        """A head start for the plain cases. Any job that gets no claim here is then tried alone."""
        jobs = {job.id: job for job in batch if job.parts == 1 and self._progress[job.id].phase is Phase.READY}
        try:
            requests = [request for job in jobs.values() if isinstance(request := self._request(job), Request)]
        except SlurmUnavailableError:
            return
        for job_id, slurm_id in self._copies.submit_together(requests).items():
            progress = self._progress[job_id]
            self._progress[job_id] = (
                _claim(jobs[job_id], progress, Claim.of(slurm_id)) if slurm_id else replace(progress, in_doubt=True)
            )

    def _request(self, job: JobRow) -> Request | RuledOut | ParentNotReady:
        """For the job's next part."""
        claims, submission = self._progress[job.id].claims, self._submissions[job.id]
        dependencies = slurm_dependency(self._parents[job.id], self._ids_in_slurm)
        if not isinstance(dependencies, list):
            return dependencies
        # One array at a time, so that the limit holds across them.
        if submission.max_parallel and claims and self._copies.is_listed(job, claims[-1].slurm_id):
            dependencies.append(f"afterany:{claims[-1].slurm_id}")
        return request_for(job, len(claims), submission, dependencies)

    def _ids_in_slurm(self, parent: JobRow, when: str) -> list[str] | None:
        claims = self._progress[parent.id].claims if parent.id in self._progress else ()
        slurm_ids = [claim.slurm_id for claim in claims] or parent.claims
        forgotten = [part for part, each in enumerate(slurm_ids) if not self._copies.is_listed(parent, each)]
        if len(slurm_ids) < parent.parts or (forgotten and not arrays_are_done(self._context, parent, forgotten, when)):
            return None
        return [each for part, each in enumerate(slurm_ids) if part not in forgotten]

    def _commit(self) -> list[JobRow]:
        """Copies the claims into the database. Returns the jobs of which Slurm has something."""
        with self._context.database.transaction() as session:
            jobs = [job for job in queries.jobs_by_id(session, self._progress) if job.state == State.CREATED]
            for job in jobs:
                _record(session, job, replace(self._progress[job.id], cancel_requested=job.cancel_requested))
        save_outcomes(self._context.database, [job.id for job in jobs if job.state != State.CREATED])
        return [job for job in jobs if job.state == State.CREATED and job.slurm_job_id]

    def _release(self, jobs: list[JobRow]) -> None:
        released: list[str] = []
        for routed_to in {job.routed_to for job in jobs}:
            group = [job for job in jobs if job.routed_to == routed_to]
            with suppress(SlurmUnavailableError):
                self._release_on(routed_to, [job for job in group if not (job.hold_requested or job.cancel_requested)])
                released += [job.id for job in group]
        with self._context.database.transaction() as session:
            for job in queries.jobs_by_id(session, released):
                job.released = len(job.claims)
                if job.state == State.CREATED and job.released == job.parts:
                    history.set_state(job, State.QUEUED, Reason.HELD if job.hold_requested else None, None)
                    job.slurm_state = "PENDING"

    def _release_on(self, routed_to: str | None, jobs: list[JobRow]) -> None:
        slurm = self._context.slurm(routed_to)
        due = {claim: job for job in jobs for claim in job.claims[job.released :] if claim != NO_COPY}
        if due.keys() <= self._copies.just_submitted:
            with suppress(SlurmRefusedError):
                slurm.release(list(due))
                return
        # By now an id may belong to another job, or the job may be running already.
        rows = (row for row in slurm.jobs() if row.held_by_user and row.slurm_id in due)
        held = sorted({row.slurm_id for row in rows if due[row.slurm_id].owns(row.slurm_id, row.name)})
        with suppress(SlurmRefusedError):
            slurm.release(held)
            return
        for slurm_id in held:
            # A job that stays held is shown as held.
            with suppress(SlurmRefusedError):
                slurm.release([slurm_id])

    def _reject_whole(self, culprit: JobRow) -> None:
        """The database goes first. After a kill, claims alone would read as a run that was partly accepted."""
        folders = {job.id: JobFolder(Path(job.folder)) for job in self._jobs if Path(job.folder).is_dir()}
        held = {
            job_id: claim for job_id, folder in folders.items() if (claim := folder.claimed() or NO_COPY) != NO_COPY
        }
        rejected = replace(self._progress[culprit.id], claims=()).standing()
        bystander = rejected._replace(message=rejected_with(culprit.name))
        with self._context.database.transaction() as session:
            if run := queries.run_by_id(session, self._run.id):
                run.key = None  # Nothing ran, so the key is free for the mended file.
            for job in (job for job in queries.jobs_by_id(session, self._progress) if job.state == State.CREATED):
                job.routed_to = held.get(job.id, NO_COPY).cluster
                if self._progress[job.id].in_doubt or job.id in held:
                    job.watch_until = time.time() + WATCH_FOR_SPARES
                history.end_unrun(session, job, *(rejected if job.id == culprit.id else bystander))
        for folder in folders.values():
            folder.claim(NO_COPY)
            folder.mark("cancelled")
        save_outcomes(self._context.database, list(self._progress))


def _claim(job: JobRow, progress: Progress, claim: Claim) -> Progress:
    return progress.claimed(JobFolder(Path(job.folder)).claim(claim, len(progress.claims)))


def _record(session: Session, job: JobRow, progress: Progress) -> None:
    job.claims = [claim.slurm_id for claim in progress.claims]
    job.in_doubt = progress.in_doubt and len(job.claims) < job.parts
    if progress.in_doubt:
        job.watch_until = time.time() + WATCH_FOR_SPARES
    if job.slurm_ids and job.slurm_job_id is None:
        job.slurm_job_id, job.routed_to = job.claims[0], progress.claims[0].cluster
        history.note(session, job, "submitted", f"As Slurm job {progress.claims[0]}.")
    if job.slurm_ids and isinstance(progress.refusal, RuledOut):
        job.doomed = progress.refusal.message
    standing = progress.standing()
    if standing.state.ended:
        history.end_unrun(session, job, *standing)
        return
    if len(job.claims) < job.parts and job.reason != standing.reason:
        history.note(session, job, standing.reason, standing.message)
    history.set_state(job, *standing)


def resume(context: Context, run_id: str) -> Obstacle | None:
    """Goes on with a run that was cut short. The caller holds its lock."""
    with context.database.transaction() as session:
        run = queries.run_by_id(session, run_id)
        driver = run and Driver(context, session, run)
    return driver.drive() if driver else None


def catch_up(context: Context, *, held_back: bool) -> None:
    """Resumes the runs that were cut short. With `held_back`, also those that a submit limit stopped."""
    with context.database.transaction() as session:
        jobs = queries.jobs_in_state(session, [State.CREATED], context.cluster)
    runs: dict[str, list[JobRow]] = defaultdict(list)
    for job in jobs:
        if held_back or _has_loose_end(job) or job.reason != Reason.SUBMIT_LIMIT:
            runs[job.run_id].append(job)
    # One refusal speaks for the other runs in the same queue and project.
    full: set[tuple[str | None, str | None]] = set()
    by_age = list(runs.values())
    # A run that sbatch never confirms goes to the back, so that it keeps no other waiting.
    by_doubt = sorted(by_age, key=lambda run: max(job.watch_until or 0 for job in run))
    # A child that went before its parent gets another turn.
    for run in by_doubt if by_doubt == by_age else by_doubt + by_age:
        first = run[0]
        lock, place = context.database.lock(first.run_id), (first.queue, first.project)
        if (place in full and not any(map(_has_loose_end, run))) or not lock.try_acquire():
            continue
        try:
            obstacle = resume(context, first.run_id)
        finally:
            lock.release()
        if isinstance(obstacle, Doubtful):
            return
        if obstacle:
            full.add(place)


def _has_loose_end(job: JobRow) -> bool:
    """Its held copy may be the very job that fills the limit."""
    return job.in_doubt or job.cancel_requested or len(job.claims) > job.released
