"""Hands a run's recorded jobs to Slurm, exactly once: submit held, commit to one copy, release it.

A kill at any line is safe. The claim in the job's folder is the commit, and a copy without it can never run, so when in
doubt we may always submit again. The caller holds the run's lock, which only keeps the spare copies few.
"""

import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from sqlmodel import Session

from gateway.context import Context
from gateway.errors import SlurmUnavailableError
from gateway.lifecycle.states import Reason, State
from gateway.slurm.sbatch import Accepted, Doubtful, Limited, Rejected
from gateway.slurm.tools import SlurmRefusedError
from gateway.store import history, queries
from gateway.store.archive import manifest_of, save_outcomes
from gateway.store.folders import NO_COPY, JobFolder
from gateway.store.log_folders import make_log_folder
from gateway.store.tables import JobRow, RunRow, SubmissionRow
from gateway.submission.copies import Handover, parcel_of
from gateway.submission.parents import (
    Doomed,
    ParentNotReady,
    Parents,
    arrays_are_done,
    independent_batches,
    parents_of,
    slurm_dependency,
)
from gateway.util.ids import part_name

# Longer than a request's credential lasts, after which it cannot land.
WATCH_FOR_SPARES = 600
SMALLEST_OVERLAPPED = 16
"""Fewer jobs go to sbatch one by one, and so get their Slurm ids in the file's order."""
_NEXT_STEP = '"gateway sync" completes it, and it will run once.'

Refusal = Rejected | Limited | Doubtful | Doomed | ParentNotReady


class Dispatch:
    def __init__(self, context: Context, run_id: str, *, fresh: bool = False) -> None:
        """`fresh` means that the caller has just recorded the jobs, so no sbatch has seen them."""
        self._context, self._run_id, self._fresh = context, run_id, fresh
        self._handover = Handover(context)
        self._claims: dict[str, list[str]] = defaultdict(list)
        self._refusals: dict[str, Refusal] = {}
        self._doubted: set[str] = set()
        self._just_submitted: set[str] = set()
        self._parents: dict[str, Parents] = {}
        self._obstacle: Limited | Doubtful | None = None
        self._whole = False

    def complete(self) -> Limited | Doubtful | None:
        """Returns what kept some of the jobs back."""
        with self._context.database.transaction() as session:
            run = session.get(RunRow, self._run_id)
            everyone = queries.jobs_where(session, JobRow.run_id == self._run_id)
            jobs = [job for job in everyone if job.state == State.CREATED]
            submissions = queries.submissions_of(session, (job.id for job in jobs))
            self._parents = parents_of(session, (job.id for job in jobs))
            self._doubted = {job.id for job in jobs if job.in_doubt and not self._fresh}
            for job in jobs:
                job.in_doubt = True
        if run is None or not jobs:
            return None
        # Until some of it may have been released, a run is accepted or rejected whole.
        self._whole = len(jobs) == len(everyone) and not any(job.claims for job in jobs)
        # The first goes alone, which shows whether Slurm takes any.
        for batch in (jobs[:1], *independent_batches(jobs[1:], self._parents)):
            folders = {job.id: materialize(self._context, run, job, submissions[job.id]) for job in batch}
            if len(batch) >= SMALLEST_OVERLAPPED and not self._obstacle:
                self._claim_together(batch, folders, submissions)
            for job in batch:
                if refusal := self._claim_parts(job, folders[job.id], submissions[job.id]):
                    self._refusals[job.id] = refusal
                if isinstance(refusal, Rejected) and self._whole:
                    self._reject_whole(jobs, job, refusal)
                    return None
                if isinstance(refusal, Rejected | Doomed):
                    # For its own children, further down this run.
                    job.state = State.CANCELLED if isinstance(refusal, Doomed) else State.FAILED
        self._release(self._commit(jobs))
        return self._obstacle

    def _claim_together(
        self, jobs: list[JobRow], folders: Mapping[str, JobFolder], submissions: Mapping[str, SubmissionRow]
    ) -> None:
        """A head start for the plain cases. Any job that gets no claim here is then tried alone."""
        parcels = []
        with suppress(SlurmUnavailableError):
            for job in jobs:
                if job.parts > 1 or job.cancel_requested or job.id in self._doubted or folders[job.id].claimed():
                    continue
                if isinstance(conditions := self._conditions(job, submissions[job.id]), list):
                    parcels.append(parcel_of(job, 0, submissions[job.id], conditions))
        for job_id, copy in self._handover.submit_together(parcels).items() if parcels else ():
            if copy:
                self._commit_to(copy, folders[job_id], 0)
            else:
                self._doubted.add(job_id)

    def _claim_parts(self, job: JobRow, folder: JobFolder, submission: SubmissionRow) -> Refusal | None:
        for part in range(job.parts):
            answer = folder.claimed(part) or self._claim(job, part, folder, submission)
            if isinstance(answer, Doomed) or (isinstance(answer, Rejected) and not self._whole):
                self._claims[job.id] += [folder.claim(NO_COPY, rest) for rest in range(part, job.parts)]
            elif isinstance(answer, Limited | Doubtful):
                self._obstacle = answer
            if not isinstance(answer, str):
                return answer
            self._claims[job.id].append(answer)
        return None

    def _claim(self, job: JobRow, part: int, folder: JobFolder, submission: SubmissionRow) -> str | Refusal:
        if job.cancel_requested:
            return folder.claim(NO_COPY, part)
        name = part_name(job.id, part)
        try:
            if (
                job.id in self._doubted
                and not isinstance(self._obstacle, Doubtful)
                and (copy := self._handover.find(name))
            ):
                return folder.claim(copy, part)
            conditions = self._obstacle or self._conditions(job, submission)
        except SlurmUnavailableError as error:
            return Doubtful(str(error).rstrip("."))
        if not isinstance(conditions, list):
            return conditions
        answer = self._handover.submit(parcel_of(job, part, submission, conditions))
        if isinstance(answer, Doubtful):
            self._doubted.add(job.id)
        return self._commit_to(answer, folder, part) if isinstance(answer, Accepted) else answer

    def _commit_to(self, copy: Accepted, folder: JobFolder, part: int) -> str:
        self._just_submitted.add(copy.slurm_id)
        return folder.claim(";".join(filter(None, (copy.slurm_id, copy.cluster))), part)

    def _conditions(self, job: JobRow, submission: SubmissionRow) -> list[str] | Doomed | ParentNotReady:
        conditions = slurm_dependency(self._parents[job.id], self._ids_in_slurm)
        if isinstance(conditions, list) and submission.spec["max_parallel"]:
            # One array at a time, so that the limit holds across them.
            previous = [_slurm_id(claim) for claim in self._claims[job.id][-1:]]
            conditions += [f"afterany:{each}" for each in previous if self._is_listed(job, each)]
        return conditions

    def _ids_in_slurm(self, job: JobRow, when: str) -> list[str] | None:
        slurm_ids = [_slurm_id(claim) for claim in self._claims.get(job.id) or job.claims]
        forgotten = [part for part, each in enumerate(slurm_ids) if not self._is_listed(job, each)]
        if len(slurm_ids) < job.parts or (forgotten and not arrays_are_done(self._context, job, forgotten, when)):
            return None
        return [each for part, each in enumerate(slurm_ids) if part not in forgotten]

    def _is_listed(self, job: JobRow, slurm_id: str) -> bool:
        names = (part_name(job.id, part) for part in range(job.parts))
        return slurm_id in self._just_submitted or any(
            row.slurm_id == slurm_id for name in names for row in self._handover.copies_of(name)
        )

    def _commit(self, jobs: list[JobRow]) -> list[JobRow]:
        """Returns the jobs of which Slurm has something."""
        with self._context.database.transaction() as session:
            rows = [job for job in queries.jobs_by_id(session, [job.id for job in jobs]) if job.state == State.CREATED]
            for job in rows:
                self._commit_one(session, job, self._claims[job.id], self._refusals.get(job.id))
        save_outcomes(self._context.database, [job.id for job in rows if job.state != State.CREATED])
        return [job for job in rows if job.state == State.CREATED and job.slurm_job_id]

    def _commit_one(self, session: Session, job: JobRow, claims: list[str], refusal: Refusal | None) -> None:
        job.in_doubt = job.id in self._doubted and len(claims) < job.parts
        if job.id in self._doubted:
            job.watch_until = time.time() + WATCH_FOR_SPARES
        job.claims = [_slurm_id(claim) for claim in claims]
        if job.slurm_ids and job.slurm_job_id is None:
            job.slurm_job_id, job.routed_to = job.claims[0], _cluster_of(claims[0])
            history.note(session, job, "submitted", f"As Slurm job {claims[0]}.")
        if isinstance(refusal, Limited | Doubtful | ParentNotReady):
            reason, message = _hindrance(refusal)
            if job.reason != reason:
                history.note(session, job, reason, message)
            history.set_state(job, State.CREATED, reason, message)
        elif job.slurm_ids:
            job.doomed = refusal.message if isinstance(refusal, Doomed) else job.doomed
            history.set_state(job, State.CREATED, Reason.UNCONFIRMED, f"Not yet released. {_NEXT_STEP}")
        elif isinstance(refusal, Doomed):
            history.end_unrun(session, job, State.CANCELLED, Reason.DEPENDENCY_FAILED, refusal.message)
        elif job.cancel_requested:
            history.end_unrun(session, job, State.CANCELLED, Reason.BY_USER, "Cancelled by you.")
        else:
            message = _rejection(refusal) if refusal else "Slurm rejected it, or its run."
            history.end_unrun(session, job, State.FAILED, Reason.REJECTED, message)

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
        if due.keys() <= self._just_submitted:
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

    def _reject_whole(self, jobs: list[JobRow], culprit: JobRow, rejection: Rejected) -> None:
        """The database goes first. After a kill, claims alone would read as a run that was partly accepted."""
        folders = {job.id: JobFolder(Path(job.folder)) for job in jobs if Path(job.folder).is_dir()}
        claims = {job_id: folder.claimed() for job_id, folder in folders.items()}
        held = {job_id: claim for job_id, claim in claims.items() if claim and claim != NO_COPY}
        with self._context.database.transaction() as session:
            if run := session.get(RunRow, self._run_id):
                run.key = None  # Nothing ran, so the key is free for the mended file.
            for job in queries.jobs_by_id(session, [job.id for job in jobs]):
                if job.state != State.CREATED:
                    continue
                job.routed_to = _cluster_of(held.get(job.id, ""))
                if job.id in self._doubted or job.id in held:
                    job.watch_until = time.time() + WATCH_FOR_SPARES
                own = job.id == culprit.id
                message = _rejection(rejection) if own else f'Not run, because Slurm rejected "{culprit.name}".'
                history.end_unrun(session, job, State.FAILED, Reason.REJECTED, message)
        for folder in folders.values():
            folder.claim(NO_COPY)
            folder.mark("cancelled")
        save_outcomes(self._context.database, [job.id for job in jobs])


def _slurm_id(claim: str) -> str:
    return claim.partition(";")[0]


def _cluster_of(claim: str) -> str | None:
    return claim.partition(";")[2] or None


def _rejection(rejection: Rejected) -> str:
    return f"Slurm rejected the job: {rejection.message}"


def _hindrance(answer: Limited | Doubtful | ParentNotReady) -> tuple[Reason, str]:
    if isinstance(answer, ParentNotReady):
        return Reason.DEPENDENCY, f'{answer.message} "gateway sync" submits it when it can.'
    if isinstance(answer, Limited):
        advice = '"gateway sync" or "gateway wait" submits it when there is room.'
        return Reason.SUBMIT_LIMIT, f"Slurm takes no more of your jobs for now. {advice} (sbatch: {answer.message})"
    return Reason.UNCONFIRMED, f"Slurm has not confirmed it ({answer.message}). {_NEXT_STEP}"


def catch_up(context: Context, *, held_back: bool) -> None:
    """With `held_back`, also those that a submit limit stopped."""
    with context.database.transaction() as session:
        jobs = queries.jobs_where(session, JobRow.state == State.CREATED, JobRow.cluster == context.cluster)
    runs: dict[str, list[JobRow]] = defaultdict(list)
    for job in jobs:
        if held_back or _has_loose_end(job) or job.reason != Reason.SUBMIT_LIMIT:
            runs[job.run_id].append(job)
    # One refusal speaks for the other runs in the same queue and project.
    full: set[tuple[str | None, str | None]] = set()
    by_age = list(runs.values())
    by_doubt = sorted(by_age, key=_last_doubted)
    # A child that went before its parent gets another turn.
    for run in by_doubt if by_doubt == by_age else by_doubt + by_age:
        first = run[0]
        lock, place = context.database.lock(first.run_id), (first.queue, first.project)
        if (place in full and not any(map(_has_loose_end, run))) or not lock.try_acquire():
            continue
        try:
            obstacle = Dispatch(context, first.run_id).complete()
        finally:
            lock.release()
        if isinstance(obstacle, Doubtful):
            return
        if obstacle:
            full.add(place)


def _has_loose_end(job: JobRow) -> bool:
    """Its held copy may be the very job that fills the limit."""
    return job.in_doubt or job.cancel_requested or len(job.claims) > job.released


def _last_doubted(run: list[JobRow]) -> float:
    """A run that sbatch never confirms goes to the back, so that it keeps no other waiting."""
    return max(job.watch_until or 0 for job in run)


def materialize(context: Context, run: RunRow, job: JobRow, submission: SubmissionRow) -> JobFolder:
    folder = JobFolder(Path(job.folder))
    if not folder.manifest.exists():
        from gateway.plan.script import runtime

        make_log_folder(job)
        if submission.matrix:
            folder.write_matrix(value for values in submission.matrix.values() for value in values)
        manifest = manifest_of(context.config.home, run, job, submission)
        folder.create(manifest, submission.script, runtime(), submission.image_path)
    return folder
