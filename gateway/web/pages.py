"""The pages that list jobs, runs, schedules, queues and usage."""

from datetime import date, datetime, timedelta
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from gateway.errors import InputError
from gateway.lifecycle.states import ON_NODES, WAITING, State
from gateway.results import Budget, JobDetail
from gateway.web.actions import answer_to
from gateway.web.board import Board, TheBoard
from gateway.web.downloads import url_path
from gateway.web.drawings import latest_use, run_graph
from gateway.web.rendering import PageNumber, Paging, page

router = APIRouter()

_STATE_FILTERS = {
    "running": ON_NODES,
    "queued": WAITING,
    **{state.value: (state,) for state in (State.SUCCEEDED, State.FAILED, State.CANCELLED, State.LOST)},
}
_MOST_DRAWN = 200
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
def runs_page(request: Request, board: TheBoard, state: str = "", search: str = "", number: PageNumber = 1) -> Response:
    trouble, wanted = board.refresh(), (search.strip(), _STATE_FILTERS.get(state, ()))
    paging = Paging(number, board.gateway.search_runs(*wanted, 0, 0)[1])
    runs, _ = board.gateway.search_runs(*wanted, paging.size, paging.rows.start)
    filters = {"state": state, "states": _STATE_FILTERS, "search": search}
    return page(request, "runs.html", 200, runs=runs, paging=paging, trouble=trouble, **filters)


@router.get("/runs/{run}")
def run_page(request: Request, board: TheBoard, run: str, number: PageNumber = 1) -> Response:
    board.refresh()
    info = board.gateway.run_info(run)
    paging = Paging(number, len(info.job_ids))
    drawn = board.jobs(info.job_ids) if paging.total <= _MOST_DRAWN else []
    table = _job_table(board, drawn[paging.rows] or board.jobs(info.job_ids[paging.rows]), paging)
    graph = list(run_graph(drawn, info.successors))
    return page(request, "run.html", run=info.run, answer=answer_to(request, info.run), graph=graph, **table)


@router.get("/schedules")
def schedules_page(request: Request, board: TheBoard) -> Response:
    return page(request, "schedules.html", schedules=board.gateway.list_schedules(), paging=None)


@router.get("/schedules/{name}")
def schedule_page(request: Request, board: TheBoard, name: str, number: PageNumber = 1) -> Response:
    (schedule,) = board.gateway.list_schedules(name)
    return page(request, "schedules.html", schedules=[schedule], paging=Paging(number, len(schedule.slots)))


@router.post("/schedules/{name}/{action}")
def control_schedule(board: TheBoard, name: str, action: Literal["pause", "resume"]) -> Response:
    (board.gateway.pause_schedule if action == "pause" else board.gateway.resume_schedule)(name)
    return RedirectResponse(f"/schedules/{url_path(name)}", 303)


@router.get("/queues")
def queues_page(request: Request, board: TheBoard) -> Response:
    return page(request, "queues.html", queues=board.queues(), budgets=_budgets(board))


def _budgets(board: Board) -> list[Budget]:
    return [each for each in board.balance(if_unavailable=[]) if each.limit is not None]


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
    chosen = {"since": "" if first or last else since, "first": first, "last": last, "project": project}
    return page(request, "usage.html", 200, rows=rows, by=by, budgets=_budgets(board), **chosen)


def _day(text: str, after: int = 0) -> str | None:
    if not text:
        return None
    try:
        return str(min(max(date.fromisoformat(text), _EARLIEST), _LATEST) + timedelta(after))
    except ValueError:
        raise InputError(f'"{text[:40]}" is not a date. Write it like 2030-01-31.') from None
