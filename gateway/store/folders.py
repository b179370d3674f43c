"""The job folders. Each has all that a compute node needs, and all that it leaves behind."""

import hashlib
import json
import os
import shutil
import stat
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from itertools import count, takewhile
from pathlib import Path
from typing import Any, BinaryIO, Literal

from gateway.lifecycle.evidence import AttemptRecord, parse_record
from gateway.lifecycle.nodes import NodeHistory
from gateway.lifecycle.protocol import Claim
from gateway.util.files import TEMPLATES, write_whole
from gateway.util.ids import part_name
from gateway.util.locks import Lock

FORMAT_VERSION = 3

Mark = Literal["accepted", "cancelled", "given-up", "held", "in-doubt", "outdated", "tasks-cancelled"]

_RUNTIME_LIFE = 3600


@cache
def runtime() -> str:
    """Returns the shell library that each job keeps for itself, so that an upgrade cannot change a queued job."""
    return "\n".join(file.read_text(encoding="utf-8") for file in sorted((TEMPLATES / "runtime").rglob("*.sh")))


class _Entry:
    """It gives the path of one file in a job's folder."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, folder: "JobFolder", _: object) -> Path:
        return folder.path / self._name


@dataclass(frozen=True)
class JobFolder:
    path: Path

    script = _Entry("job.sbatch")
    manifest = _Entry("job.json")
    outcome = _Entry("outcome.json")
    rejection = _Entry("rejected")
    slurm_log = _Entry("slurm.log")
    order = _Entry("order")
    record_file = _Entry("record")
    alerts = _Entry("alerts")
    alerts_sent = _Entry("alerts-sent")

    @property
    def is_gone(self) -> bool:
        """A fault of the file system is no proof of that."""
        try:
            self.path.stat()
        except OSError as error:
            return isinstance(error, FileNotFoundError)
        return False

    def make(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)

    def create(self, manifest: dict[str, Any], script: str, image: str | None) -> None:
        """The manifest comes last: a folder that has one is whole."""
        self.make()
        write_whole(self.script, script, 0o644)
        self._add_runtime()
        if image:
            with suppress(FileExistsError):
                (self.path / "image").symlink_to(image)
        write_whole(self.manifest, json.dumps({"format": FORMAT_VERSION, **manifest}, indent=1), 0o644)

    def _add_runtime(self) -> None:
        """Makes a hard link to one file for each version, which is as good as a copy and takes no room."""
        own, text = self.path / "runtime.sh", runtime()
        shared = self.path.parent / f".runtime.{os.getuid()}.{hashlib.sha256(text.encode()).hexdigest()[:16]}"
        with suppress(OSError):
            # A link is as old as its file, and scratch space is purged by age.
            if not shared.exists() or time.time() - shared.stat().st_mtime > _RUNTIME_LIFE:
                write_whole(shared, text, 0o444)
            # Others may be able to write in the folder for jobs, and a crash may have left the file empty.
            os.link(shared, own, follow_symlinks=False)
            found = own.lstat()
            if (
                found.st_uid == os.getuid()
                and found.st_mode & ~0o755 == stat.S_IFREG
                and own.read_bytes() == text.encode()
            ):
                return
            shared.unlink()
        write_whole(own, text, 0o644)

    def claim_link(self, part: int = 0) -> Path:
        return self.path / part_name("slurm-id", part)

    def claim(self, claim: Claim, part: int = 0) -> Claim:
        """Commits to one copy of the job, for good. Returns the first claim ever made, which may be another's."""
        link = self.claim_link(part)
        with suppress(FileExistsError):
            os.symlink(claim, link)
        return Claim(os.readlink(link))

    def claimed(self, part: int = 0) -> Claim | None:
        try:
            return Claim(os.readlink(self.claim_link(part)))
        except FileNotFoundError:
            return None

    def claims(self) -> tuple[Claim, ...]:
        """Parts are claimed in order."""
        return tuple(filter(None, takewhile(bool, map(self.claimed, count()))))

    def write_given(self, files: Mapping[str, bytes]) -> None:
        """Writes a script with its caller's variables, or the calls of an `Executor`, for their owner's eyes alone."""
        for name, content in files.items():
            self.make()
            (self.path / "given").mkdir(mode=0o700, exist_ok=True)
            write_whole(self.path / "given" / name, content, 0o700 if name == "script" else 0o600)

    def read(self, name: str) -> bytes | None:
        file = self.path / name
        for folder in reversed(file.parents[: name.count("/") + 1]):
            size_now(folder)
        return file.read_bytes() if file.exists() else None

    def given(self) -> dict[str, bytes]:
        return {file.name: file.read_bytes() for file in sorted(self.path.glob("given/[!.]*"))}

    def write_matrix(self, values: Iterable[str]) -> None:
        self.make()
        for name in ("tasks", "slurm-logs"):
            (self.path / name).mkdir(exist_ok=True)
        write_whole(self.path / "matrix", "".join(f"{value}\0" for value in values), 0o644)

    def matches(self) -> list[str] | None:
        """Returns what a glob with `when: start` has found, or None until it is matched."""
        try:
            return (self.path / "matches").read_bytes().decode(errors="surrogateescape").split("\0")[:-1]
        except OSError:
            return None

    @property
    def packers(self) -> "JobFolder":
        """A packed sweep's Slurm jobs keep their own records here, as if they were the tasks of a sweep."""
        return JobFolder(self.path / "packers")

    @property
    def is_closed(self) -> bool:
        """A packer has found that every task has ended."""
        return os.path.lexists(self.packers.path / "closed")

    def note_packer_count(self, count: int) -> None:
        """A submit limit may leave room for fewer than the manifest has."""
        write_whole(self.path / "packer-count", str(count), 0o644)

    def packer_count(self) -> int | None:
        text = text_if_any(self.path / "packer-count")
        return int(text) if text.isdecimal() else None

    def task(self, index: int) -> "JobFolder":
        return JobFolder(self.path / f"tasks/{index}")

    def record_of_task(self, index: int) -> str:
        """Makes no `Path`, which would take longer than the reading."""
        return text_if_any(f"{self.path}/tasks/{index}/record")

    def started_tasks(self) -> set[int]:
        """Returns those that have a folder. A packer makes it when it claims the task, which may then never start."""
        try:
            return {int(name) for name in os.listdir(self.path / "tasks") if name.isdecimal()}
        except OSError:
            return set()

    def mark(self, name: Mark, *, wanted: bool = True) -> None:
        """The script looks for "cancelled" before it starts or retries."""
        with suppress(FileNotFoundError):
            (self.path / name).touch() if wanted else (self.path / name).unlink()

    def is_marked(self, name: Mark) -> bool:
        return os.path.exists(self.path / name)

    def why_ruled_out(self) -> str | None:
        """Returns what a node has found, as `templates/runtime/sweep/verdict.sh` describes it."""
        return text_if_any(self.path / "ruled-out") or None

    def node_histories(self) -> dict[str, NodeHistory]:
        """Reads what `templates/runtime/nodes/history.sh` has noted of a sweep."""
        texts = {file.parent.name: text_if_any(file) for file in sorted(self.path.glob("nodes/*/history"))}
        return {node: NodeHistory(text.count("x"), len(text)) for node, text in texts.items()}

    def note_avoided(self, nodes: Iterable[str]) -> None:
        """The job may take back an exclusion of a node that has a folder, and no other."""
        for node in nodes:
            self.make()
            (self.path / "nodes" / node).mkdir(parents=True, exist_ok=True)

    def unfit_nodes(self) -> list[str]:
        """Returns those that could not start the job."""
        return sorted({file.parent.name for file in self.path.glob("nodes/*/unfit.*")})

    def saved_outcome(self) -> dict[str, Any]:
        return json_if_any(self.outcome)

    def record(self) -> dict[int, AttemptRecord]:
        return parse_record(text_if_any(self.record_file))


def text_if_any(file: Path | str, errors: str = "replace") -> str:
    try:
        with open(file, encoding="utf-8", errors=errors) as stream:
            return stream.read()
    except OSError:
        return ""


def json_if_any(file: Path) -> dict[str, Any]:
    """A file that is missing or damaged reads as an empty object."""
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def size_now(path: Path) -> int:
    """Returns -1 if it is not there. Opening the file makes NFS look again, where a stat may be a minute old."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return -1
    try:
        return os.fstat(descriptor).st_size
    finally:
        os.close(descriptor)


def remove_unused_runtimes(jobs: Path) -> None:
    for file in jobs.glob(f".runtime.{os.getuid()}.*"):
        with suppress(OSError):
            if file.lstat().st_nlink == 1:
                file.unlink()


def make_volume(volumes: Path, name: str) -> None:
    volumes.mkdir(mode=0o700, parents=True, exist_ok=True)
    (volumes / name).mkdir(mode=0o700, exist_ok=True)


def remove_tree(folder: Path) -> None:
    """It also works where a job made its own folders read-only."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        for parent, names, _ in os.walk(folder):
            for path in (Path(parent, name) for name in names):
                if not path.is_symlink():
                    path.chmod(0o700)
        with suppress(FileNotFoundError):  # Another command is at it too.
            shutil.rmtree(folder)


def project_lock(copy: Path) -> Lock:
    """Guards the copy of a base folder that has come over ssh."""
    return Lock(copy.with_name(f".{copy.name}.lock"), patience=86400)


class Stamp:
    """It counts the database's changes beside the job folders, so that a database can tell that it is behind them."""

    def __init__(self, jobs: Path, home: Path) -> None:
        # Several users, and several homes of one user, may share a folder for jobs.
        owner = f"{os.getuid()}.{hashlib.sha256(os.fsencode(home)).hexdigest()[:16]}"
        self.path = jobs / f".stamp.{owner}"
        self._removed = jobs / f".removed.{owner}"

    def read(self) -> int | None:
        """Returns None if there is none that can be read."""
        try:
            with _opened(self.path, os.O_RDONLY) as file:
                return int(file.read(10))
        except (OSError, ValueError):
            return None

    def is_out_of_reach(self) -> bool:
        """Says whether its file system fails, or forbids a look."""
        try:
            self.path.lstat()
        except OSError as error:
            return not isinstance(error, FileNotFoundError)
        return False

    def write(self, count: int) -> None:
        """Overwrites it in place, which needs no free block or inode."""
        with _opened(self.path, os.O_WRONLY | os.O_CREAT) as file:
            file.write(b"%010d\n" % count)

    def note_removed(self, job_ids: Iterable[str]) -> None:
        """A folder that is gone does not say whether its job was removed, or only its files were purged."""
        with suppress(OSError), _opened(self._removed, os.O_WRONLY | os.O_CREAT | os.O_APPEND) as file:
            file.write("".join(f"\n{job_id}" for job_id in job_ids).encode())

    def removed(self) -> set[str]:
        with suppress(OSError, ValueError), _opened(self._removed, os.O_RDONLY) as file:
            return set(file.read().decode().split())
        return set()


@contextmanager
def _opened(path: Path, flags: int) -> Iterator[BinaryIO]:
    """Opening the file makes NFS look again, and closing it makes NFS send what was written."""
    descriptor = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
    with open(descriptor, "rb" if flags == os.O_RDONLY else "wb") as file:
        if os.fstat(descriptor).st_uid != os.getuid():
            raise PermissionError(f"{path} is not yours")
        yield file
