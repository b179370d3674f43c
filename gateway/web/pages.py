"""The pages that show jobs, runs, queues and usage, and the buttons on them."""

import asyncio
import math
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse

from gateway.errors import UnknownJobError
from gateway.images.cache import origin_of
from gateway.lifecycle.states import ON_NODES, WAITING, State
from gateway.reporting.details import details
from gateway.reporting.log_files import files_of
from gateway.results import Budget, Cost, JobDetail, Usage
from gateway.store import queries
from gateway.store.folders import JobFolder
from gateway.store.samples import read_samples
from gateway.store.tables import JobRow, RunRow
from gateway.submission.planning import or_else
from gateway.tracking.wait import count_work
from gateway.util.units import parse_since
from gateway.web.api import Index, OptionalIndex, act_on_tasks
from gateway.web.board import Board, TheBoard
from gateway.web.drawings import charts, latest_use, run_graph
from gateway.web.ports import Access
from gateway.web.rendering import page

router = APIRouter()

PageNumber = Annotated[int, Query(alias="page", ge=1, le=10**9)]
_STATE_FILTERS = {
    "running": ON_NODES,
    "queued": WAITING,
    **{state.value: (state,) for state in (State.SUCCEEDED, State.FAILED, State.CANCELLED, State.LOST)},
}
_MOST_DRAWN = 200


@dataclass(frozen=True)
class Paging:
    wanted: int
    total: int
    size: int = 50

    @property
    def last(self) -> int:
        return max(1, math.ceil(self.total / self.size))

    @property
    def number(self) -> int:
        return min(self.wanted, self.last)

    @property
    def rows(self) -> slice:
        return slice((self.number - 1) * self.size, min(self.total, self.number * self.size))


def _folder(job: JobDetail) -> JobFolder:
    assert job.folder  # The pages show only the user's own jobs.
    return JobFolder(Path(job.folder))


def _use_of(jobs: list[JobDetail]) -> dict[str, dict[str, float]]:
    """Now for a job that runs, and on average for one that has ended."""
    use = {}
    for job in jobs:
        usage = job.usage
        means = {"CPU": usage.cpu_efficiency, "Memory": usage.memory_efficiency, "GPU": usage.gpu_utilization}
        now = latest_use(read_samples(_folder(job).path).get(0, [])) if job.state in ON_NODES else {}
        use[job.id] = now or {name: share for name, share in means.items() if share is not None}
    return use


@router.get("/")
@router.get("/jobs")
def jobs_page(request: Request, board: TheBoard, state: str = "", search: str = "", number: PageNumber = 1) -> Response:
    trouble, wanted = board.trouble.get(), queries.Filter(_STATE_FILTERS.get(state, ()), search=search.strip())
    with board.context.database.transaction() as session:
        found = Counter(queries.count_by_state(session, queries.Filter(search=wanted.search)))
        counts = {name: sum(found[each] for each in states) for name, states in _STATE_FILTERS.items()}
        paging = Paging(number, counts.get(state, found.total()))
        ids = [job.id for job in queries.most_relevant(session, wanted, paging.size, paging.rows.start)]
    jobs = details(board.context, ids, trouble)
    values = {"state": state, "search": search, "counts": counts, "paging": paging, "trouble": trouble}
    return page(request, "jobs.html", 200, jobs=jobs, use=_use_of(jobs), **values)


@router.get("/runs/{run}")
def run_page(request: Request, board: TheBoard, run: str, number: PageNumber = 1) -> Response:
    trouble = board.trouble.get()
    rows = sorted(board.context.load(board.context.resolve([run])), key=lambda job: (job.created_at, job.position))
    paging, ids = Paging(number, len(rows)), [job.id for job in rows]
    drawn = details(board.context, ids, trouble) if len(ids) <= _MOST_DRAWN else []
    jobs = drawn[paging.rows] or details(board.context, ids[paging.rows], trouble)
    with board.context.database.transaction() as session:
        name = session.get_one(RunRow, rows[0].run_id).name
    values = {
        "name": name,
        "counts": count_work(rows),
        "graph": run_graph(drawn) if drawn else None,
        "trouble": trouble,
    }
    return page(request, "run.html", 200, run=rows[0].run_id, jobs=jobs, use=_use_of(jobs), paging=paging, **values)


@router.get("/jobs/{reference}")
def job_page(
    request: Request,
    board: TheBoard,
    reference: str,
    worker: Index = 0,
    task: OptionalIndex = None,
    number: PageNumber = 1,
) -> Response:
    whole = board.job(reference)
    job, values = _job_or_task(board, whole, task)
    folder = _folder(job)
    samples = read_samples((folder if task is None else folder.task(task)).path)
    tasks = board.gateway.tasks(job) if job.tasks else []
    reachable = job.state is State.RUNNING and not job.tasks
    paging = Paging(number, len(tasks))
    return page(
        request,
        "job.html",
        job=job,
        in_run=_in_a_run(board, job),
        source=origin_of((folder.path / "image").resolve())[1],
        worker=worker,
        task=task,
        tasks=tasks[paging.rows],
        paging=paging,
        charts=list(charts(samples.get(worker, []))),
        task_values=values,
        outputs=[] if tasks else [each for each in board.gateway.outputs(job) if each.task == task],
        reachable=reachable,
        doors=[board.ports.door(whole, port, worker, task) for port in job.spec["ports"] if reachable],
        dashboard_port=request.url.port,
        trouble=board.trouble.get(),
    )


@router.get("/jobs/{reference}/logs")
def logs_page(
    request: Request,
    board: TheBoard,
    reference: str,
    attempt: Index = 0,
    source: Annotated[str, Query(pattern=r"^[0-9]{1,6}\.[0-9]{1,6}$")] = "0.0",
    task: OptionalIndex = None,
) -> Response:
    job = board.job(reference)
    (row,) = board.context.load([job.id])
    if job.tasks and task is None:
        task = min(_folder(job).started_tasks() or row.task_indexes())
    job, _ = _job_or_task(board, job, task)
    files = files_of(row, task)
    return page(
        request,
        "logs.html",
        job=job,
        in_run=_in_a_run(board, job),
        kept=row.log_dir is not None and not row.logs_expired,
        attempts=sorted({file.attempt for file in files}),
        sources=sorted(
            {(file.worker, file.process) for file in files} | {(each, 0) for each in range(job.spec["workers"])}
        ),
        attempt=attempt,
        source=source,
        worker=int(source.partition(".")[0]),
        task=task,
        reachable=job.state is State.RUNNING,
    )


def _job_or_task(board: Board, job: JobDetail, index: int | None) -> tuple[JobDetail, dict[str, str]]:
    """A task is shown like a job, without what is known only of its whole sweep. Also gives its values."""
    if index is None:
        return job, {}
    task = next((each for each in board.gateway.tasks(job) if each.index == index), None) if job.tasks else None
    if task is None:
        raise UnknownJobError(f"{job.id} has no task {index}.")
    own = {name: value for name, value in vars(task).items() if name not in ("index", "values")}
    alone = replace(job, tasks=None, usage=Usage(), cost=Cost(), events=[], log_tail=[], suggested_resources={})
    return replace(alone, **own), task.values


def _in_a_run(board: Board, job: JobDetail) -> bool:
    with board.context.database.transaction() as session:
        return queries.count_jobs(session, queries.Filter(), JobRow.run_id == job.run_id) > 1


@router.post("/{kind}/{reference}/{action}")
def control(
    board: TheBoard,
    kind: Literal["jobs", "runs"],
    reference: str,
    action: Literal["cancel", "hold", "release", "retry"],
    task: OptionalIndex = None,
) -> Response:
    if task is not None:
        (sweep,) = act_on_tasks(board, reference, action, [task])
        return RedirectResponse(f"/jobs/{sweep.id}?task={task}", 303)
    (first, *_) = ids = board.context.resolve([reference])
    done = getattr(board.gateway, action)(ids)
    (job,) = board.context.load([done[0].id if done else first])
    return RedirectResponse(f"/runs/{job.run_id}" if kind == "runs" else f"/jobs/{job.id}", 303)


@router.get("/jobs/{reference}/ports/{port}")
def open_port(
    request: Request, board: TheBoard, reference: str, port: int, worker: Index = 0, task: OptionalIndex = None
) -> Response:
    door = board.ports.door(board.job(reference), port, worker, task)
    return RedirectResponse(door.link(request.url.port, door.owners_token), 303)


@router.post("/jobs/{reference}/ports/{port}/{access}")
async def set_port_access(
    request: Request,
    board: TheBoard,
    reference: str,
    port: int,
    access: Access,
    worker: Index = 0,
    task: OptionalIndex = None,
) -> Response:
    job = await asyncio.to_thread(board.job, reference)
    await board.ports.door(job, port, worker, task).set_access(access)
    return RedirectResponse(f"/jobs/{job.id}?{request.url.query}".rstrip("?"), 303)


@router.get("/queues")
def queues_page(request: Request, board: TheBoard) -> Response:
    return page(request, "queues.html", queues=board.queues.get())


@router.get("/usage")
def usage_page(
    request: Request, board: TheBoard, by: str = "project", since: Literal["1d", "7d", "30d", "365d", "all"] = "30d"
) -> Response:
    rows = board.gateway.usage(by=by, since=None if since == "all" else parse_since(since))
    known: list[Budget] = or_else(board.balance.get, [])
    budgets = [each for each in known if each.limit is not None]
    return page(request, "usage.html", rows=rows, by=by, since=since, budgets=budgets)
