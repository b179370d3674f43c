"""The pages that browse volumes, datasets and outputs."""

import os
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import unquote_to_bytes

from fastapi import APIRouter, Depends, HTTPException, Request, Response

from gateway.web.api import OptionalIndex
from gateway.web.board import TheBoard
from gateway.web.downloads import download, entries_in, is_inside, name_for, url_path
from gateway.web.rendering import PageNumber, Paging, page

router = APIRouter()

_PER_PAGE = 200
_RECENT_JOBS = 200


def _parts(request: Request) -> list[str]:
    """Returns what follows /files/KIND/NAME. It reads the raw address, since a file's name need not be UTF-8."""
    parts = [os.fsdecode(unquote_to_bytes(part)) for part in request.scope["raw_path"].split(b"/")[4:] if part]
    if any(".." in part.split("/") or part.startswith("/") or "\0" in part for part in parts):
        raise HTTPException(403, "That lies outside this folder.")
    return parts


Parts = Annotated[list[str], Depends(_parts)]


@router.get("/files")
def files_page(request: Request, board: TheBoard) -> Response:
    recent = board.jobs(board.gateway.search("", (), _RECENT_JOBS, 0))
    jobs = [job for job in recent if job.outputs or job.tasks]  # Looking into every task would be slow.
    volumes = board.gateway.volume_names()
    datasets = board.gateway.datasets()
    return page(request, "files.html", volumes=volumes, datasets=datasets, jobs=jobs)


@router.get("/files/outputs/{job}")
def outputs_page(request: Request, board: TheBoard, job: str, number: PageNumber = 1) -> Response:
    found = board.job(job)
    outputs = board.gateway.outputs(job)
    paging = Paging(number, len(outputs), _PER_PAGE)
    return page(request, "outputs.html", job=found, outputs=outputs[paging.rows], paging=paging)


@router.get("/files/{kind}/{name}")
@router.get("/files/{kind}/{name}/{below:path}")
def folder_page(
    request: Request,
    board: TheBoard,
    kind: Literal["volumes", "datasets", "outputs"],
    name: str,
    parts: Parts,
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
    paging = Paging(number, len(entries), _PER_PAGE)
    trail, link = [], f"/files/{kind}"
    for step in steps:
        link += f"/{url_path(step)}"
        trail.append((step, link))
    return page(request, "folder.html", trail=trail, entries=entries[paging.rows], paging=paging, task=task)
