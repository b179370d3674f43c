"""The pages that show jobs, runs, queues and usage, and the buttons on them."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse

from gateway.errors import UnknownJobError
from gateway.lifecycle.states import ON_NODES, WAITING, State
from gateway.results import Cost, JobDetail, Usage
from gateway.web.api import Index, OptionalIndex, TheEndpoint, act_on_tasks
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


def _use_of(board: Board, jobs: list[JobDetail]) -> dict[str, dict[str, float]]:
    """Now for a job that runs, and on average for one that has ended."""
    use = {}
    for job in jobs:
        usage = job.usage
        means = {"CPU": usage.cpu_efficiency, "Memory": usage.memory_efficiency, "GPU": usage.gpu_utilization}
        now = latest_use(board.gateway.samples(job)) if job.state in ON_NODES else {}
        use[job.id] = now or {name: share for name, share in means.items() if share is not None}
    return use


@router.get("/")
@router.get("/jobs")
def jobs_page(request: Request, board: TheBoard, state: str = "", search: str = "", number: PageNumber = 1) -> Response:
    trouble, found = board.trouble.get(), board.gateway.count_by_state(search.strip())
    counts = {name: sum(found.get(each, 0) for each in states) for name, states in _STATE_FILTERS.items()}
    paging = Paging(number, counts.get(state, sum(found.values())))
    ids = board.gateway.search(search.strip(), _STATE_FILTERS.get(state, ()), paging.size, paging.rows.start)
    jobs = board.jobs(ids)
    values = {"state": state, "search": search, "counts": counts, "paging": paging, "trouble": trouble}
    return page(request, "jobs.html", 200, jobs=jobs, use=_use_of(board, jobs), **values)


@router.get("/runs/{run}")
def run_page(request: Request, board: TheBoard, run: str, number: PageNumber = 1) -> Response:
    trouble, info = board.trouble.get(), board.gateway.run_info(run)
    paging = Paging(number, len(info.job_ids))
    drawn = board.jobs(info.job_ids) if paging.total <= _MOST_DRAWN else []
    jobs = drawn[paging.rows] or board.jobs(info.job_ids[paging.rows])
    values = {"name": info.name, "counts": info.counts, "graph": drawn and run_graph(drawn), "trouble": trouble}
    return page(request, "run.html", 200, run=info.id, jobs=jobs, use=_use_of(board, jobs), paging=paging, **values)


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
    tasks = board.gateway.tasks(job) if job.tasks else []
    reachable = job.state is State.RUNNING and not job.tasks
    paging = Paging(number, len(tasks))
    return page(
        request,
        "job.html",
        job=job,
        extras=board.gateway.extras(job, task),
        worker=worker,
        task=task,
        tasks=tasks[paging.rows],
        paging=paging,
        charts=list(charts(board.gateway.samples(job, worker, task))),
        task_values=values,
        outputs=[] if tasks else [each for each in board.gateway.outputs(job) if each.task == task],
        reachable=reachable,
        endpoints=[board.ports.endpoint(whole, port, worker, task) for port in job.spec["ports"] if reachable],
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
    extras = board.gateway.extras(job, task)
    job, _ = _job_or_task(board, job, extras.log_task)
    sources = {file[1:] for file in extras.log_files} | {(each, 0) for each in range(job.spec["workers"])}
    offered = {"attempts": sorted({file[0] for file in extras.log_files}), "sources": sorted(sources)}
    chosen = {"attempt": attempt, "source": source, "worker": int(source.partition(".")[0]), "task": extras.log_task}
    reachable = job.state is State.RUNNING
    return page(request, "logs.html", 200, job=job, extras=extras, reachable=reachable, **offered, **chosen)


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
    (job, *_) = getattr(board.gateway, action)([reference]) or board.jobs([reference])
    return RedirectResponse(f"/runs/{job.run_id}" if kind == "runs" else f"/jobs/{job.id}", 303)


@router.get("/jobs/{job}/ports/{port}")
def open_port(request: Request, endpoint: TheEndpoint) -> Response:
    return RedirectResponse(endpoint.link(request.url.port, endpoint.owners_token), 303)


@router.post("/jobs/{job}/ports/{port}/{access}")
async def set_port_access(request: Request, endpoint: TheEndpoint, access: Access) -> Response:
    await endpoint.set_access(access)
    return RedirectResponse(f"/jobs/{endpoint.job_id}?{request.url.query}".rstrip("?"), 303)


@router.get("/queues")
def queues_page(request: Request, board: TheBoard) -> Response:
    return page(request, "queues.html", queues=board.queues.get())


@router.get("/usage")
def usage_page(
    request: Request, board: TheBoard, by: str = "project", since: Literal["1d", "7d", "30d", "365d", "all"] = "30d"
) -> Response:
    rows = board.gateway.usage(by=by, since=None if since == "all" else since)
    budgets = [each for each in board.balance.get(if_unavailable=[]) if each.limit is not None]
    return page(request, "usage.html", rows=rows, by=by, since=since, budgets=budgets)
