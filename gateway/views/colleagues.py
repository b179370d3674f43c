"""Hands other users' jobs to the code that judges, shows and follows the user's own."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gateway.context import Context
from gateway.errors import GatewayError
from gateway.lifecycle.evidence import Outcome, Verdict
from gateway.lifecycle.states import State
from gateway.reconcile.survey import Survey
from gateway.reconcile.verdicts import judge_public_job, judge_public_sweep
from gateway.reconcile.wait import Pace, count_work, first_stuck
from gateway.reporting.costs import usage_of
from gateway.reporting.details import WENT_WRONG, attempt_of
from gateway.reporting.log_excerpts import tail_of_first_failure
from gateway.reporting.log_files import LogFolders
from gateway.reporting.log_reader import Pieces, Selection
from gateway.reporting.summaries import moment, summary_of
from gateway.results import Cost, Event, Job, JobDetail, Progress, Usage, place_in_list
from gateway.sharing.folder import PublicJob, published_jobs, read_again, without_controls
from gateway.sharing.view import attempts_of, message_for_reader, row_of
from gateway.slurm.commands import CommandsBackend
from gateway.store.queries import Filter
from gateway.store.tables import JobRow
from gateway.views.listing import list_jobs
from gateway.views.logs import JobLogs, stream


@dataclass(frozen=True)
class _Judged:
    """A public job is judged anew, since its owner may not have run a command since it was queued."""

    published: PublicJob
    row: JobRow
    verdict: Verdict | None
    """It is None where there is nothing to add to what was published."""
    stale: bool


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
        others = (summary_of(job.row, stale=job.stale) for job in judged)
        jobs = [*own, *(job for job in others if not wanted.states or job.state in wanted.states)]
        return sorted(jobs, key=place_in_list)[offset:][:limit]

    def details(self, jobs: Sequence[PublicJob]) -> list[JobDetail]:
        return [_detail(job) for job in self._judge(jobs)]

    def logs(self, job: PublicJob, selection: Selection, *, follow: bool) -> Pieces:
        status, row = job.status, _judged(job, Survey()).row
        folders = [job.folder] if status.keeps_logs else []
        workers = status.workers + status.parameter_servers
        tasks = range(0 if status.last_task is None else status.last_task + 1)
        source = JobLogs(row, job.folder, folders, workers, tasks, selection, foreign=True)
        return stream([source], ([now.row] for (now,) in self._watch([job], None)) if follow else None)

    def wait(self, jobs: Sequence[PublicJob], timeout: float | None, progress: Progress) -> list[JobDetail]:
        for now in self._watch(jobs, timeout):
            if progress:
                progress(count_work([job.row for job in now]))
        return [_detail(job) for job in now]

    def _judge(self, jobs: Sequence[PublicJob], max_age: float = 0) -> list[_Judged]:
        context, active = self._context, [job for job in jobs if not job.status.state.ended]
        expired = time.monotonic() - self._asked_at >= max(max_age, context.config.site.slurm.min_poll_interval)
        if expired or any(job.status.id not in self._surveys for job in active):
            sent = (job for job in active if any(job.status.slurm_ids) and not job.status.routed)
            here = [job for job in sent if job.status.cluster == context.cluster_if_known]
            survey = Survey()
            uids = {job.status.id: job.folder.uid for job in here}
            survey.ask_about_others(CommandsBackend(context.tools), [row_of(job.status) for job in here], uids)
            self._surveys = {job.status.id: survey if job.status.id in uids else Survey() for job in active}
            self._asked_at = time.monotonic()
        return [_judged(job, self._surveys.get(job.status.id) or Survey()) for job in jobs]

    def _watch(self, jobs: Sequence[PublicJob], timeout: float | None) -> Iterator[list[_Judged]]:
        pace, now = Pace(self._context, timeout), self._judge(jobs)
        while True:
            yield now
            if not (active := [job.row for job in now if not State(job.row.state).ended]):
                return
            obstacle = None
            if stuck := first_stuck(active, {job.row.id for job in now if job.stale}):
                cure = f'Ask {stuck.user} to run "gateway status {stuck.id}".'
                obstacle = GatewayError(f"Slurm has shown no progress of {stuck.id}. {cure}")
            pace.sleep(len(active), obstacle)
            now = self._judge([read_again(job) for job in jobs], pace.poll_interval)


def _judged(job: PublicJob, survey: Survey) -> _Judged:
    status, row = job.status, row_of(job.status)
    if status.state.ended:
        verdict, stale = None, False
    elif status.tasks:
        verdict, stale = judge_public_sweep(row, job.folder.uid, survey)
    else:
        known = Verdict(attempts_of(status) or Verdict().attempts, status.slurm_state, status.estimated_start)
        verdict, stale = judge_public_job(row, job.folder.uid, known, job.folder.record(), survey)
    if verdict:
        now = verdict.current
        if now.state is not status.state:
            row.state_changed_at = max(now.ended_at or now.started_at or 0, status.state_changed_at)
        row.state, row.reason, row.message, row.exit_code = now.state, now.reason, now.message, now.exit_code
        row.started_at = next((attempt.started_at for attempt in verdict.attempts if attempt.started_at), None)
        row.nodes, row.ended_at = list(now.nodes), now.ended_at
        row.slurm_state, row.estimated_start = verdict.slurm_state, verdict.estimated_start
    row.message = message_for_reader(row.reason, row.message)
    return _Judged(job, row, verdict, stale)


def _detail(job: _Judged) -> JobDetail:
    status, folder = job.published.status, job.published.folder
    attempts = job.verdict.attempts if job.verdict else attempts_of(status)
    # The owner's figures for usage and cost hold only if the job had ended when they were published.
    if status.state.ended:
        usage, tokens = Usage(**vars(status.usage)), status.tokens
    else:
        usage, tokens = usage_of(attempts if State(job.row.state).ended else ()), None
    shown: Sequence[Outcome] = () if status.tasks else attempts
    tail = []
    if shown and job.row.state in WENT_WRONG:
        tail = tail_of_first_failure(shown[-1], folder, LogFolders([folder]))
    return JobDetail(
        **vars(summary_of(job.row, stale=job.stale)),
        spec=status.model_dump(include={"name", "image", "queue", "project", "workers", "resources"})
        | {"visibility": "public", "command": None},
        attempts=[attempt_of(replace(each, message=message_for_reader(each.reason, each.message))) for each in shown],
        events=[
            Event(time=moment(each.time), kind=each.kind, attempt=each.attempt, message=None) for each in status.events
        ],
        outputs=[],
        usage=usage,
        cost=Cost(spent=tokens, estimated_total=tokens),
        account=None,
        suggested_resources={},
        parents=status.parents,
        folder=None,
        log_tail=[without_controls(line) for line in tail],
    )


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
