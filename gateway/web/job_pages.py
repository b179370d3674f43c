"""The pages of one job or task: its overview, logs, results, ports and terminal."""

from contextlib import suppress
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response, WebSocket, WebSocketDisconnect
from fastapi.responses import RedirectResponse

from gateway.errors import GatewayError
from gateway.formatting import progress_of
from gateway.front_end.dashboard import in_order, open_terminal
from gateway.lifecycle.states import State
from gateway.results import COUNTERS, Cost, JobDetail, Task, Usage, result_columns
from gateway.web.actions import answer_to
from gateway.web.api import Index, OptionalIndex, TheEndpoint
from gateway.web.board import TheBoard
from gateway.web.drawings import (
    charts,
    curve_plots,
    metric_charts,
    names_of_numbers,
    scatter_plots,
)
from gateway.web.ports import Access, relay
from gateway.web.rendering import PageNumber, Paging, page

router = APIRouter()

_MOST_READ_UNASKED = 500
_MOST_CHARTS = 12
_USUAL_PLOTS, _USUAL_CURVES, _MOST_CURVES = 6, 12, 24


@router.get("/jobs/{reference}")
def job_page(
    request: Request,
    board: TheBoard,
    reference: str,
    worker: Index = 0,
    task: OptionalIndex = None,
    state: str = "",
    number: PageNumber = 1,
) -> Response:
    whole = board.job(reference)
    board.submissions.note_seen(whole.id)
    own = None if task is None else board.gateway.task(whole, task)
    job, counts = _job_or_task(whole, own), (not own and whole.tasks) or {}
    paging = Paging(number, counts.get(state, 0) if state else sum(counts.values()))
    metrics = board.gateway.metrics(job, task)
    of_worker = board.gateway.metrics(job, task, worker) if job.spec["workers"] > 1 else metrics
    drawn = list(metric_charts(of_worker))
    reachable = job.state is State.RUNNING and not job.tasks
    return page(
        request,
        "job.html",
        job=job,
        answer=answer_to(request, job),
        extras=board.gateway.extras(whole, own),
        state=state,
        progress=progress_of(metrics),
        worker=worker,
        task=task,
        tasks=board.gateway.some_tasks(job, State(state) if state in counts else None, paging.rows),
        paging=paging,
        charts=[*drawn[:_MOST_CHARTS], *charts(board.gateway.samples(job, worker, task))],
        more_metrics=len(drawn[_MOST_CHARTS:]),
        task_values=own.values if own else {},
        outputs=[] if job.tasks else board.gateway.some_outputs(job, [] if task is None else [task]),
        endpoints=[board.ports.endpoint(whole, port, worker, task) for port in job.spec["ports"] if reachable],
        dashboard_port=request.url.port,
        trouble=board.refresh(),
    )


@router.get("/jobs/{reference}/logs")
def logs_page(
    request: Request,
    board: TheBoard,
    reference: str,
    attempt: Index = 0,
    source: Annotated[str | None, Query(pattern=r"^[0-9]{1,6}\.[0-9]{1,6}$")] = None,
    timestamps: bool = False,
    task: OptionalIndex = None,
) -> Response:
    job = board.job(reference)
    extras = board.gateway.extras(job, None if task is None else board.gateway.task(job, task))
    job = _job_or_task(job, extras.log_task)
    source = source or "{}.{}".format(*extras.culprit)
    sources = {file[1:] for file in extras.log_files} | {(each, 0) for each in range(job.spec["workers"])}
    return page(
        request,
        "logs.html",
        job=job,
        extras=extras,
        timestamps=timestamps,
        sources=sorted(sources),
        attempt=attempt,
        source=source,
        worker=int(source.partition(".")[0]),
        task=extras.log_task and extras.log_task.index,
    )


@router.get("/jobs/{reference}/results")
def results_page(
    request: Request,
    board: TheBoard,
    reference: str,
    sort: str = "",
    descending: bool = False,
    against: str = "",
    metric: Annotated[list[str] | None, Query()] = None,
    curve: Annotated[list[int] | None, Query(max_length=_MOST_CURVES)] = None,
    number: PageNumber = 1,
) -> Response:
    """Each task's metrics are a file, so of a large sweep only one page is read, until it is to be sorted."""
    job = board.job(reference)
    indexes = board.gateway.indexes(job)
    paging = Paging(number, len(indexes) or 1)
    is_partial = paging.total > _MOST_READ_UNASKED and not sort
    results = board.gateway.some_results(job, indexes[paging.rows] if is_partial else None)
    results = results if is_partial else in_order(results, sort, descending=descending)
    shown = results if is_partial else results[paging.rows]
    variables = list(results[0].values) if results else []
    against = against if against in variables else next(iter(variables), "")
    tasks: list[int | None] = [each for each in curve or () if each in indexes]
    tasks = tasks or [each.task for each in shown[:_USUAL_CURVES]]
    histories = {each: board.gateway.metrics(job, each) for each in tasks}
    drawable = names_of_numbers(results, histories.values())
    usual = [name for name in drawable if name not in COUNTERS] or drawable
    chosen = [name for name in drawable if name in (metric or ())] or usual[:_USUAL_PLOTS]
    curves = list(curve_plots(histories, chosen))
    return page(
        request,
        "results.html",
        job=job,
        task=None,
        extras=board.gateway.extras(job, None),
        results=shown,
        is_partial=is_partial,
        paging=paging,
        variables=variables,
        columns=result_columns(results),
        sort=sort,
        descending=descending,
        against=against,
        drawable=drawable,
        chosen=chosen,
        drawn=tasks if curves else [],
        most_curves=_MOST_CURVES,
        plots=[*scatter_plots(results, against, chosen), *curves],
    )


def _job_or_task(job: JobDetail, task: Task | None) -> JobDetail:
    """A task is shown like a job, without what is known only of its whole sweep."""
    if task is None:
        return job
    own = {name: value for name, value in vars(task).items() if name not in ("index", "values")}
    alone = replace(job, tasks=None, usage=Usage(), cost=Cost(), events=[], log_tail=[], suggested_resources={})
    return replace(alone, **own)


@router.get("/jobs/{job}/ports/{port}")
def open_port(request: Request, endpoint: TheEndpoint) -> Response:
    return RedirectResponse(endpoint.link(request.url.port, endpoint.owners_token), 303)


@router.post("/jobs/{job}/ports/{port}/{access}")
async def set_port_access(request: Request, endpoint: TheEndpoint, access: Access) -> Response:
    await endpoint.set_access(access)
    return RedirectResponse(f"/jobs/{endpoint.job_id}?{request.url.query}".rstrip("?"), 303)


@router.websocket("/api/v1/jobs/{job}/terminal")
async def terminal(
    socket: WebSocket,
    board: TheBoard,
    job: str,
    worker: int = 0,
    task: int | None = None,
    rows: int = 24,
    columns: int = 80,
) -> None:
    """Opens a shell in the job. Binary messages are keys and output; text ones give the size."""
    await socket.accept()
    try:
        async with open_terminal(lambda: board.gateway.entrance(job, worker, task), rows, columns) as shell:
            await relay(socket, shell)
        errors = shell.errors
    except GatewayError as error:
        errors = f"{error}\n".encode()
    with suppress(RuntimeError, WebSocketDisconnect):
        await socket.send_bytes(errors.replace(b"\n", b"\r\n"))
        await socket.close()
