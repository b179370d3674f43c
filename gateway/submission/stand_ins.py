"""Refuses the earlier jobs that a part of a pipeline would run on, if they are outdated or do not belong together."""

import os
from collections.abc import Collection, Iterable, Mapping

from gateway.errors import InputError
from gateway.site.config import expand_path
from gateway.spec.matrix import Matrix
from gateway.spec.request import JobRequest
from gateway.store import queries
from gateway.store.database import Session
from gateway.store.tables import JobRow


def check_stand_ins(
    session: Session,
    needed: Mapping[str, JobRow | None],
    jobs: Mapping[str, JobRequest],
    parents: Mapping[str, Collection[str]],
) -> None:
    """`needed` has the stand-in of each job that the part reads, or None if it runs again. All are by name."""
    results = {name: job and _result(job) for name, job in needed.items()}
    readers: dict[str, JobRow] = {}
    pending = [job for job in needed.values() if job]
    while pending:
        job = pending.pop()
        if _has_other_tasks(jobs[job.name], queries.result_of(session, job.id)[1].sweep):
            matrix = jobs[job.name].data["matrix"]
            what = matrix if isinstance(matrix, str) else f'The matrix of "{job.name}"'
            raise InputError(f"{what} has changed since {job.id} ran. Add --from {job.name}.")
        for name, source in _sources(session, job, sorted(jobs.keys() & parents[job.name])).items():
            if name not in results:
                if source:
                    results[name], readers[name] = _result(source), job
                    pending.append(source)
            elif not source or _result(source) != results[name]:
                stale = " ".join(f"--from {each.name}" for each in (readers.get(name), job) if each)
                raise InputError(f'{job.id} was made from another "{name}" than the rest would use. Add {stale}.')


def _result(job: JobRow) -> str:
    return job.reused_from or job.id


def _sources(session: Session, job: JobRow, names: Collection[str]) -> dict[str, JobRow | None]:
    """Returns the jobs of these names whose results it has read. None stands for one that may have been pruned."""
    links = {link[0]: link[1] for link in queries.job_and_submission(session, job.id)[1].parents}
    found = queries.jobs_by_id(session, links)
    sources: dict[str, JobRow | None] = dict.fromkeys(names if len(found) < len(links) else ())
    for parent in found:
        if parent.name in names and links[parent.id] != "unsuccessful":
            # The retry of a sweep keeps the tasks that had succeeded, and so what their followers have read.
            sources[parent.name] = queries.tries_of(session, parent)[-1] if links[parent.id] == "each" else parent
    return sources


def _has_other_tasks(job: JobRequest, recorded: Matrix) -> bool:
    """Their order does not count, nor what a glob matches, nor a table that is gone."""
    if not (matrix := job.data.get("matrix")):
        return False
    if isinstance(matrix, str):
        from gateway.spec.tables import gives_tasks, read_table

        if not os.path.isfile(table := expand_path(matrix, job.base)) or gives_tasks(table, recorded):
            return False
        matrix = read_table(table).as_field()
    if isinstance(matrix, list):
        return _sorted_rows(matrix) != _sorted_rows(map(recorded.values_of, recorded.indexes))
    listed = {
        name: axis if isinstance(axis, list) else range(*axis["range"])[: recorded.count + 1]
        for name, axis in matrix.items()
        if isinstance(axis, list) or "range" in axis
    }
    return set(matrix) != set(recorded) or any(set(map(str, listed[name])) != set(recorded[name]) for name in listed)


def _sorted_rows(rows: Iterable[Mapping[str, str]]) -> list[list[tuple[str, str]]]:
    return sorted(sorted(row.items()) for row in rows)
