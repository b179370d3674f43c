"""Hands a run's recorded jobs to Slurm, exactly once: submit held, commit to one copy, release it.

A kill at any line is safe. The claim in the job's folder is the commit, and a copy without it can never run, so when in
doubt we may always submit again. The caller holds the run's lock, which only keeps the spare copies few.
"""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from gateway.errors import SlurmUnavailableError
from gateway.lifecycle.states import Reason, State, has_ended
from gateway.operations.context import Context
from gateway.operations.materialize import materialize
from gateway.operations.parents import Doomed, ParentNotReady, Parents, parents_of, slurm_dependency
from gateway.slurm.rows import QueueRow
from gateway.slurm.sbatch import Accepted, Answer, Doubtful, Limited, Rejected, submit_held
from gateway.slurm.tools import SlurmRefusedError
from gateway.store import history, queries
from gateway.store.archive import save_outcomes
from gateway.store.folders import NO_COPY, JobFolder
from gateway.store.tables import JobRow, RunRow, SubmissionRow

# Longer than a request's credential lasts, after which it cannot land.
WATCH_FOR_SPARES = 600
_SECOND_LOOK_AFTER = 1.5
_NEXT_STEP = '"gateway sync" completes it, and it will run once.'

Refusal = Rejected | Limited | Doubtful | Doomed | ParentNotReady


@dataclass
class Dispatch:
    context: Context
    run_id: str
    fresh: bool = False
    """The caller has just recorded the run, so no sbatch has seen it."""
    _claims: dict[str, str] = field(default_factory=dict)
    _slurm_ids: dict[str, list[str]] = field(default_factory=dict)
    _refusals: dict[str, Refusal] = field(default_factory=dict)
    _doubted: set[str] = field(default_factory=set)
    _parents: dict[str, Parents] = field(default_factory=dict)
    _kill_on_invalid_dependency: bool = True
    _listing: list[QueueRow] | None = None
    _ids_checked: bool = False

    def complete(self) -> Limited | Doubtful | None:
        """Returns what kept some of the jobs back."""
        with self.context.database.transaction() as session:
            run = session.get(RunRow, self.run_id)
            everyone = queries.jobs_where(session, JobRow.run_id == self.run_id)
            jobs = [job for job in everyone if job.state == State.CREATED]
            submissions = queries.submissions_of(session, (job.id for job in jobs))
            self._parents = parents_of(session, (job.id for job in jobs))
            self._doubted = {job.id for job in jobs if job.in_doubt and not self.fresh}
            for job in jobs:
                job.in_doubt = True
        if run is None or not jobs:
            return None
        # Until some of it has been released, a run is accepted or rejected whole.
        whole = len(jobs) == len(everyone)
        obstacle: Limited | Doubtful | None = None
        for job in jobs:
            folder = materialize(self.context, run, job, submissions[job.id])
            answer = self._claim(job, folder, submissions[job.id], obstacle)
            if isinstance(answer, str):
                self._claims[job.id] = answer
                self._slurm_ids[job.id] = [] if answer == NO_COPY else [answer.partition(";")[0]]
                continue
            self._refusals[job.id] = answer
            if isinstance(answer, Limited | Doubtful):
                obstacle = answer
            elif isinstance(answer, Doomed):
                job.state = State.CANCELLED  # For its own children, further down this run.
            elif isinstance(answer, Rejected) and whole:
                self._reject_whole(jobs, job, answer)
                return None
        self._release(self._commit(jobs))
        return obstacle

    def _claim(
        self, job: JobRow, folder: JobFolder, submission: SubmissionRow, obstacle: Limited | Doubtful | None
    ) -> str | Refusal:
        if (claim := folder.claimed()) is not None:
            return claim
        if job.cancel_requested:
            return folder.claim(NO_COPY)
        if job.id in self._doubted and not isinstance(obstacle, Doubtful):
            try:
                if copy := self._find(job.id):
                    return folder.claim(copy)
            except SlurmUnavailableError as error:
                return Doubtful(str(error).rstrip("."))
        if obstacle:
            return obstacle
        conditions = slurm_dependency(self._parents[job.id], self._slurm_ids)
        if isinstance(conditions, Doomed) and (earlier := folder.claim(NO_COPY)) != NO_COPY:
            return earlier
        if not isinstance(conditions, list):
            return conditions
        answer = self._submit_after(conditions, job, folder, submission)
        if isinstance(answer, Accepted):
            return folder.claim(";".join(filter(None, (answer.slurm_id, answer.cluster))))
        if isinstance(answer, Rejected) and (earlier := folder.claim(NO_COPY)) != NO_COPY:
            return earlier
        return answer

    def _submit_after(self, conditions: list[str], job: JobRow, folder: JobFolder, submission: SubmissionRow) -> Answer:
        options = [f"--dependency={','.join(conditions)}"] if conditions else []
        if options and self._kill_on_invalid_dependency:
            answer = self._submit(job, folder, submission, [*options, "--kill-on-invalid-dep=yes"])
            if not isinstance(answer, Rejected):
                return answer
            # Some sites forbid the option. A refresh then cancels what can never start.
            self._kill_on_invalid_dependency = False
        return self._submit(job, folder, submission, options)

    def _submit(self, job: JobRow, folder: JobFolder, submission: SubmissionRow, options: list[str]) -> Answer:
        options = [*submission.sbatch_options, *options]
        own_account = "\n#SBATCH --account=" in submission.script
        answer = submit_held(self.context.tools, folder.script, options, own_account=own_account)
        if isinstance(answer, Limited):
            return answer
        if isinstance(answer, Accepted):
            return self._check_id(job, answer)
        # A wrapper can fail, and sbatch can time out, after the controller has taken the job.
        with suppress(SlurmUnavailableError):
            for pause in (0, _SECOND_LOOK_AFTER) if isinstance(answer, Doubtful) else (0,):
                time.sleep(pause)
                if copy := self._find(job.id, again=True):
                    return Accepted(copy)
        if isinstance(answer, Doubtful):
            self._doubted.add(job.id)
        return answer

    def _check_id(self, job: JobRow, answer: Accepted) -> Answer:
        """A number in a wrapper's banner may pass for an id. One look shows whether this wrapper's ids hold."""
        if self._ids_checked and answer.cluster in (None, job.cluster):
            return Accepted(answer.slurm_id)
        try:
            copy = self._find(job.id, again=True)
        except SlurmUnavailableError as error:
            if answer.clean:
                self._ids_checked = True
                return answer
            self._doubted.add(job.id)
            return Doubtful(str(error).rstrip("."))
        if copy:
            self._ids_checked = copy == answer.slurm_id
            return Accepted(copy)
        if answer.cluster not in (None, job.cluster):
            return answer
        self._doubted.add(job.id)
        return Doubtful(f"sbatch printed the id {answer.slurm_id}, but Slurm lists no such job")

    def _find(self, name: str, *, again: bool = False) -> str | None:
        """The oldest live copy; failing that, one that somebody cancelled, since a cancel is never undone."""
        if self._listing is None or again:
            self._listing = self.context.slurm().jobs()
        copies = [row for row in self._listing if row.name == name]
        return min(copies, key=lambda row: (has_ended(row.state), int(row.slurm_id))).slurm_id if copies else None

    def _commit(self, jobs: list[JobRow]) -> list[JobRow]:
        """Returns the jobs that Slurm has."""
        with self.context.database.transaction() as session:
            rows = [job for job in queries.jobs_by_id(session, [job.id for job in jobs]) if job.state == State.CREATED]
            for job in rows:
                claim, refusal = self._claims.get(job.id), self._refusals.get(job.id)
                job.in_doubt = job.id in self._doubted and claim is None
                if job.id in self._doubted:
                    job.watch_until = time.time() + WATCH_FOR_SPARES
                if isinstance(refusal, Rejected):
                    history.end_unrun(session, job, State.FAILED, Reason.REJECTED, _rejection(refusal))
                elif isinstance(refusal, Doomed):
                    history.end_unrun(session, job, State.CANCELLED, Reason.DEPENDENCY_FAILED, refusal.message)
                elif refusal:
                    reason, message = _hindrance(refusal)
                    if job.reason != reason:
                        history.note(session, job, reason, message)
                    history.set_state(job, State.CREATED, reason, message)
                elif claim == NO_COPY and job.cancel_requested:
                    history.end_unrun(session, job, State.CANCELLED, Reason.BY_USER, "Cancelled by you.")
                elif claim == NO_COPY:
                    history.end_unrun(session, job, State.FAILED, Reason.REJECTED, "Slurm rejected it, or its run.")
                elif claim:
                    if job.slurm_job_id is None:
                        history.note(session, job, "submitted", f"As Slurm job {claim}.")
                    job.slurm_job_id, _, routed_to = claim.partition(";")
                    job.routed_to = routed_to or None
                    history.set_state(job, State.CREATED, Reason.UNCONFIRMED, f"Not yet released. {_NEXT_STEP}")
        save_outcomes(self.context.database, [job.id for job in rows if job.state != State.CREATED])
        return [job for job in rows if job.state == State.CREATED and job.slurm_job_id]

    def _release(self, jobs: list[JobRow]) -> None:
        released: list[str] = []
        for routed_to in {job.routed_to for job in jobs}:
            group = [job for job in jobs if job.routed_to == routed_to]
            with suppress(SlurmUnavailableError):
                self._release_on(routed_to, [job for job in group if not (job.hold_requested or job.cancel_requested)])
                released += [job.id for job in group]
        with self.context.database.transaction() as session:
            for job in queries.jobs_by_id(session, released):
                if job.state == State.CREATED:
                    history.set_state(job, State.QUEUED, Reason.HELD if job.hold_requested else None, None)
                    job.slurm_state = "PENDING"

    def _release_on(self, routed_to: str | None, jobs: list[JobRow]) -> None:
        slurm = self.context.slurm(routed_to)
        if not jobs:
            return
        if self.fresh:
            with suppress(SlurmRefusedError):
                slurm.release([str(job.slurm_job_id) for job in jobs])
                return
        # By now an id may belong to another job, or the job may be running already.
        ours = {(job.slurm_job_id, job.id) for job in jobs}
        held = [row.slurm_id for row in slurm.jobs() if row.held_by_user and (row.slurm_id, row.name) in ours]
        with suppress(SlurmRefusedError):
            slurm.release(held)
            return
        for slurm_id in held:
            # A job that stays held is shown as held.
            with suppress(SlurmRefusedError):
                slurm.release([slurm_id])

    def _reject_whole(self, jobs: list[JobRow], culprit: JobRow, rejection: Rejected) -> None:
        held = {job.id: JobFolder(Path(job.folder)).claim(NO_COPY) for job in jobs if Path(job.folder).is_dir()}
        with self.context.database.transaction() as session:
            if run := session.get(RunRow, self.run_id):
                run.key = None  # Nothing ran, so the key is free for the mended file.
            for job in queries.jobs_by_id(session, [job.id for job in jobs]):
                if job.id in self._doubted or held.get(job.id, NO_COPY) != NO_COPY:
                    job.watch_until = time.time() + WATCH_FOR_SPARES
                own = job.id == culprit.id
                message = _rejection(rejection) if own else f'Not run, because Slurm rejected "{culprit.name}".'
                history.end_unrun(session, job, State.FAILED, Reason.REJECTED, message)
        for job in jobs:
            JobFolder(Path(job.folder)).mark("cancelled")
        save_outcomes(self.context.database, [job.id for job in jobs])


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
    """Finishes the submissions that were cut short; with `held_back`, also those that a submit limit stopped."""
    with context.database.transaction() as session:
        jobs = queries.jobs_where(session, JobRow.state == State.CREATED, JobRow.cluster == context.cluster)
    due = (
        job for job in jobs if held_back or job.in_doubt or job.cancel_requested or job.reason != Reason.SUBMIT_LIMIT
    )
    first_jobs: dict[str, JobRow] = {}
    for job in due:
        first_jobs.setdefault(job.run_id, job)
    # One refusal speaks for the other runs in the same queue and project.
    full: set[tuple[str | None, str | None]] = set()
    for job in first_jobs.values():
        lock = context.database.lock(job.run_id)
        if ((job.queue, job.project) in full and not job.in_doubt) or not lock.try_acquire():
            continue
        try:
            obstacle = Dispatch(context, job.run_id).complete()
        finally:
            lock.release()
        if isinstance(obstacle, Doubtful):
            return
        if obstacle:
            full.add((job.queue, job.project))
