"""The pages that show jobs, runs, queues, usage and files, and the buttons on them."""

import os
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import unquote_to_bytes

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response, WebSocket, WebSocketDisconnect
from fastapi.responses import RedirectResponse

from gateway.errors import GatewayError, InputError, UnknownJobError
from gateway.formatting import progress_of
from gateway.front_end.dashboard import open_terminal
from gateway.lifecycle.states import ON_NODES, WAITING, State
from gateway.results import Cost, JobDetail, Usage
from gateway.web.api import Index, OptionalIndex, TheEndpoint, act_on_tasks
from gateway.web.board import Board, TheBoard
from gateway.web.downloads import download, entries_in, is_inside, name_for, url_path
from gateway.web.drawings import MOST_CURVES, charts, curve_plots, latest_use, metric_charts, run_graph, scatter_plots
from gateway.web.ports import Access, relay
from gateway.web.rendering import PageNumber, Paging, page

router = APIRouter()

_STATE_FILTERS = {
    "running": ON_NODES,
    "queued": WAITING,
    **{state.value: (state,) for state in (State.SUCCEEDED, State.FAILED, State.CANCELLED, State.LOST)},
}
_MOST_DRAWN = 200
_FILES_PER_PAGE = 200
_RECENT_JOBS = 200
_EARLIEST, _LATEST = date(1971, 1, 1), date(9000, 1, 1)

Period = Literal["1d", "7d", "30d", "365d", "all", "this-month", "last-month"]


def _job_table(board: Board, jobs: list[JobDetail], paging: Paging) -> dict[str, Any]:
    """A job that runs is shown with its present use, and one that has ended with its average."""
    use = {}
    for job in jobs:
        usage = job.usage
        means = {"CPU": usage.cpu_efficiency, "Memory": usage.memory_efficiency, "GPU": usage.gpu_utilization}
        now = latest_use(board.gateway.samples(job)) if job.state in ON_NODES else {}
        use[job.id] = now or {name: share for name, share in means.items() if share is not None}
    return {"jobs": jobs, "use": use, "paging": paging, "trouble": board.refresh()}


@router.get("/")
@router.get("/jobs")
def jobs_page(request: Request, board: TheBoard, state: str = "", search: str = "", number: PageNumber = 1) -> Response:
    board.refresh()
    found = board.gateway.count_by_state(search.strip())
    counts = {name: sum(found.get(each, 0) for each in states) for name, states in _STATE_FILTERS.items()}
    paging = Paging(number, counts.get(state, sum(found.values())))
    ids = board.gateway.search(search.strip(), _STATE_FILTERS.get(state, ()), paging.size, paging.rows.start)
    table = _job_table(board, board.jobs(ids), paging)
    return page(request, "jobs.html", state=state, search=search, counts=counts, **table)


@router.get("/runs")
def runs_page(request: Request, board: TheBoard, search: str = "", number: PageNumber = 1) -> Response:
    trouble = board.refresh()
    paging = Paging(number, board.gateway.search_runs(search.strip(), 0, 0)[1])
    runs, _ = board.gateway.search_runs(search.strip(), paging.size, paging.rows.start)
    return page(request, "runs.html", runs=runs, search=search, paging=paging, trouble=trouble)


@router.get("/runs/{run}")
def run_page(request: Request, board: TheBoard, run: str, number: PageNumber = 1) -> Response:
    board.refresh()
    info = board.gateway.run_info(run)
    paging = Paging(number, len(info.job_ids))
    drawn = board.jobs(info.job_ids) if paging.total <= _MOST_DRAWN else []
    table = _job_table(board, drawn[paging.rows] or board.jobs(info.job_ids[paging.rows]), paging)
    graph = list(run_graph(drawn, info.successors))
    return page(request, "run.html", run=info.id, name=info.name, counts=info.counts, graph=graph, **table)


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
    job, values = _job_or_task(board, whole, task)
    tasks = [each for each in board.gateway.tasks(job) if state in ("", each.state)] if job.tasks else []
    extras = board.gateway.extras(whole, task)
    metrics = board.gateway.metrics(job, task)
    reachable = job.state is State.RUNNING and not job.tasks
    paging = Paging(number, len(tasks))
    return page(
        request,
        "job.html",
        job=job,
        extras=extras,
        state=state,
        progress=progress_of(metrics),
        worker=worker,
        task=task,
        tasks=tasks[paging.rows],
        paging=paging,
        charts=[*metric_charts(metrics), *charts(board.gateway.samples(job, worker, task))],
        task_values=values,
        outputs=[] if job.tasks else [each for each in board.gateway.outputs(job) if each.task == task],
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
    extras = board.gateway.extras(job, task)
    job, _ = _job_or_task(board, job, extras.log_task)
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
        task=extras.log_task,
    )


@router.get("/jobs/{reference}/results")
def results_page(
    request: Request,
    board: TheBoard,
    reference: str,
    sort: str = "",
    descending: bool = False,
    against: str = "",
    number: PageNumber = 1,
) -> Response:
    job = board.job(reference)
    results = board.gateway.results(job, sort=sort or None, descending=descending)
    paging = Paging(number, len(results))
    variables = list(results[0].values) if results else []
    against = against if against in variables else next(iter(variables), "")
    curves = {each.task: board.gateway.metrics(job, each.task) for each in results[paging.rows][:MOST_CURVES]}
    return page(
        request,
        "results.html",
        job=job,
        task=None,
        extras=board.gateway.extras(job, None),
        results=results[paging.rows],
        paging=paging,
        variables=variables,
        metrics=list(dict.fromkeys(name for each in results for name in each.metrics)),
        sort=sort,
        descending=descending,
        against=against,
        plots=[*scatter_plots(results, against), *curve_plots(curves)],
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
        return RedirectResponse(f"/jobs/{sweep.id}?task={task}&done={action}", 303)
    changed = getattr(board.gateway, action)([reference])
    job = (changed or board.jobs([reference]))[0]
    done = action if changed else "nothing"
    return RedirectResponse(f"/{kind}/{job.run_id if kind == 'runs' else job.id}?done={done}", 303)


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


@router.get("/queues")
def queues_page(request: Request, board: TheBoard) -> Response:
    return page(request, "queues.html", queues=board.queues())


@router.get("/usage")
def usage_page(
    request: Request,
    board: TheBoard,
    by: str = "project",
    since: Period = "30d",
    first: str = "",
    last: str = "",
    project: str = "",
) -> Response:
    """`first` and `last` are days, and replace the period."""
    month = datetime.now().astimezone().date().replace(day=1)
    periods = {
        "all": (None, None),
        "this-month": (str(month), None),
        "last-month": (str((month - timedelta(1)).replace(day=1)), str(month)),
    }
    start, end = periods.get(since, (since, None))
    if first or last:
        start, end = _day(first), _day(last, after=1)
    rows = board.gateway.usage(by=by, since=start, until=end, project=project or None)
    budgets = [each for each in board.balance(if_unavailable=[]) if each.limit is not None]
    chosen = {"since": "" if first or last else since, "first": first, "last": last, "project": project}
    return page(request, "usage.html", 200, rows=rows, by=by, budgets=budgets, **chosen)


def _day(text: str, after: int = 0) -> str | None:
    if not text:
        return None
    try:
        return str(min(max(date.fromisoformat(text), _EARLIEST), _LATEST) + timedelta(after))
    except ValueError:
        raise InputError(f'"{text[:40]}" is not a date. Write it like 2030-01-31.') from None


def _parts(request: Request) -> list[str]:
    """Returns what follows /files/KIND/NAME. It reads the raw address, since a file's name need not be UTF-8."""
    parts = [os.fsdecode(unquote_to_bytes(part)) for part in request.scope["raw_path"].split(b"/")[4:] if part]
    if any(".." in part.split("/") or part.startswith("/") or "\0" in part for part in parts):
        raise HTTPException(403, "That lies outside this folder.")
    return parts


@router.get("/files")
def files_page(request: Request, board: TheBoard) -> Response:
    recent = board.jobs(board.gateway.search("", (), _RECENT_JOBS, 0))
    jobs = [job for job in recent if job.outputs or job.tasks]  # Looking into every task would be slow.
    volumes = board.gateway.volume_names()
    datasets = board.gateway.datasets()
    return page(request, "files.html", volumes=volumes, datasets=datasets, jobs=jobs)


@router.get("/files/outputs/{job}")
def outputs_page(request: Request, board: TheBoard, job: str, number: PageNumber = 1) -> Response:
    found = board.job(job)
    outputs = board.gateway.outputs(job)
    paging = Paging(number, len(outputs), _FILES_PER_PAGE)
    return page(request, "outputs.html", job=found, outputs=outputs[paging.rows], paging=paging)


@router.get("/files/{kind}/{name}")
@router.get("/files/{kind}/{name}/{below:path}")
def folder_page(
    request: Request,
    board: TheBoard,
    kind: Literal["volumes", "datasets", "outputs"],
    name: str,
    parts: Annotated[list[str], Depends(_parts)],
    task: OptionalIndex = None,
    whole: bool = False,
    number: PageNumber = 1,
) -> Response:
    """Lists a folder. Sends a file, or with `whole` a folder too."""
    if kind == "outputs" and parts:
        top, roots = board.gateway.locate_output(name, parts[0], task)
        path = top.joinpath(*parts[1:])
    else:
        roots = [Path(os.path.realpath(board.gateway.folder_of(kind, name)))]
        path = roots[0].joinpath(*parts)
    if not is_inside(os.path.realpath(path), roots):
        raise HTTPException(403, "That lies outside this folder.")
    steps = [name, *parts]
    if not path.exists():
        raise HTTPException(404, f'There is no "{"/".join(steps)}".')
    if whole or not path.is_dir():
        return download(name_for(steps[-1], path, task), path, roots)
    entries = entries_in(path, roots)
    paging = Paging(number, len(entries), _FILES_PER_PAGE)
    trail, link = [], f"/files/{kind}"
    for step in steps:
        link += f"/{url_path(step)}"
        trail.append((step, link))
    is_partial = any(each.leads_outside or not each.is_readable for each in entries)
    shown = {"entries": entries[paging.rows], "is_partial": is_partial}
    return page(request, "folder.html", 200, trail=trail, paging=paging, task=task, **shown)
