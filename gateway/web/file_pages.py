"""The pages that show volumes, datasets, outputs and published files, and send them."""

import os
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import parse_qs, unquote_to_bytes

from fastapi import APIRouter, Depends, HTTPException, Request, Response

from gateway.web.api import OptionalIndex
from gateway.web.board import TheBoard
from gateway.web.downloads import download, entries_in, is_inside, name_for, url_path
from gateway.web.rendering import PageNumber, Paging, page

router = APIRouter()

_FILES_PER_PAGE = 200
_RECENT_JOBS = 25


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
    """A sweep's pages go by task."""
    found = board.job(job)
    if indexes := board.gateway.indexes(found):
        paging = Paging(number, len(indexes))
        outputs = board.gateway.some_outputs(found, ()) if paging.number == 1 else []
        outputs += board.gateway.some_outputs(found, indexes[paging.rows])
    else:
        outputs = board.gateway.some_outputs(found, ())
        paging = Paging(number, len(outputs), _FILES_PER_PAGE)
        outputs = outputs[paging.rows]
    return page(request, "outputs.html", job=found, outputs=outputs, paging=paging)


@router.get("/files/published")
def published_page(request: Request, board: TheBoard, search: str = "", number: PageNumber = 1) -> Response:
    entries = board.gateway.published(search.strip())
    paging = Paging(number, len(entries), _FILES_PER_PAGE)
    return page(request, "published.html", entries=entries[paging.rows], search=search, paging=paging)


@router.get("/files/why")
def why_page(request: Request, board: TheBoard, number: PageNumber = 1) -> Response:
    """Its `subject` is a job or a published path, which need not be UTF-8."""
    subject = parse_qs(request.url.query, errors="surrogateescape").get("subject", [""])[0]
    found = board.gateway.why(subject)
    return page(request, "why.html", subject=subject, found=found, paging=Paging(number, len(found.steps)))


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
