"""Hands other users' jobs to the code that judges, shows and follows the user's own."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

from gateway.context import Context
from gateway.errors import GatewayError
from gateway.lifecycle.evidence import Verdict
from gateway.lifecycle.states import Reason
from gateway.reconcile.survey import Survey
from gateway.reconcile.verdicts import judge_public_job, judge_public_sweep
from gateway.reconcile.wait import Pace, count_work, first_stuck
from gateway.reporting.costs import usage_of
from gateway.reporting.details import WENT_WRONG
from gateway.reporting.log_excerpts import tail_of_first_failure
from gateway.reporting.logs import Selection, logs_in
from gateway.reporting.summaries import result_from
from gateway.results import Attempt, Cost, Event, Job, JobDetail, LogChunk, Progress, Usage, place_in_list
from gateway.sharing.folder import PublicJob, published_jobs, read_again, without_controls
from gateway.sharing.status import row_of
from gateway.slurm.commands import CommandsBackend
from gateway.store.history import outcome_from
from gateway.store.queries import Filter
from gateway.views.listing import list_jobs
from gateway.views.logs import JobLogs, stream

# The usual messages speak to the owner.
_ABOUT_THE_OWNER: dict[str | None, str] = {
    Reason.BY_USER: "Cancelled by its owner.",
    Reason.BY_ADMIN: "Cancelled by an administrator.",
    Reason.HELD: "Held.",
    Reason.LIMIT: "Waiting until other jobs end and bring its owner under a limit.",
}


class _Judged:
    """A public job is judged anew, since its owner may not have run a command since it was queued."""

    def __init__(self, job: PublicJob, survey: Survey) -> None:
        self._status = status = job.status
        self._folder = folder = job.folder
        self.row = row = row_of(status)
        numbered = enumerate(status.attempts, 1)
        self._attempts = tuple(outcome_from(vars(each) | {"number": number}) for number, each in numbered)
        if status.state.ended:
            verdict, self.stale = None, False
        elif status.tasks:
            verdict, self.stale = judge_public_sweep(row, folder.uid, survey)
        else:
            known = Verdict(self._attempts or Verdict().attempts, status.slurm_state, status.estimated_start)
            verdict, self.stale = judge_public_job(row, folder.uid, known, folder.record(), survey)
        if verdict:
            self._attempts = verdict.attempts
            now = verdict.current
            if now.state is not status.state:
                row.state_changed_at = max(now.ended_at or now.started_at or 0, status.state_changed_at)
            row.sqlmodel_update(asdict(now) | {"nodes": list(now.nodes)})
            row.started_at = next((attempt.started_at for attempt in verdict.attempts if attempt.started_at), None)
            row.slurm_state, row.estimated_start = verdict.slurm_state, verdict.estimated_start
            row.silent_since = verdict.silent_since
        row.message = _ABOUT_THE_OWNER.get(row.reason, row.message)

    def detail(self) -> JobDetail:
        status, folder = self._status, self._folder
        # The owner's figures for usage and cost hold only if the job had ended when they were published.
        if status.state.ended:
            usage = Usage(**vars(status.usage))
            tokens = status.tokens
        else:
            usage = usage_of(self._attempts if self.row.has_ended else ())
            tokens = None
        attempts = [
            result_from(Attempt, each, message=_ABOUT_THE_OWNER.get(each.reason, each.message))
            for each in (() if status.tasks else self._attempts)
        ]
        tail = []
        if attempts and self.row.state in WENT_WRONG:
            tail = tail_of_first_failure(attempts[-1], folder, logs_in([folder]))
        spec = status.model_dump(include={"name", "image", "queue", "project", "workers", "resources"})
        return JobDetail(
            **vars(result_from(Job, self.row, stale=self.stale)),
            spec=spec | {"visibility": "public", "command": None},
            attempts=attempts,
            events=[result_from(Event, each, message=None) for each in status.events],
            outputs=[],
            usage=usage,
            cost=Cost(spent=tokens, estimated_total=tokens),
            account=None,
            suggested_resources={},
            parents=status.parents,
            folder=None,
            log_tail=[without_controls(line) for line in tail],
        )


class Colleagues:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._surveys: dict[str, Survey] = {}
        self._asked_at = 0.0

    def list_with_own(self, wanted: Filter, limit: int | None, offset: int) -> list[Job]:
        # Others' jobs may come between any two of ours, so a page of everyone's starts from our first.
        own = list_jobs(self._context, wanted, limit and offset + limit, 0)
        published = sorted(published_jobs(self._context), key=lambda job: job.status.position)
        judged = self._judge([job for job in published if _fits(job, wanted)])
        others = (result_from(Job, job.row, stale=job.stale) for job in judged)
        jobs = [*own, *(job for job in others if not wanted.states or job.state in wanted.states)]
        return sorted(jobs, key=place_in_list)[offset:][:limit]

    def details(self, jobs: Sequence[PublicJob]) -> list[JobDetail]:
        return [job.detail() for job in self._judge(jobs)]

    def logs(self, job: PublicJob, selection: Selection, *, follow: bool, plain: bool) -> Iterator[LogChunk]:
        status = job.status
        row = _Judged(job, Survey()).row
        folders = [job.folder] if status.keeps_logs else []
        workers = status.workers + status.parameter_servers
        tasks = range(0 if status.last_task is None else status.last_task + 1)
        source = JobLogs(row, job.folder, folders, workers, tasks, selection, foreign=True)
        for chunk in stream([source], ([now.row] for (now,) in self._watch([job], None)) if follow else None):
            yield replace(chunk, text=without_controls(chunk.valid_text())) if plain else chunk

    def wait(self, jobs: Sequence[PublicJob], timeout: float | None, progress: Progress) -> list[JobDetail]:
        for now in self._watch(jobs, timeout):
            if progress:
                progress(count_work([job.row for job in now]))
        return [job.detail() for job in now]

    def _judge(self, jobs: Sequence[PublicJob], max_age: float = 0) -> list[_Judged]:
        context = self._context
        active = [job for job in jobs if not job.status.state.ended]
        expired = time.monotonic() - self._asked_at >= max(max_age, context.config.site.slurm.min_poll_interval)
        if expired or any(job.status.id not in self._surveys for job in active):
            sent = (job for job in active if any(job.status.slurm_ids) and not job.status.routed)
            here = [job for job in sent if job.status.cluster == context.cluster_if_known]
            survey = Survey()
            uids = {job.status.id: job.folder.uid for job in here}
            survey.ask_about_others(CommandsBackend(context.tools), [row_of(job.status) for job in here], uids)
            self._surveys = {job.status.id: survey if job.status.id in uids else Survey() for job in active}
            self._asked_at = time.monotonic()
        return [_Judged(job, self._surveys.get(job.status.id) or Survey()) for job in jobs]

    def _watch(self, jobs: Sequence[PublicJob], timeout: float | None) -> Iterator[list[_Judged]]:
        pace = Pace(self._context, timeout)
        now = self._judge(jobs)
        while True:
            yield now
            if not (active := [job.row for job in now if not job.row.has_ended]):
                return
            obstacle = None
            if stuck := first_stuck(active, {job.row.id for job in now if job.stale}):
                cure = f'Ask {stuck.user} to run "gateway status {stuck.id}".'
                obstacle = GatewayError(f"Slurm has shown no progress of {stuck.id}. {cure}")
            pace.sleep(len(active), obstacle)
            now = self._judge([read_again(job) for job in jobs], pace.poll_interval)


def _fits(job: PublicJob, wanted: Filter) -> bool:
    """Applies the filter as the database would, but for the state, which is known only once the job is judged."""
    status = job.status
    slurm_id = next((str(each) for each in status.slurm_ids if each), None)
    searched = (status.id, status.name, status.image, status.project, status.queue, slurm_id)
    return (
        wanted.project in (None, status.project)
        and wanted.name in (None, status.name)
        and status.created_at >= (wanted.since or 0)
        and (not wanted.search or any(wanted.search.casefold() in text.casefold() for text in searched if text))
    )
