"""Finding jobs in the database."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from sqlalchemy import case, func, or_, text, true
from sqlalchemy.orm import aliased, class_mapper
from sqlmodel import Session, col, delete, select

from gateway.errors import InputError, UnknownJobError
from gateway.lifecycle.states import ACTIVE, ON_NODES, State
from gateway.results import Job
from gateway.store import tables
from gateway.store.tables import AttemptRow, DependencyRow, EventRow, JobRow, PackerRow, RunRow, SubmissionRow, TaskRow

T = TypeVar("T")
Child = TypeVar("Child", AttemptRow, DependencyRow, EventRow, PackerRow, SubmissionRow, TaskRow)

_JOB_ID, _RUN_ID = col(JobRow.id), col(JobRow.run_id)
_IN_ORDER = (col(JobRow.created_at), col(JobRow.position))
_CLUSTER = func.coalesce(JobRow.routed_to, JobRow.cluster)
_IS_ACTIVE = col(JobRow.state).in_(ACTIVE)
_NEWEST_FIRST = col(JobRow.created_at).desc()


def in_batches(values: Iterable[T]) -> Iterator[list[T]]:
    """Older SQLite takes at most 999 parameters."""
    items = list(values)
    return (items[start : start + 900] for start in range(0, len(items), 900))


def jobs_where(session: Session, *conditions: Any) -> list[JobRow]:
    return list(session.exec(select(JobRow).where(*conditions).order_by(*_IN_ORDER)))


def jobs_by_id(session: Session, job_ids: Collection[str]) -> list[JobRow]:
    """Keeps the order given, and leaves out those that do not exist."""
    found = {job.id: job for batch in in_batches(job_ids) for job in jobs_where(session, _JOB_ID.in_(batch))}
    return [found[job_id] for job_id in job_ids if job_id in found]


def rows_of(session: Session, table: type[Child], job_ids: Iterable[str]) -> dict[str, list[Child]]:
    """Returns what `table` holds about each job, in the order of its primary key."""
    grouped: dict[str, list[Child]] = defaultdict(list)
    order = class_mapper(table).primary_key
    for batch in in_batches(job_ids):
        for row in session.exec(select(table).where(col(table.job_id).in_(batch)).order_by(*order)):
            grouped[row.job_id].append(row)
    return grouped


def submissions_of(session: Session, job_ids: Iterable[str]) -> dict[str, SubmissionRow]:
    return {job_id: rows[0] for job_id, rows in rows_of(session, SubmissionRow, job_ids).items()}


def unsettled_jobs(session: Session, cluster: str | None) -> list[JobRow]:
    # Spelled out, or SQLite would not see that the partial index applies.
    jobs = session.exec(select(JobRow).where(text("settled = 0"), *([JobRow.cluster == cluster] if cluster else [])))
    return sorted(jobs, key=lambda job: (job.created_at, job.position))


def revisions(session: Session, *, settled_too: bool) -> Iterable[tuple[str, str, int]]:
    """Returns each job's id, folder and revision."""
    jobs = select(JobRow.id, JobRow.folder, JobRow.revision)
    return session.exec(jobs if settled_too else jobs.where(text("settled = 0")))


def jobs_of_run(session: Session, run_id: str) -> list[JobRow]:
    return jobs_where(session, JobRow.run_id == run_id)


def jobs_in_state(session: Session, states: Collection[str], cluster: str | None = None) -> list[JobRow]:
    return jobs_where(session, col(JobRow.state).in_(states), *([JobRow.cluster == cluster] if cluster else []))


def job_ids(session: Session) -> set[str]:
    return set(session.exec(select(JobRow.id)))


def ids_that_ran_since(session: Session, since: float) -> list[str]:
    ran = col(JobRow.started_at).is_not(None), or_(col(JobRow.ended_at).is_(None), col(JobRow.ended_at) >= since)
    return list(session.exec(select(JobRow.id).where(*ran)))


def unpublished_jobs(session: Session) -> list[JobRow]:
    return list(session.exec(select(JobRow).where(text(tables.UNPUBLISHED))))


def jobs_with_logs(session: Session, ended_before: float) -> list[JobRow]:
    old = ~_IS_ACTIVE, col(JobRow.ended_at) < ended_before
    return jobs_where(session, *old, col(JobRow.confirmed), ~col(JobRow.logs_expired))


def prunable_jobs(
    session: Session, ended_before: float, runs: Collection[str] | None = None, in_use: Collection[str] = ()
) -> list[JobRow]:
    """Looks in all runs, or in these. A run goes whole, since `retry` needs all of it. The runs `in_use` stay."""
    recent = func.coalesce(JobRow.ended_at, JobRow.state_changed_at) > ended_before
    is_open = _IS_ACTIVE | col(JobRow.watch_until).is_not(None)
    staying = select(JobRow.run_id).where(recent | is_open | _RUN_ID.in_(in_use))
    # A job that may yet run, or be retried, reads its parents' outputs.
    unfinished = select(JobRow.id).where(_RUN_ID.in_(staying), JobRow.state != State.SUCCEEDED)
    parents = select(DependencyRow.parent_id).where(col(DependencyRow.job_id).in_(unfinished))
    needed = select(JobRow.run_id).where(_JOB_ID.in_(parents))
    # A job that was reused has its outputs in the folder of its source, whose run may have reused others.
    is_kept = _RUN_ID.in_(staying) | _RUN_ID.in_(needed)
    kept = select(JobRow.run_id).where(is_kept).cte(recursive=True)
    source, reused = aliased(JobRow), _reused()
    kept = kept.union(select(source.run_id).where(source.id == reused.c.source, reused.c.run_id == kept.c.run_id))
    among = [] if runs is None else [_RUN_ID.in_(runs)]
    return jobs_where(session, *among, _RUN_ID.not_in(select(kept.c.run_id)))


def _reused() -> Any:
    """Gives each job, with its run, beside each source of its result or of its tasks."""
    each = func.json_each(JobRow.task_sources).table_valued("key")
    whole: Any = select(JobRow.id, JobRow.run_id, col(JobRow.reused_from).label("source"))
    by_task = select(JobRow.id, JobRow.run_id, each.c.key).select_from(JobRow).join(each, true())
    return whole.where(col(JobRow.reused_from).is_not(None)).union_all(by_task).cte()


def job_that_needs(session: Session, jobs: Collection[JobRow]) -> JobRow | None:
    """Finds one that reuses them, is active in their run, or depends on them and may yet run or be retried."""
    going, reused = {job.id for job in jobs}, _reused()
    for batch in in_batches(jobs):
        ids = [job.id for job in batch]
        children = _JOB_ID.in_(select(DependencyRow.job_id).where(col(DependencyRow.parent_id).in_(ids)))
        siblings = _RUN_ID.in_({job.run_id for job in batch})
        for others in (
            children & (col(JobRow.state) != State.SUCCEEDED),
            _IS_ACTIVE & siblings,
            _JOB_ID.in_(select(reused.c.id).where(reused.c.source.in_(ids))),
        ):
            if found := [job for job in jobs_where(session, others) if job.id not in going]:
                return found[0]
    return None


def jobs_by_image(session: Session) -> dict[str | None, list[JobRow]]:
    found = defaultdict(list)
    uses = select(SubmissionRow.image_path, JobRow).where(SubmissionRow.job_id == JobRow.id).order_by(JobRow.id)
    for path, job in session.exec(uses):
        found[path].append(job)
    return found


def is_snapshot_used(session: Session, path: str) -> bool:
    return session.exec(select(SubmissionRow.job_id).where(SubmissionRow.snapshot == path)).first() is not None


def is_base_used(session: Session, path: str) -> bool:
    return session.exec(select(SubmissionRow.job_id).where(SubmissionRow.base == path)).first() is not None


def job_and_submission(session: Session, job_id: str) -> tuple[JobRow, SubmissionRow]:
    return session.get_one(JobRow, job_id), session.get_one(SubmissionRow, job_id)


def job_by_id(session: Session, job_id: str) -> JobRow:
    return session.get_one(JobRow, job_id)


def maker_of(session: Session, job_id: str) -> JobRow:
    """Returns the job itself, or the one that it reuses."""
    job = session.get_one(JobRow, job_id)
    return (session.get(JobRow, job.reused_from) if job.reused_from else None) or job


def result_of(session: Session, job_id: str) -> tuple[JobRow, SubmissionRow]:
    return job_and_submission(session, maker_of(session, job_id).id)


def some_of_submissions(session: Session, job_ids: Iterable[str], *names: str) -> dict[str, Any]:
    """Gives each an object with only these fields. The values of a large sweep take long to read."""
    wanted = select(*(getattr(SubmissionRow, name) for name in ("job_id", *names)))
    batches = (wanted.where(col(SubmissionRow.job_id).in_(batch)) for batch in in_batches(job_ids))
    return {row.job_id: row for query in batches for row in session.exec(query)}


def run_of(session: Session, job: JobRow) -> RunRow:
    return session.get_one(RunRow, job.run_id)


def run_by_id(session: Session, run_id: str) -> RunRow | None:
    return session.get(RunRow, run_id)


def run_names(session: Session, run_ids: Iterable[str]) -> dict[str, str]:
    named = (select(RunRow.id, RunRow.name).where(col(RunRow.id).in_(batch)) for batch in in_batches(set(run_ids)))
    return {run_id: name for query in named for run_id, name in session.exec(query)}


def runs_by_id(session: Session, run_ids: Iterable[str]) -> dict[str, RunRow]:
    batches = (select(RunRow).where(col(RunRow.id).in_(batch)) for batch in in_batches(set(run_ids)))
    return {run.id: run for query in batches for run in session.exec(query)}


def params_of(session: Session, job_ids: Iterable[str]) -> dict[str, dict[str, str]]:
    pairs = select(SubmissionRow.job_id, col(SubmissionRow.spec)["params"])
    batches = (pairs.where(col(SubmissionRow.job_id).in_(batch)) for batch in in_batches(job_ids))
    return {job_id: params or {} for query in batches for job_id, params in session.exec(query)}


def runs_where(session: Session, name: str | None, since: float, until: float, limit: int | None) -> list[RunRow]:
    runs = select(RunRow).where(RunRow.created_at >= since, RunRow.created_at < until)
    runs = runs if name is None else runs.where(RunRow.name == name)
    return list(session.exec(runs.order_by(col(RunRow.created_at).desc()).limit(limit)))


def jobs_of_runs(session: Session, run_ids: Iterable[str]) -> dict[str, list[JobRow]]:
    found = defaultdict(list)
    for batch in in_batches(run_ids):
        for job in jobs_where(session, _RUN_ID.in_(batch)):
            found[job.run_id].append(job)
    return found


def tries_in_runs_named(session: Session, run_name: str, job_name: str) -> list[tuple[JobRow, dict[str, str]]]:
    """Returns them newest first, each with its parameters."""
    runs = select(RunRow.id).where(RunRow.name == run_name)
    tries = select(JobRow, col(SubmissionRow.spec)["params"]).where(SubmissionRow.job_id == JobRow.id)
    named = tries.where(JobRow.name == job_name, _RUN_ID.in_(runs))
    return [(job, params or {}) for job, params in session.exec(named.order_by(_NEWEST_FIRST))]


def reusable_jobs(session: Session, name: str, limit: int) -> list[JobRow]:
    ran = JobRow.name == name, JobRow.state == State.SUCCEEDED, col(JobRow.reused_from).is_(None)
    return _latest(session, *ran, limit=limit)


def ended_sweeps(session: Session, name: str, limit: int) -> list[JobRow]:
    jobs = _latest(session, JobRow.name == name, ~_IS_ACTIVE, col(JobRow.reused_from).is_(None), limit=limit)
    return [job for job in jobs if job.layout.is_sweep and (job.started_at or job.is_reused)]


def times_in_runs_like(session: Session, run_id: str, limit: int) -> list[tuple[JobRow, float, float]]:
    """Returns the newest jobs that ran in runs of this one's name, each with its first start and its last end."""
    name = select(RunRow.name).where(RunRow.id == run_id).scalar_subquery()
    runs = select(RunRow.id).where(RunRow.name == name)
    start, end = func.min(AttemptRow.started_at), func.max(AttemptRow.ended_at)
    jobs = select(JobRow, start, end).where(AttemptRow.job_id == JobRow.id, _RUN_ID.in_(runs))
    rows = session.exec(jobs.group_by(JobRow.id).order_by(_NEWEST_FIRST).limit(limit))
    return [(job, started, ended) for job, started, ended in rows if started and ended]


def unanswered_runs(session: Session, cluster: str, fingerprint: str, since: float) -> list[str]:
    """Returns those without a key whose command never told the user how it went, and that still have a wanted job."""
    runs = select(RunRow.id).where(
        *(_IS_ACTIVE, ~col(JobRow.cancel_requested), JobRow.cluster == cluster),
        *(RunRow.id == JobRow.run_id, RunRow.fingerprint == fingerprint, RunRow.created_at > since),
        *(~col(RunRow.answered), col(RunRow.key).is_(None)),
    )
    return sorted(set(session.exec(runs)))


def active_job_of_run_named(session: Session, cluster: str, name: str) -> JobRow | None:
    active = select(JobRow).where(RunRow.id == JobRow.run_id, _IS_ACTIVE).order_by(*_IN_ORDER)
    return session.exec(active.where(RunRow.name == name, RunRow.cluster == cluster)).first()


def run_with_key(session: Session, cluster: str, key: str) -> RunRow | None:
    return session.exec(select(RunRow).where(RunRow.cluster == cluster, RunRow.key == key)).first()


def runs_with_keys(session: Session, cluster: str, keys: Iterable[str]) -> list[RunRow]:
    here = select(RunRow).where(RunRow.cluster == cluster)
    return [run for batch in in_batches(keys) for run in session.exec(here.where(col(RunRow.key).in_(batch)))]


def resolve_all(
    session: Session, references: Collection[str], cluster: str | None, *, one_active: bool = False
) -> list[str]:
    exact = {job.id for job in jobs_by_id(session, references)}
    found = (
        [each] if each in exact else [job.id for job in resolve(session, each, cluster, one_active=one_active)]
        for each in references
    )
    return list(dict.fromkeys(job_id for ids in found for job_id in ids))


def resolve(session: Session, reference: str, cluster: str | None, *, one_active: bool = False) -> list[JobRow]:
    """Returns the jobs meant by an id, a run id, a suffix, a Slurm job id, a name, or else the name of a run.

    With `one_active`, a name means its active job or run, and is refused if there are several.
    """
    reference = reference.encode(errors="replace").decode()
    for column in (JobRow.id, JobRow.run_id, JobRow.suffix):
        if jobs := jobs_where(session, column == reference):
            return without_replaced(jobs)
    # Each cluster counts for itself, so the one that is meant comes first.
    for here in [cluster == _CLUSTER, JobRow.cluster == cluster] if cluster else [true()]:
        if latest := _latest(session, JobRow.slurm_job_id == reference, here):
            return latest
    if one_active:
        active = jobs_where(session, JobRow.name == reference, _IS_ACTIVE)
        if len(active) > 1:
            ids = ", ".join(job.id for job in active[:10])
            raise InputError(f'{len(active)} active jobs are named "{reference}". Give an id: {ids}.')
        if active:
            return active
    if latest := _latest(session, JobRow.name == reference):
        return latest
    named = select(RunRow.id).where(RunRow.name == reference).order_by(col(RunRow.created_at).desc())
    is_active = col(RunRow.id).in_(select(JobRow.run_id).where(_IS_ACTIVE))
    runs = list(session.exec(named.where(is_active))) if one_active else []
    if len(runs) > 1:
        raise InputError(f'{len(runs)} active runs are named "{reference}". Give an id: {", ".join(runs[:10])}.')
    for run_id in runs or session.exec(named.limit(1)).all():
        return without_replaced(jobs_of_run(session, run_id))
    raise UnknownJobError(f'No job has the id or name "{reference}". "gateway list --all" shows those that exist.')


def ids_among(session: Session, references: Collection[str]) -> list[str]:
    named = (col(column).in_(list(references)[:300]) for column in (JobRow.id, JobRow.run_id, JobRow.suffix))
    return [each for job in jobs_where(session, or_(*named)) for each in (job.id, job.run_id)]


def tries_of(session: Session, job: JobRow | Job) -> list[JobRow]:
    """Returns the job with those that it retries and those that retry it, oldest first."""
    return jobs_where(session, *is_try_of(JobRow, job))


def is_try_of(one: Any, other: Any) -> tuple[Any, Any]:
    """A name may recur in every run, so SQLite is kept from searching by it."""
    return one.run_id == other.run_id, one.name.concat("") == other.name


def without_replaced(run: list[JobRow]) -> list[JobRow]:
    """A retry stands in for the job of the same name."""
    return list({job.name: job for job in run}.values())


def _latest(session: Session, *conditions: Any, limit: int = 1) -> list[JobRow]:
    return list(session.exec(select(JobRow).where(*conditions).order_by(_NEWEST_FIRST).limit(limit)))


@dataclass(frozen=True)
class Filter:
    states: Collection[str] = ()
    project: str | None = None
    name: str | None = None
    since: float | None = None
    search: str | None = None
    cluster: str | None = None

    def conditions(self) -> Iterator[Any]:
        if self.cluster:
            yield self.cluster == _CLUSTER
        if self.states:
            yield col(JobRow.state).in_(self.states)
        if self.project is not None:
            yield JobRow.project == self.project
        if self.name is not None:
            yield JobRow.name == self.name
        if self.since is not None:
            yield JobRow.created_at >= self.since
        if self.search:
            own = (
                JobRow.id,
                JobRow.run_id,
                JobRow.name,
                JobRow.image,
                JobRow.project,
                JobRow.queue,
                JobRow.slurm_job_id,
            )
            runs = select(RunRow.id).where(or_(holds(RunRow.name, self.search), holds(RunRow.key, self.search)))
            yield or_(*(holds(column, self.search) for column in own), _RUN_ID.in_(runs))


def holds(column: Any, text: str) -> Any:
    """Ignores case. SQLite's own test is much faster, and knows only ASCII."""
    if text.isascii():
        return col(column).contains(text, autoescape=True)
    return func.instr(func.casefold(column), text.casefold().encode(errors="replace").decode()) > 0


def most_relevant(session: Session, wanted: Filter, limit: int | None, offset: int = 0) -> list[JobRow]:
    """Running jobs come first, then waiting ones, then those that have ended. Each group has the newest first."""
    matching = select(JobRow).where(*wanted.conditions())
    running_first = case((col(JobRow.state).in_(ON_NODES), 0), else_=1)
    active = matching.where(_IS_ACTIVE).order_by(running_first, _NEWEST_FIRST, col(JobRow.position))
    jobs = list(session.exec(active.offset(offset).limit(limit)))
    if limit is None or len(jobs) < limit:
        skipped = 0 if jobs or not offset else offset - count_jobs(session, wanted, _IS_ACTIVE)
        ended = matching.where(~_IS_ACTIVE).order_by(_NEWEST_FIRST, col(JobRow.position))
        jobs += session.exec(ended.offset(skipped).limit(limit and limit - len(jobs)))
    return jobs


def count_jobs(session: Session, wanted: Filter, *conditions: Any) -> int:
    return session.exec(select(func.count()).select_from(JobRow).where(*wanted.conditions(), *conditions)).one()


def count_by_state(session: Session, wanted: Filter) -> dict[str, int]:
    counts = select(JobRow.state, func.count()).where(*wanted.conditions()).group_by(JobRow.state)
    return dict(session.exec(counts).all())


def recent_images(session: Session) -> list[str]:
    return list(dict.fromkeys(session.exec(select(JobRow.image).order_by(_NEWEST_FIRST).limit(500))))[:30]


def forget(session: Session, job_ids: Iterable[str]) -> None:
    """Removes the jobs, and each run with its last job."""
    for batch in in_batches(job_ids):
        runs = set(session.exec(select(JobRow.run_id).where(_JOB_ID.in_(batch))))
        for table in (AttemptRow, DependencyRow, EventRow, PackerRow, SubmissionRow, TaskRow):
            session.exec(delete(table).where(col(table.job_id).in_(batch)))
        session.exec(delete(JobRow).where(_JOB_ID.in_(batch)))
        has_jobs = select(JobRow.id).where(JobRow.run_id == RunRow.id).exists()
        session.exec(delete(RunRow).where(col(RunRow.id).in_(runs), ~has_jobs))


def jobs_with_webhooks(session: Session, *, ended_after: float) -> list[tuple[JobRow, str, int | None]]:
    """Returns each with its `notify` as JSON, and its `resources.disk`. Active jobs are among them."""
    notify = func.json_extract(SubmissionRow.spec, "$.notify")
    disk = func.json_extract(SubmissionRow.spec, "$.resources.disk")
    query = select(JobRow, notify, disk).where(
        SubmissionRow.job_id == JobRow.id,
        _IS_ACTIVE | (col(JobRow.state_changed_at) > ended_after),
        func.json_extract(SubmissionRow.spec, "$.notify.webhook_secret").is_not(None),
    )
    return list(session.exec(query.order_by(*_IN_ORDER)))


def runs_with_webhooks(session: Session, *, ended_after: float) -> dict[str, RunRow]:
    recent = select(JobRow.run_id).where(_IS_ACTIVE | (col(JobRow.state_changed_at) > ended_after))
    has_webhook = func.json_extract(RunRow.notify, "$.webhook_secret").is_not(None)
    return {run.id: run for run in session.exec(select(RunRow).where(has_webhook, col(RunRow.id).in_(recent)))}
