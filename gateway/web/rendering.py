"""Renders pages. Everything that goes into one is escaped."""

import os
import shlex
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse

from gateway import formatting
from gateway.util import units
from gateway.util.programs import user_name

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
    url_path=lambda name: quote(os.fsencode(name), safe=""),
    value=formatting.show_value,
    command=lambda command: command if isinstance(command, str) else shlex.join(command),
)
_pages.globals.update(formatting=formatting, user=user_name())


def page(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    def here(**changes: object) -> str:
        """Returns this page's address with some parameters changed, or removed by None."""
        query = {**request.query_params, **changes, "token": None, "ticket": None, "done": None}
        kept = urlencode({name: value for name, value in query.items() if value not in (None, "")})
        return str(request.scope["raw_path"].decode("latin-1")) + (kept and f"?{kept}")

    text = _pages.get_template(template).render(
        here=here,
        path=request.url.path,
        done=request.query_params.get("done"),
        now=datetime.now(UTC),
        cluster=request.app.state.board.gateway.cluster(),
        status_phrase=HTTPStatus(status).phrase,
        **values,
    )
    return HTMLResponse(text.encode(errors="replace"), status)
