"""Renders pages, and cuts long lists into them. Everything that goes into one is escaped."""

import math
import shlex
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Annotated, Any
from urllib.parse import urlencode

import jinja2
from fastapi import Query, Request
from fastapi.responses import HTMLResponse

from gateway import formatting
from gateway.util import units
from gateway.util.programs import user_name
from gateway.web.downloads import url_path

_pages = jinja2.Environment(
    loader=jinja2.PackageLoader("gateway.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_pages.filters.update(
    amount=units.format_amount,
    duration=units.format_duration,
    size=units.format_size,
    bytes=units.format_bytes,
    count_of=units.count_of,
    url_path=url_path,
    value=formatting.show_value,
    command=lambda command: command if isinstance(command, str) else shlex.join(command),
)
_pages.globals.update(formatting=formatting, user=user_name())

PageNumber = Annotated[int, Query(alias="page", ge=1, le=10**9)]


class Paging:
    """A page beyond the end gives the last one."""

    def __init__(self, wanted: int, total: int, size: int = 25) -> None:
        self.total, self.size = total, size
        self.last = max(1, math.ceil(total / size))
        self.number = min(wanted, self.last)
        self.rows = slice((self.number - 1) * size, min(total, self.number * size))


def page(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    def here(**changes: object) -> str:
        """Returns this page's address with some parameters changed, or removed by None."""
        given = {name: request.query_params.getlist(name) for name in request.query_params}
        query = given | dict.fromkeys(("token", "ticket", "done")) | changes
        kept = urlencode({name: value for name, value in query.items() if value not in (None, "", [""])}, doseq=True)
        return str(request.scope["raw_path"].decode("latin-1")) + (kept and f"?{kept}")

    text = _pages.get_template(template).render(
        here=here,
        path=request.url.path,
        done=request.query_params.get("done"),
        submissions=request.app.state.board.submissions.untold(),
        now=datetime.now(UTC),
        cluster=request.app.state.board.gateway.cluster(),
        status_phrase=HTTPStatus(status).phrase,
        **values,
    )
    return HTMLResponse(text.encode(errors="replace"), status)
