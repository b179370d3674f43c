"""Takes the steps of `lifecycle/protocol.py` for the jobs of a run: claims, commits, and releases."""

import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from gateway.context import Context
from gateway.errors import SlurmUnavailableError
from gateway.lifecycle.evidence import Outcome, Verdict
from gateway.lifecycle.protocol import NO_COPY, Claim, ParentNotReady, Phase, Progress, RuledOut, rejected_with
from gateway.lifecycle.states import Reason, State
from gateway.reconcile import parents
from gateway.reconcile.copies import HeldCopies, Releases, release, request_for
from gateway.slurm.sbatch import Accepted, Doubtful, Limited, Rejected, Request
from gateway.store import history, queries
from gateway.store.archive import reject, save_outcomes, was_rejected_whole, write_folder, write_rejection
from gateway.store.database import Session
from gateway.store.folders import size_now
from gateway.store.parents import parents_of, ruling_out
from gateway.store.tables import JobRow, RunRow
from gateway.util.ids import job_of_part, part_name

SMALLEST_OVERLAPPED = 16
"""Fewer jobs go to sbatch one by one, and so get their Slurm ids in the file's order."""

_WORDS_LOST = Rejected('the command that heard why was killed. "gateway retry" asks again.')

Obstacle = Limited | Doubtful
"""It stops the jobs that come after, too."""


class Driver:
    """The caller holds the run's lock. That only keeps spare copies few: the claim is what makes a job run once."""

    def __init__(self, context: Context, session: Session, run: RunRow, *, just_recorded: Collection[str] = ()) -> None:
        """Notes that the run's unfinished jobs are in doubt. That has to be committed before `drive`."""
        self._context, self._run = context, run
        everyone = queries.jobs_of_run(session, run.id)
        self._jobs = [job for job in everyone if job.state == State.CREATED]
        self._copies = {route: HeldCopies(context.on(route)) for route in {job.routed_to for job in self._jobs}}
        self._submissions = queries.submissions_of(session, (job.id for job in self._jobs))
        self._parents = parents_of(session, (job.id for job in self._jobs))
        self._progress = {
            job.id: Progress(
                job.layout.parts,
                in_doubt=job.in_doubt and job.id not in just_recorded,
                cancel_requested=job.cancel_requested,
                doubts=tuple(job.doubts),
            )
            for job in self._jobs
        }
        self.obstacle: Obstacle | None = None
        self._culprit: JobRow | None = None
        self._placed: dict[str, dict[str, Any]] = {}
        self._answers: Releases = {}
        self._cut_for: Limited | None = None
        self._just_recorded = just_recorded
        # Until some of it may have been released, a run is accepted or rejected whole.
        self._all_or_nothing = all(
            (job.state == State.CREATED and not job.claims) or job.is_reused or was_rejected_whole(job)
            for job in everyone
        ) and not any(job.files.is_marked("accepted") for job in self._jobs)
        for job in self._jobs:
            job.in_doubt = True

    def drive(self) -> None:
        """Does all that it takes in Slurm and in the folders. `record` then tells the database."""
        # The first goes alone, which shows whether Slurm takes any.
        for batch in (self._jobs[:1], *parents.independent_batches(self._jobs[1:], self._parents)):
            for job in batch:
                self._read_folder(job)
            for route in self._copies if len(batch) >= SMALLEST_OVERLAPPED and not self.obstacle else ():
                self._submit_together(route, batch)
            for job in batch:
                if not self._claim_every_part(job):
                    self._culprit = job
                    return
        self._read_back()
        self._release()

    def record(self, session: Session) -> None:
        jobs = [job for job in queries.jobs_by_id(session, self._progress) if job.state == State.CREATED]
        if self._culprit:
            self._reject_whole(session, self._culprit, jobs)
        else:
            self._accept(session, jobs)
        save_outcomes(session, jobs)

    def _read_folder(self, job: JobRow) -> None:
        folder = write_folder(self._context.config.home, self._run, job, self._submissions[job.id])
        claims = job.read_claims()
        # Where somebody deleted the folder, the database knows what has been submitted.
        for slurm_id in job.claims[len(claims) :]:
            known = NO_COPY if slurm_id == NO_COPY else Claim.of(slurm_id, job.routed_to)
            claims += (folder.claim(known, len(claims)),)
        cancelled = job.cancel_requested or folder.is_marked("cancelled") or job.is_given_up
        abandoned = next((claim for claim in claims[len(job.claims) :] if claim.is_no_copy), None)
        progress = replace(self._progress[job.id], parts=job.layout.parts, claims=claims, cancel_requested=cancelled)
        if job.why_ruled_out:
            progress = progress.refused(RuledOut(job.why_ruled_out))
        elif abandoned and not cancelled:
            # The claims of format 2 carry no reason.
            progress = progress.refused(abandoned.refusal or ruling_out(self._parents[job.id]) or _WORDS_LOST)
        self._progress[job.id] = progress

    def _claim_every_part(self, job: JobRow) -> bool:
        """Returns False if Slurm rejected the job, and with it the run."""
        while (progress := self._progress[job.id]).phase in (Phase.READY, Phase.IN_DOUBT, Phase.ABANDONED):
            if isinstance(progress.refusal, Rejected) and self._all_or_nothing and not self._any_has_started():
                return False
            if progress.in_doubt:
                job.files.mark("in-doubt")
            try:
                self._progress[job.id] = self._take_step(job, progress)
            except SlurmUnavailableError as error:
                self._progress[job.id] = progress.refused(Doubtful(str(error).rstrip(".")))
        if isinstance(progress.refusal, Obstacle):
            self.obstacle = progress.refusal
        elif isinstance(progress.refusal, Rejected | RuledOut):
            # For its own children, further down this run.
            job.state = State.FAILED if isinstance(progress.refusal, Rejected) else State.CANCELLED
        return True

    def _any_has_started(self) -> bool:
        """The database does not know, if an older one was put back or somebody released a copy by hand."""
        # The tasks of a sweep add empty lines to its record.
        return any(size_now(job.files.record_file) > 0 for job in self._jobs)

    def _take_step(self, job: JobRow, progress: Progress) -> Progress:
        if progress.phase is Phase.ABANDONED:
            return _claim(job, progress, Claim.refused(progress.refusal))
        # At a submit limit a copy may still be found, and may be the very one that fills the limit.
        if progress.phase is Phase.IN_DOUBT and not isinstance(self.obstacle, Doubtful):
            found = self._copies[job.routed_to].find(part_name(job.id, len(progress.claims)))
            return _claim(job, progress, Claim.of(found)) if found else replace(progress, looked=True)
        request = ruling_out(self._parents[job.id]) or self.obstacle or self._request(job)
        if not isinstance(request, Request):
            return progress.refused(request)
        if job.layout.is_packed:
            request = self._fit_packers(job, request)
        match answer := self._copies[job.routed_to].submit(request):
            case Accepted():
                progress = _claim(job, progress, Claim.of(answer.slurm_id, answer.cluster))
                # An array that was cut to fit has filled the queue.
                return progress.refused(self._cut_for) if self._cut_for else progress
            case Limited():
                # An sbatch that names a limit is not one that keeps failing.
                return self._meet_limit(job, replace(progress, doubts=()), request, answer)
            case Doubtful(unlisted=True):
                return progress.doubted(answer, time.time(), self._context.config.site.slurm.patience)
        return progress.refused(answer, by_sbatch=True)

    def _fit_packers(self, job: JobRow, request: Request) -> Request:
        from gateway.reconcile.packers import resize

        submission, planned = self._submissions[job.id], job.packers
        job.packers = self._room_for_packers(job, request)
        options = resize(self._context.on(job.routed_to), job, submission, request)
        if job.packers != planned:
            job.files.note_packer_count(job.packers)
        request = request_for(job, 0, submission, request.dependencies)
        return replace(request, options=request.options + options)

    def _room_for_packers(self, job: JobRow, request: Request) -> int:
        """Leaves the rest of the run its share of a submit limit, so that nothing waits for `sync`."""
        from gateway.facts import Facts
        from gateway.plan.sweep import largest_array
        from gateway.reconcile.limits import room_for

        context = self._context.on(job.routed_to)
        later = [each for each in self._jobs if each is not job and not self._progress[each.id].claims]
        packed = [each.layout.packers for each in later if each.layout.is_packed]
        others = sum(each.size for each in later if not each.layout.is_packed)
        # Slurm cannot be asked about more than one array holds.
        wanted = min(job.packers + sum(packed) + others, largest_array(Facts(context).view().settings))
        if (room := room_for(context, request, wanted) if job.packers > 1 else wanted) in (0, wanted):
            return job.packers
        return min(job.packers, max((room - others) // (1 + len(packed)), 1))

    def _meet_limit(self, job: JobRow, progress: Progress, request: Request, limit: Limited) -> Progress:
        from gateway.reconcile.limits import never_accepted, room_for

        context = self._context.on(job.routed_to)
        size = job.layout.slurm_jobs([len(progress.claims)]) if job.layout.has_array_tasks else 1
        # If Slurm refuses what it had found room for, its answers cannot be trusted, and halving finds the size.
        if room := room_for(context, request, size // 2 if self._cut_for else size - 1):
            self._cut_for = limit
            return _claim(job, progress, Claim.cut_after(room))
        is_new = job.id in self._just_recorded and self._all_or_nothing
        never = is_new and never_accepted(context, request, limit, job.account, job.partition)
        return progress.refused(never or limit)

    def _submit_together(self, route: str | None, batch: Sequence[JobRow]) -> None:
        """Gives the plain cases a head start. Any job that gets no claim here is then tried alone."""
        jobs = {
            job.id: job
            for job in batch
            if job.routed_to == route
            and job.layout.parts == 1
            and not job.layout.is_packed
            and self._progress[job.id].phase is Phase.READY
        }
        try:
            requests = [request for job in jobs.values() if isinstance(request := self._request(job), Request)]
        except SlurmUnavailableError:
            return
        for job_id, slurm_id in self._copies[route].submit_together(requests).items():
            if slurm_id:
                self._progress[job_id] = _claim(jobs[job_id], self._progress[job_id], Claim.of(slurm_id))
            else:
                self._progress[job_id] = replace(self._progress[job_id], in_doubt=True)

    def _request(self, job: JobRow) -> Request | RuledOut | ParentNotReady:
        claims = self._progress[job.id].claims
        submission, awaited = self._submissions[job.id], self._parents[job.id]
        dependencies = parents.slurm_dependency(awaited, partial(self._ids_in_slurm, job.routed_to))
        if not isinstance(dependencies, list):
            return dependencies
        if any(parent.layout.is_sweep for parent, _ in awaited):
            if (sweeps := parents.awaited_sweeps(awaited)) and not parents.checks_verdicts(job):
                return ParentNotReady(f"It waits for the end of {sweeps[0][0].id}.")
            parents.note_awaited(self._context, job, sweeps)
        # One array at a time, so that the limit holds across them.
        if submission.max_parallel:
            copies = self._copies[job.routed_to]
            listed = [each for part, each in _copies_in(claims)[-1:] if copies.is_listed(job, part, each)]
            dependencies += [f"afterany:{slurm_id}" for slurm_id in listed]
        return request_for(job, len(claims), submission, dependencies)

    def _ids_in_slurm(self, route: str | None, parent: JobRow, when: str) -> list[str] | None:
        claims = self._progress[parent.id].claims if parent.id in self._progress else ()
        claims = claims or tuple(map(Claim, parent.claims))
        if len(claims) < parent.layout.parts or parent.routed_to != route:
            return None
        listed = {part: each for part, each in _copies_in(claims) if self._copies[route].is_listed(parent, part, each)}
        uncut = (part for part in range(parent.layout.parts) if parent.layout.slurm_jobs([part]))
        forgotten = [part for part in uncut if part not in listed]
        if forgotten and not parents.arrays_are_done(self._context, parent, forgotten, when):
            return None
        return list(listed.values())

    def _read_back(self) -> None:
        for route, copies in self._copies.items():
            firsts = {
                slurm_id: job
                for job in self._jobs
                if job.qos is None and job.routed_to == route
                for part, slurm_id in _copies_in(self._progress[job.id].claims)[:1]
                if self._progress[job.id].claims[part].cluster in (None, route)
            }
            if firsts and not isinstance(self.obstacle, Doubtful):
                from gateway.reconcile.placement import placements

                rows = ((firsts[slurm_id], row) for slurm_id, row in copies.rows_of(firsts).items())
                ours = [(job, row) for job, row in rows if job_of_part(row.name) == job.id]
                self._placed |= placements(self._context, ours)

    def _release(self) -> None:
        for job in self._jobs:
            _take_claims(job, self._progress[job.id].claims)
        claimed = [job for job in self._jobs if job.slurm_ids]
        waiting = [job for job in self._jobs if self._progress[job.id].phase is Phase.WAITING]
        if claimed and waiting and self._all_or_nothing:
            waiting[0].files.mark("accepted")  # Whatever Slurm says of the rest, these may have run by then.
        for job in claimed:
            job.hold_requested |= job.files.is_marked("held")
            job.cancel_requested |= job.files.is_marked("cancelled")
        wanted = [job for job in claimed if not (job.hold_requested or job.cancel_requested)]
        just_submitted = {each for copies in self._copies.values() for each in copies.just_submitted}
        self._answers = release(self._context, wanted, just_submitted)

    def _accept(self, session: Session, jobs: Sequence[JobRow]) -> None:
        sizes = {job.id: {"packers": job.packers, "price": job.price} for job in self._jobs}
        for job in jobs:
            job.sqlmodel_update(sizes[job.id] | self._placed.get(job.id, {}))
            job.cancel_requested |= self._progress[job.id].cancel_requested and not job.is_given_up
            job.hold_requested |= job.files.is_marked("held")
            _record(session, job, replace(self._progress[job.id], cancel_requested=job.cancel_requested))
            if refused := self._answers.get(job.id):
                history.set_state(job, *refused)
            elif job.slurm_job_id and (job.id in self._answers or job.hold_requested or job.cancel_requested):
                job.released = len(job.claims)
                if job.released == job.layout.parts:
                    history.set_state(job, State.QUEUED, Reason.HELD if job.hold_requested else None, None)
                    job.slurm_state = "PENDING"

    def _reject_whole(self, session: Session, culprit: JobRow, jobs: Sequence[JobRow]) -> None:
        """The decision is written once, before any job's claim. Claims alone would read as a partly accepted run."""
        own = replace(self._progress[culprit.id], claims=()).standing().message
        messages = {job.id: own if job is culprit else rejected_with(culprit.name) for job in self._jobs}
        self._context.database.advance_stamp(session)
        write_rejection(self._jobs[0], messages)
        if run := queries.run_by_id(session, self._run.id):
            run.key = None  # Nothing ran, so the key is free for the mended file.
        for job in jobs:
            reject(session, job, messages[job.id], in_doubt=self._progress[job.id].in_doubt)


def _claim(job: JobRow, progress: Progress, claim: Claim) -> Progress:
    progress = progress.claimed(job.files.claim(claim, len(progress.claims)))
    if progress.claims[-1].cut:
        job.apply_cuts(progress.claims)
    return replace(progress, parts=job.layout.parts)


def _copies_in(claims: Sequence[Claim]) -> list[tuple[int, str]]:
    """Returns the parts that Slurm was given, each with its id."""
    return [(part, claim.slurm_id) for part, claim in enumerate(claims) if claim.slurm_id != NO_COPY]


def _take_claims(job: JobRow, claims: Sequence[Claim]) -> None:
    job.apply_cuts(claims)
    job.claims = [claim.slurm_id for claim in claims]
    for part, _ in _copies_in(claims)[:1]:
        job.routed_to = claims[part].cluster or job.routed_to


def _note_claims(session: Session, job: JobRow, claims: Sequence[Claim]) -> None:
    _take_claims(job, claims)
    if job.slurm_ids and job.slurm_job_id is None:
        first = next(claim for claim in claims if claim.slurm_id != NO_COPY)
        job.slurm_job_id = first.slurm_id
        history.note(session, job, "submitted", f"As Slurm job {first}.")


def adopt_if_started(session: Session, job: JobRow) -> None:
    """A job whose submit was killed after the release can then be judged, even while its run cannot be resumed."""
    if not (job.claims or job.layout.is_sweep) and (claims := job.files.claims()) and job.files.record():
        _note_claims(session, job, claims)
        if job.files.is_marked("in-doubt"):
            job.watch_for_spares()


def _record(session: Session, job: JobRow, progress: Progress) -> None:
    _note_claims(session, job, progress.claims)
    job.doubts = list(progress.doubts)
    job.in_doubt = progress.in_doubt and len(job.claims) < job.layout.parts
    if progress.in_doubt:
        job.watch_for_spares()
    if job.slurm_ids and isinstance(progress.refusal, RuledOut):
        job.why_ruled_out = progress.refusal.message
    if job.slurm_ids and isinstance(progress.refusal, Rejected):
        _reject_the_rest(session, job, progress.refusal)
    standing = progress.standing()
    if standing.state.ended:
        history.end_unrun(session, job, *standing)
        return
    if job.reason in (Reason.BLOCKED, Reason.HELD) and 0 < job.released == len(job.claims) < job.layout.parts:
        return  # What keeps its tasks in Slurm from starting says more than the limit that they fill.
    if len(job.claims) < job.layout.parts and job.reason != standing.reason:
        history.note(session, job, standing.reason, standing.message)
    history.set_state(job, *standing)


def _reject_the_rest(session: Session, job: JobRow, refusal: Rejected) -> None:
    words = f"Slurm rejected this part of the sweep: {refusal.message}"
    outcome = Outcome(1, State.FAILED, Reason.REJECTED, words, ended_at=time.time())
    unsent = job.layout.tasks(part for part, claim in enumerate(job.claims) if claim == NO_COPY)
    history.save_tasks(session, job.id, dict.fromkeys(unsent, Verdict((outcome,), confirmed=True, settled=True)))
