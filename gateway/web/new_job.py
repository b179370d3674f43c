"""The form for a new job, its preview, and quick deploy."""

import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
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

# Slurm and a site's filter refuse a whole job, and only their words say for what.
_NAMED_BY_SLURM = {r"(?i)\baccount\b|\bproject\b": "project", "time limit": "resources.timeout", "partition": "queue"}


async def _posted(request: Request) -> dict[str, str]:
    return dict(parse_qsl((await request.body()).decode(errors="replace")))


Posted = Annotated[dict[str, str], Depends(_posted)]


@router.get("/new")
def form_page(request: Request, board: TheBoard, clone: str = "", queue: str = "", shape: str = "") -> Response:
    values = {"queue": queue, "resources.shape": shape}
    if clone:
        past = board.gateway.requested(clone)
        values = fill_form(past.fields) | {"folder": past.base, "clone": past.id}
    return _form(request, board, values, [], chosen=["queue", "resources.shape"] if queue or shape else [])


@router.post("/new/preview")
def preview_part(request: Request, board: TheBoard, values: Posted) -> Response:
    return page(request, "form_check.html", fields=FIELDS, **_preview(board, values))


@router.post("/new")
def submit_form(request: Request, board: TheBoard, values: Posted) -> Response:
    try:
        return _submit(board, values)
    except GatewayError as error:
        return _form(request, board, values, _problems_of(error))


@router.post("/new/deploy")
def quick_deploy(request: Request, board: TheBoard, values: Posted) -> Response:
    """A refusal is shown beside the catalogue, and leaves the form as it is."""
    try:
        return _submit(board, _deployment(board, values.get("image", "")) | {"key": values.get("key", "")})
    except GatewayError as error:
        words = " ".join(errors_by_field(_problems_of(error)).values())
        answer = page(request, "deploy_refusal.html", message=f"{values.get('image')} was not started. {words}")
        target = "#deploy-refusal"
        answer.headers.update({"HX-Retarget": target, "HX-Reselect": target, "HX-Push-Url": "false"})
        return answer


@router.get("/new/deploy")
def deploy_cost(request: Request, board: TheBoard, image: str) -> Response:
    try:
        estimate = board.gateway.estimate(*_file_and_base(board, _deployment(board, image)))
    except GatewayError:
        estimate = None
    return page(request, "deploy_cost.html", estimate=estimate)


def _deployment(board: Board, image: str) -> dict[str, str]:
    if image not in board.gateway.choices().catalogue:
        raise InputError(f'"{image}" is not in the site\'s catalogue. Reload the page.')
    return {"name": image, "image": image} | fill_form(board.gateway.interactive_fields(image, board.base))


def _submit(board: Board, values: Mapping[str, str]) -> Response:
    key = values.get("key") or None  # It makes a second click harmless.
    file, base = _file_and_base(board, values)
    if past := values.get("clone"):
        job = board.gateway.clone_as(past, file, base, key)
    else:
        (job,) = board.gateway.submit(file, base=base, key=key)
    return RedirectResponse(f"/jobs/{job.id}?done=submit", 303)


def _problems_of(error: GatewayError) -> list[Problem]:
    problems = error.problems if isinstance(error, InputError) else [Problem("", "", str(error))]
    return [replace(each, field=each.field or error.about or _field_named_in(each.message)) for each in problems]


def _field_named_in(refusal: str) -> str:
    return next((name for words, name in _NAMED_BY_SLURM.items() if re.search(words, refusal)), "")


def _file_and_base(board: Board, values: Mapping[str, str]) -> tuple[Document, Path]:
    """With a wrong base folder the usual one stands in, so that all errors come at once."""
    data, problems = read_form(values)
    try:
        base = board.gateway.base_folder(values.get("folder", ""), board.base)
    except InputError as error:
        base, problems = board.base, [*problems, *error.problems]
    return Document(data, problems=problems), base


def _form(
    request: Request, board: Board, values: Mapping[str, str], refusal: list[Problem], chosen: Sequence[str] = ()
) -> Response:
    """`chosen` names the fields that the address has set, and a draft does not."""
    choices, queues = board.gateway.choices(), board.queues(if_unavailable=[])
    key = values.get("key") or f"ui-{secrets.token_hex(12)}"
    return page(
        request,
        "form.html",
        422 if refusal else 200,
        sections=SECTIONS,
        values={"folder": str(board.base), **values, "key": key},
        chosen=chosen,
        catalogue=choices.catalogue,
        suggestions={"image": choices.images, "project": choices.projects},
        queue_names=[queue.name for queue in queues],
        shapes={name: shape for queue in queues for name, shape in queue.shapes.items()},
        **_preview(board, values, refusal),
    )


def _preview(board: Board, values: Mapping[str, str], refusal: Sequence[Problem] = ()) -> dict[str, Any]:
    queue = values.get("queue") or board.gateway.usual_queue(values.get("resources.shape", ""))
    data, _ = read_form(values)
    estimate, problems = None, list(refusal)
    try:
        estimate = board.gateway.estimate(*_file_and_base(board, {**values, "name": values.get("name") or "my-job"}))
        queue = estimate.preview.queue
    except InputError as error:
        # An empty field is no mistake while the form is being filled in.
        problems += [each for each in _problems_of(error) if each.field != "image" or values.get("image")]
    faulty = {each.field for each in problems}
    if estimate and estimate.over_budget and faulty.isdisjoint(("resources.timeout", "project")):
        cure = "the job may cost more than your balance. Lower it, or ask for less."
        problems.append(Problem("", "resources.timeout", cure))
    chosen = (each for each in board.queues(if_unavailable=[]) if (each.name == queue if queue else each.default))
    return {
        "yaml": as_yaml(data) if data else "",
        "errors": errors_by_field(problems),
        "refused": bool(refusal),
        "estimate": estimate,
        "queue": next(chosen, None),
    }
