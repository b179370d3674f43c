"""The page of what has been spent."""

from datetime import date, datetime, time, timedelta
from typing import Literal

from fastapi import APIRouter, Request, Response

from gateway.errors import InputError
from gateway.web.board import TheBoard
from gateway.web.rendering import page

router = APIRouter()

Period = Literal["1d", "7d", "30d", "365d", "all", "this-month", "last-month"]
_EARLIEST, _LATEST = date(1971, 1, 1), date(9000, 1, 1)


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
    days: tuple[date | None, date | None] | None = {
        "all": (None, None),
        "this-month": (month, None),
        "last-month": ((month - timedelta(1)).replace(day=1), month),
    }.get(since)
    if first or last:
        days = _day(first), _day(last, after=1)
    start, end = (since, None) if days is None else (_midnight(days[0]), _midnight(days[1]))
    rows = board.gateway.usage(by=by, since=start, until=end, project=project or None)
    budgets = [each for each in board.balance.get(if_unavailable=[]) if each.limit is not None]
    chosen = {"since": "" if first or last else since, "first": first, "last": last, "project": project}
    return page(request, "usage.html", 200, rows=rows, by=by, budgets=budgets, **chosen)


def _day(text: str, after: int = 0) -> date | None:
    if not text:
        return None
    try:
        return min(max(date.fromisoformat(text), _EARLIEST), _LATEST) + timedelta(after)
    except ValueError:
        raise InputError(f'"{text[:40]}" is not a date. Write it like 2030-01-31.') from None


def _midnight(day: date | None) -> datetime | None:
    return datetime.combine(day, time()).astimezone() if day else None
