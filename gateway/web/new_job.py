"""The form for a new job, its preview, and quick deploy."""

import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import RedirectResponse

from gateway.errors import GatewayError, InputError, Problem
from gateway.spec.document import Document
from gateway.web.board import Board, TheBoard
from gateway.web.form import FIELDS, SECTIONS, as_yaml, errors_by_field, fill_form, read_form
from gateway.web.rendering import page

router = APIRouter()


async def _posted(request: Request) -> dict[str, str]:
    return dict(parse_qsl((await request.body()).decode(errors="replace")))


Posted = Annotated[dict[str, str], Depends(_posted)]


@router.get("/new")
def form_page(request: Request, board: TheBoard, clone: str = "", queue: str = "", shape: str = "") -> Response:
    values = {"queue": queue, "resources.shape": shape}
    if clone:
        past = board.gateway.requested(clone)
        values = fill_form(past.fields) | {"folder": past.base, "clone": past.id}
    return _form(request, board, values, {})


@router.post("/new/preview")
def preview_part(request: Request, board: TheBoard, values: Posted) -> Response:
    return page(request, "form_check.html", 200, fields=FIELDS, **_preview(board, values))


@router.post("/new")
def submit_form(request: Request, board: TheBoard, values: Posted) -> Response:
    return _submit(request, board, values)


@router.post("/new/deploy")
def quick_deploy(request: Request, board: TheBoard, values: Posted) -> Response:
    name = values.get("image", "")
    if name not in board.gateway.choices().catalogue:
        raise InputError(f'"{name}" is not in the site\'s catalogue. Reload the page.')
    values = {"name": name, "image": name, "key": values.get("key", "")}
    try:
        fields = board.gateway.interactive_fields(name, board.base)
    except InputError as error:
        return _form(request, board, values, errors_by_field(error.problems), 422)
    return _submit(request, board, values | fill_form(fields))


def _submit(request: Request, board: Board, values: Mapping[str, str]) -> Response:
    key = values.get("key") or None  # It makes a second click harmless.
    try:
        file, base = _file_and_base(board, values)
        if past := values.get("clone"):
            job = board.gateway.clone_as(past, file, base, key)
        else:
            (job,) = board.gateway.submit(file, base=base, key=key)
    except GatewayError as error:
        problems = error.problems if isinstance(error, InputError) else [Problem("", "", str(error))]
        return _form(request, board, values, errors_by_field(problems), 422)
    return RedirectResponse(f"/jobs/{job.id}", 303)


def _file_and_base(board: Board, values: Mapping[str, str]) -> tuple[Document, Path]:
    data, problems = read_form(values)
    return Document(data, problems=problems), board.gateway.base_folder(values.get("folder", ""), board.base)


def _form(
    request: Request, board: Board, values: Mapping[str, str], errors: dict[str, str], status: int = 200
) -> Response:
    choices, queues = board.gateway.choices(), board.queues.get(if_unavailable=[])
    shown, key = _preview(board, values), values.get("key") or f"ui-{secrets.token_hex(12)}"
    return page(
        request,
        "form.html",
        status,
        sections=SECTIONS,
        values={"folder": str(board.base), **values, "key": key},
        catalogue=choices.catalogue,
        suggestions={"image": choices.images, "project": choices.projects},
        queue_names=[queue.name for queue in queues],
        shapes={name: shape for queue in queues for name, shape in queue.shapes.items()},
        **shown | {"errors": errors or shown["errors"], "refused": bool(errors)},
    )


def _preview(board: Board, values: Mapping[str, str]) -> dict[str, Any]:
    queue = values.get("queue") or board.gateway.usual_queue(values.get("resources.shape", ""))
    data, _ = read_form(values)
    shown: dict[str, Any] = {"yaml": as_yaml(data) if data else "", "errors": {}, "estimate": None, "refused": False}
    try:
        estimate = board.gateway.estimate(*_file_and_base(board, {**values, "name": values.get("name") or "my-job"}))
        shown["estimate"], queue = estimate, estimate.preview.queue
    except InputError as error:
        # An empty field is no mistake while the form is being filled in.
        unfilled = () if values.get("image") else ("image",)
        shown["errors"] = errors_by_field(each for each in error.problems if each.field not in unfilled)
    chosen = (each for each in board.queues.get(if_unavailable=[]) if (each.name == queue if queue else each.default))
    return shown | {"queue": next(chosen, None)}
