"""The form for a new job, its preview, and quick deploy."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import RedirectResponse

from gateway.errors import GatewayError, InputError, KeyTakenError, Problem
from gateway.results import Job
from gateway.spec.document import Document
from gateway.web.board import Board, TheBoard
from gateway.web.form import FIELDS, SECTIONS, as_yaml, errors_by_field, field_named_in, fill_form, read_form
from gateway.web.rendering import page
from gateway.web.submissions import Submission

router = APIRouter()

# A submission that takes longer gets a page of its own.
_PROMPT_SECONDS = 1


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
    return _start(request, board, Submission(values, is_quick_deploy=False), lambda: _submit(board, values))


@router.post("/new/deploy")
def quick_deploy(request: Request, board: TheBoard, values: Posted) -> Response:
    image, key = values.get("image", ""), values.get("key", "")
    new = Submission({"name": image, "key": key}, is_quick_deploy=True)
    return _start(request, board, new, lambda: _submit(board, _deployment(board, image) | {"key": key}))


def _start(request: Request, board: Board, new: Submission, submit: Callable[[], Job]) -> Response:
    submission = board.submissions.start(new, submit)
    if submission.ended.wait(_PROMPT_SECONDS) and not (new.is_quick_deploy or new.values.get("draft")):
        return _ending(request, board, submission, draft="")
    return RedirectResponse(f"/submissions/{submission.id}", 303)


@router.get("/submissions")
def submissions_part(request: Request, place: str = "") -> Response:
    return page(request, "submissions.html", place=place)


@router.get("/submissions/{submission_id}")
def submission_page(request: Request, board: TheBoard, submission_id: str, watch: bool = False) -> Response:
    """The page that `watch`es asks again without it, once there is an end to show."""
    submission = board.submissions.get(submission_id)
    if watch or not submission.ended.is_set():
        return page(request, "submission.html", submission=submission, refusal="")
    return _ending(request, board, submission, draft=submission.id)


@router.post("/submissions/{submission_id}/dismiss")
def dismiss(request: Request, board: TheBoard, submission_id: str, place: str = "") -> Response:
    submission = board.submissions.get(submission_id)
    submission.is_told = submission.ended.is_set()
    return submissions_part(request, place)


def _ending(request: Request, board: Board, submission: Submission, draft: str) -> Response:
    """A late refusal has a `draft` of its own, and stays in the list, since New job may hold another job by now."""
    values, error = {**submission.values, "draft": draft}, submission.error
    submission.is_told |= not draft or submission.is_quick_deploy or isinstance(error, KeyTakenError)
    if submission.job:
        return RedirectResponse(f"/jobs/{submission.job.id}?done=submit", 303)
    assert error
    if isinstance(error, KeyTakenError) and not submission.is_quick_deploy:
        return _form(request, board, {**values, "key": ""}, [], went_through=board.jobs([error.run_id])[0])
    if submission.is_quick_deploy:  # The form may hold another job.
        refusal = "\n".join(errors_by_field(_problems_of(error, values)).values())
        return page(request, "submission.html", 422, submission=submission, refusal=refusal)
    return _form(request, board, values, _problems_of(error, values))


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


def _submit(board: Board, values: Mapping[str, str]) -> Job:
    key = values.get("key") or None  # It makes a second click harmless.
    file, base = _file_and_base(board, values)
    if past := values.get("clone"):
        return board.gateway.clone_as(past, file, base, key)
    return board.gateway.submit(file, base=base, key=key)[0]


def _problems_of(error: GatewayError, values: Mapping[str, str]) -> list[Problem]:
    problems = error.problems if isinstance(error, InputError) else [Problem("", "", str(error))]
    problems = [replace(each, message=each.message.removeprefix(f"{values.get('name')}: ")) for each in problems]
    return [replace(each, field=each.field or error.about or field_named_in(each.message, values)) for each in problems]


def _file_and_base(board: Board, values: Mapping[str, str]) -> tuple[Document, Path]:
    """With a wrong base folder the usual one stands in, so that all errors come at once."""
    data, problems = read_form(values)
    try:
        base = board.gateway.base_folder(values.get("folder", ""), board.base)
    except InputError as error:
        base, problems = board.base, [*problems, *error.problems]
    return Document(data, problems=problems), base


def _form(
    request: Request,
    board: Board,
    values: Mapping[str, str],
    refusal: list[Problem],
    chosen: Sequence[str] = (),
    went_through: Job | None = None,
) -> Response:
    """`chosen` names the fields that the address has set, and a draft does not.

    `went_through` is what this form had made before it was edited, in a submission whose answer was lost.
    """
    choices, queues = board.gateway.choices(), board.queues(if_unavailable=[])
    key = values.get("key") or f"ui-{secrets.token_hex(12)}"
    return page(
        request,
        "form.html",
        422 if refusal or went_through else 200,
        went_through=went_through,
        sections=SECTIONS,
        values={"folder": str(board.base), **values, "key": key},
        chosen=chosen,
        catalogue=choices.catalogue,
        suggestions={"image": choices.images, "project": choices.projects},
        queues=queues,
        shapes={name: shape for queue in queues for name, shape in queue.shapes.items()},
        **_preview(board, values, refusal),
    )


def _preview(board: Board, values: Mapping[str, str], refusal: Sequence[Problem] = ()) -> dict[str, Any]:
    queue = values.get("queue") or board.gateway.usual_queue(values.get("resources.shape", ""))
    data, _ = read_form(values)
    estimate, problems = None, list(refusal)
    try:
        named = {**values, "name": values.get("name") or "my-job"}
        estimate = board.gateway.estimate(*_file_and_base(board, named), values.get("clone", ""))
        queue = estimate.preview.queue
    except InputError as error:
        # An empty field is no mistake while the form is being filled in.
        problems += [each for each in _problems_of(error, values) if each.field != "image" or values.get("image")]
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
