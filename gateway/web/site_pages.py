"""The pages for queues and usage."""

from typing import Literal

from fastapi import APIRouter, Request, Response

from gateway.offers import Budget
from gateway.operations.cluster import or_else
from gateway.units import parse_since
from gateway.web.board import TheBoard
from gateway.web.rendering import page

router = APIRouter()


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
