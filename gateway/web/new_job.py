"""The form for a new job, its preview, and quick deploy."""

import secrets
from collections.abc import Mapping
from typing import Annotated, Any
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import RedirectResponse

from gateway.errors import GatewayError, InputError, Problem
from gateway.interactive.shell import interactive_timeout
from gateway.results import QueueInfo
from gateway.spec.document import Document
from gateway.spec.request import RunRequest, read_request
from gateway.store import queries
from gateway.submission.budgets import tightest_budget
from gateway.submission.planning import or_else
from gateway.submission.prepare import Options, preview
from gateway.submission.rerun import as_requested, pinned_image, recorded
from gateway.submission.snapshots import snapshots_of
from gateway.submission.submit import submit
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
        job, submission = recorded(board.context, board.job_id(clone))
        values = fill_form(as_requested(submission)) | {"folder": submission.base, "clone": job.id}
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
    if name not in board.config.site.images:
        raise InputError(f'"{name}" is not in the site\'s catalogue. Reload the page.')
    values = {"name": name, "image": name, "key": values.get("key", "")}
    try:
        seconds = interactive_timeout(board.context, _request(board, values))
    except InputError as error:
        return _form(request, board, values, errors_by_field(error.problems), 422)
    idle = board.config.site.images[name].command is None
    return _submit(request, board, values | fill_form({"resources": {"timeout": seconds}, "keep_alive": idle}))


def _submit(request: Request, board: Board, values: Mapping[str, str]) -> Response:
    try:
        wanted = _request(board, values)
        (job, *_) = submit(board.context, wanted, _options(board, values, wanted))
    except GatewayError as error:
        problems = error.problems if isinstance(error, InputError) else [Problem("", "", str(error))]
        return _form(request, board, values, errors_by_field(problems), 422)
    return RedirectResponse(f"/jobs/{job.id}", 303)


def _request(board: Board, values: Mapping[str, str]) -> RunRequest:
    data, problems = read_form(values)
    return read_request(Document(data, problems=problems), None, board.base_folder(values.get("folder", "")))


def _options(board: Board, values: Mapping[str, str], request: RunRequest) -> Options:
    """The form's key makes a second click harmless. A clone keeps its image and snapshot, as on the command line."""
    key = values.get("key") or None
    if not values.get("clone"):
        return Options(key)
    job, submission = recorded(board.context, board.job_id(values["clone"]))
    before, after = as_requested(submission), request.jobs[0].data
    changed = {name: value for name in ("image", "registry", "build") if (value := after.get(name)) != before.get(name)}
    image = pinned_image(board.context, job, submission, changed)
    return Options(key, {request.name: image} if image else {}, snapshots=snapshots_of(board.context, [job.id]))


def _form(
    request: Request, board: Board, values: Mapping[str, str], errors: dict[str, str], status: int = 200
) -> Response:
    with board.context.database.transaction() as session:
        past = queries.recent_images(session)
    site, queues = board.config.site, _queues(board)
    shown = _preview(board, values)
    return page(
        request,
        "form.html",
        status,
        sections=SECTIONS,
        values={"folder": str(board.base), **values, "key": values.get("key") or f"ui-{secrets.token_hex(12)}"},
        catalogue=site.images,
        suggestions={"image": list(dict.fromkeys([*site.images, *past])), "project": list(site.projects)},
        queue_names=[queue.name for queue in queues],
        shapes={name: shape for queue in queues for name, shape in queue.shapes.items()},
        **shown | {"errors": errors or shown["errors"], "refused": bool(errors)},
    )


def _queues(board: Board) -> list[QueueInfo]:
    return or_else(board.queues.get, [])


def _preview(board: Board, values: Mapping[str, str]) -> dict[str, Any]:
    shape = board.config.site.shapes.get(values.get("resources.shape", ""))
    queue = values.get("queue") or (shape.queue if shape else None) or board.config.personal.data.get("queue")
    data, _ = read_form(values)
    shown: dict[str, Any] = {"yaml": as_yaml(data) if data else "", "errors": {}, "plan": None, "refused": False}
    try:
        (plan,) = board.plan(_request(board, {**values, "name": values.get("name") or "my-job"}))
        budget = tightest_budget(board.associations.get(), plan, board.config.site)
        shown |= {"plan": plan, "preview": preview(plan, board.config), "budget": budget}
        queue = plan.queue
    except InputError as error:
        # An empty field is no mistake while the form is being filled in.
        unfilled = () if values.get("image") else ("image",)
        shown["errors"] = errors_by_field(each for each in error.problems if each.field not in unfilled)
    chosen = (each for each in _queues(board) if (each.name == queue if queue else each.default))
    return shown | {"queue": next(chosen, None)}
