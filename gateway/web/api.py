"""The JSON API. Its objects are those that `--json` prints."""

import asyncio
import io
import itertools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, TypeVar, get_args

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.security import HTTPBearer

from gateway.errors import InputError
from gateway.results import Budget, Job, JobDetail, Output, Preview, QueueInfo, Task, UsageRow, plain
from gateway.spec.document import Document, decoded, parse_document, read_stream
from gateway.web.board import Board, TheBoard
from gateway.web.downloads import as_attachment, download, name_for
from gateway.web.ports import Access, Endpoint

# The guard checks the token. This only tells OpenAPI about it.
router = APIRouter(prefix="/api/v1", dependencies=[Depends(HTTPBearer(auto_error=False))])

Offset = TypeVar("Offset", int, list[int])
Index = Annotated[int, Query(ge=0, le=10**9)]
OptionalIndex = Annotated[int | None, Query(ge=0, le=10**15)]
_PIECE = 1 << 16
_MOST_MATCHES = 200
_BOTH_STREAMS = ("stdout", "stderr")
_OBJECT = {"schema": {"type": "object"}}
_BODY = {"requestBody": {"content": {"application/json": _OBJECT, "application/yaml": _OBJECT}}}


def _json(value: Any, status: int = 200) -> Response:
    return Response(json.dumps(plain(value)), status, media_type="application/json")


def _submitted(jobs: list[Job]) -> Response:
    return _json(jobs, 202 if any(job.state == "created" for job in jobs) else 201)


async def _document(request: Request) -> Document:
    """Reads the body like a job file, so that values stay as they were written."""
    text = decoded(read_stream(io.BytesIO(await request.body()), "body"), "body")
    return await asyncio.to_thread(parse_document, text, "body")


def _overrides(document: Annotated[Document, Depends(_document)]) -> dict[str, Any]:
    if document.problems:
        raise InputError(*document.problems)
    if not isinstance(document.data, dict | None):
        raise InputError("The body must be empty, or a mapping of job fields.")
    return document.data or {}


def _key(key: str | None = None, idempotency_key: Annotated[str | None, Header()] = None) -> str | None:
    return idempotency_key if key is None else key


def _base(board: TheBoard, base: str | None = None) -> Path:
    return board.gateway.base_folder(base or "", board.base)


def _endpoint(board: TheBoard, job: str, port: int, worker: Index = 0, task: OptionalIndex = None) -> Endpoint:
    return board.ports.endpoint(board.job(job), port, worker, task)


TheEndpoint = Annotated[Endpoint, Depends(_endpoint)]
Key = Annotated[str | None, Depends(_key)]
Base = Annotated[Path, Depends(_base)]
JobFile = Annotated[Document, Depends(_document)]
Overrides = Annotated[dict[str, Any], Depends(_overrides)]
Since = Annotated[str | None, Query(description="Like 2d or 2030-01-31.")]


@router.get("/jobs", response_model=list[Job])
def list_jobs(
    board: TheBoard,
    since: Since = None,
    state: Annotated[list[str] | None, Query()] = None,
    project: str | None = None,
    name: str | None = None,
    search: str | None = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 50,
    offset: Index = 0,
    all_users: bool = False,
) -> Response:
    """Lists running jobs, then waiting ones, then those that have ended."""
    states = [each for names in state or () for each in names.split(",")]
    filters: dict[str, Any] = {"project": project, "name": name, "search": search, "since": since or None}
    return _json(board.gateway.list(state=states, limit=limit, offset=offset, all_users=all_users, **filters))


@router.post("/jobs", response_model=list[Job], status_code=201, openapi_extra=_BODY)
def submit(
    board: TheBoard,
    file: JobFile,
    key: Key,
    base: Base,
    no_overlap: bool = False,
    pull: bool = False,
    rebuild_image: bool = False,
) -> Response:
    """Submits a job or pipeline file. 202 means recorded, but not yet confirmed by Slurm."""
    jobs = board.gateway.submit(file, base=base, key=key, no_overlap=no_overlap, pull=pull, rebuild_image=rebuild_image)
    return _submitted(jobs)


@router.post("/dry-run", response_model=list[Preview], openapi_extra=_BODY)
def dry_run(board: TheBoard, file: JobFile, base: Base) -> Response:
    """Checks a job or pipeline file against the cluster, and gives its scripts and costs."""
    return _json(board.gateway.dry_run(file, base=base))


@router.get("/jobs/{job}", response_model=JobDetail)
def status(board: TheBoard, job: str) -> Response:
    return _json(board.gateway.status(job))


@router.get("/runs/{run}", response_model=list[JobDetail])
def run_status(board: TheBoard, run: str) -> Response:
    return _json(board.gateway.status([run]))


@router.post("/jobs/{job}/clone", response_model=list[Job], status_code=201, openapi_extra=_BODY)
def clone(board: TheBoard, job: str, overrides: Overrides, key: Key) -> Response:
    """The body may override fields."""
    return _submitted([board.gateway.clone(job, overrides=overrides, key=key)])


@router.post("/jobs/{job}/retry", response_model=list[Job], status_code=201, openapi_extra=_BODY)
def retry(board: TheBoard, job: str, overrides: Overrides) -> Response:
    """Runs again what did not succeed in a job or a run. The body may override fields."""
    return _submitted(board.gateway.retry([job], overrides=overrides))


@router.post("/jobs/{job}/{action}", response_model=list[Job])
def control(
    board: TheBoard,
    job: str,
    action: Literal["cancel", "hold", "release"],
    task: Annotated[list[int] | None, Query(description="Cancel only these tasks of a sweep.")] = None,
) -> Response:
    """Takes a job or a run."""
    return _json(act_on_tasks(board, job, action, task) if task else getattr(board.gateway, action)([job]))


def act_on_tasks(board: Board, job: str, action: str, tasks: list[int]) -> list[Job]:
    if action != "cancel":
        raise InputError(f'task: {action} takes a whole sweep. Leave "task" out.')
    return [board.gateway.cancel(job, tasks=tasks)]


@router.get("/jobs/{job}/tasks", response_model=list[Task])
def tasks(board: TheBoard, job: str) -> Response:
    return _json(board.gateway.tasks(board.job(job)))


@router.get("/jobs/{job}/logs", response_class=StreamingResponse)
def logs(
    board: TheBoard,
    job: str,
    tail: OptionalIndex = None,
    worker: OptionalIndex = None,
    task: OptionalIndex = None,
    attempt: OptionalIndex = None,
    stderr: bool = False,
    timestamps: bool = False,
    download: bool = False,
) -> Response:
    """Returns the text that `gateway logs` prints."""
    pieces = board.gateway.logs(
        job, tail=tail, worker=worker, task=task, attempt=attempt, stderr=stderr, timestamps=timestamps
    )
    first = next(pieces, "")  # A refusal has to come before the answer starts.
    which = {"task": task, "worker": worker, "attempt": attempt}
    name = ".".join([job, *(f"{kind}-{number}" for kind, number in which.items() if number is not None), "log"])
    headers = as_attachment(name) if download else {}
    return StreamingResponse(itertools.chain([first], pieces), 200, headers, "text/plain")


@dataclass(frozen=True)
class LogPiece(Generic[Offset]):
    """`start`, `end` and `size` count bytes. A piece of both streams has a count for each."""

    start: Offset
    end: Offset
    size: Offset
    text: str
    attempt: int
    ended: bool


def _process(
    worker: Index = 0, process: Index = 0, task: OptionalIndex = None, attempt: OptionalIndex = None
) -> dict[str, Any]:
    return {"worker": worker, "process": process, "task": task, "attempt": attempt}


TheProcess = Annotated[dict[str, Any], Depends(_process)]
Position = Annotated[str | None, Query(pattern=r"^[0-9]{1,15},[0-9]{1,15}$")]


def _positions(start: Position = None, end: Position = None) -> list[list[int] | None]:
    return [[int(offset) for offset in each.split(",")] if each else None for each in (start, end)]


Positions = Annotated[list[list[int] | None], Depends(_positions)]


@router.get("/jobs/{job}/log-window", include_in_schema=False)
def log_window(board: TheBoard, job: str, process: TheProcess, at: Positions, timestamps: bool = False) -> Response:
    """Gives both streams, in the order written."""
    board.refresh()
    log = board.gateway.process_log(job, _BOTH_STREAMS, **process)
    first, last, text = log.window(at[0], at[1], 4 * _PIECE, timestamps=timestamps)
    sizes = list(log.sizes().values())
    return _json(LogPiece(first, last, sizes, text, log.streams[0].attempt, log.has_ended))


@router.post("/jobs/{job}/log-lines/draw", include_in_schema=False)
def log_lines(
    board: TheBoard, job: str, process: TheProcess, at: Positions, carry: dict[str, str], timestamps: bool = False
) -> Response:
    """Gives the page of logs a window as it is drawn."""
    board.refresh()
    log = board.gateway.process_log(job, _BOTH_STREAMS, **process)
    drawn = log.lines(at[0], at[1], 4 * _PIECE, carry, timestamps=timestamps)
    about = {"size": list(log.sizes().values()), "attempt": log.streams[0].attempt, "ended": log.has_ended}
    return JSONResponse(vars(drawn) | about)


@router.get("/jobs/{job}/log-matches", include_in_schema=False)
def log_matches(board: TheBoard, job: str, process: TheProcess, text: Annotated[str, Query(min_length=1)]) -> Response:
    log = board.gateway.process_log(job, _BOTH_STREAMS, **process)
    return _json(list(itertools.islice(log.matches(text), _MOST_MATCHES)))


@router.get("/jobs/{job}/logs/{stream}", response_model=LogPiece[int])
def log_piece(
    board: TheBoard,
    job: str,
    stream: Literal["stdout", "stderr"],
    process: TheProcess,
    start: OptionalIndex = None,
    end: OptionalIndex = None,
) -> Response:
    """Returns at most 64 kB of one process's log: from byte `start`, up to byte `end`, or else the last."""
    board.refresh()
    log = board.gateway.process_log(job, [stream], **process)
    (first,), (last,), text = log.window(None if start is None else [start], None if end is None else [end], _PIECE)
    ((file, size),) = log.sizes().items()
    return _json(LogPiece(first, last, size, text, file.attempt, log.has_ended))


@router.get("/jobs/{job}/outputs", response_model=list[Output])
def outputs(board: TheBoard, job: str) -> Response:
    return _json(board.gateway.outputs(job))


@router.get("/jobs/{job}/outputs/{name:path}", response_class=StreamingResponse)
def download_output(board: TheBoard, job: str, name: str, task: OptionalIndex = None) -> Response:
    """Sends a file as it is, and a folder as a tar file."""
    path, roots = board.gateway.locate_output(job, name, task)
    return download(name_for(name, path, task), path, roots)


@dataclass(frozen=True)
class Port:
    """`url` holds the port's own token: the public one while it is public."""

    port: int
    access: Access
    url: str | None


def _port(endpoint: Endpoint, request: Request) -> Port:
    url = endpoint.link(request.url.port, endpoint.public_token or endpoint.owners_token)
    return Port(endpoint.port, endpoint.access, None if endpoint.access == "closed" else url)


@router.get("/jobs/{job}/ports", response_model=list[Port])
def ports(request: Request, board: TheBoard, job: str, worker: Index = 0, task: OptionalIndex = None) -> Response:
    found = board.job(job)
    return _json([_port(board.ports.endpoint(found, port, worker, task), request) for port in found.spec["ports"]])


@router.put("/jobs/{job}/ports/{port}", response_model=Port, openapi_extra=_BODY)
async def set_port_access(request: Request, body: Overrides, endpoint: TheEndpoint) -> Response:
    """The body is `{"access": ...}`, with "private", "public" or "closed"."""
    if body.get("access") not in get_args(Access):
        raise InputError('The body must be {"access": "private"}, or the same with "public" or "closed".')
    await endpoint.set_access(body["access"])
    return _json(_port(endpoint, request))


@router.get("/queues", response_model=list[QueueInfo])
def queues(board: TheBoard) -> Response:
    return _json(board.queues())


@router.get("/balance", response_model=list[Budget])
def balance(board: TheBoard) -> Response:
    return _json(board.balance())


@router.get("/usage", response_model=list[UsageRow])
def usage(
    board: TheBoard, since: Since = None, until: Since = None, by: str = "project", project: str | None = None
) -> Response:
    return _json(board.gateway.usage(by=by, since=since or None, until=until or None, project=project))


@router.get("/schema")
def schema(board: TheBoard) -> dict[str, Any]:
    """Returns the JSON Schema of job and pipeline files."""
    return board.gateway.schema()
