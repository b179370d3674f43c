"""The gateway on one cluster behind ssh. Most operations are simply called there, and the others take steps."""

import fcntl
import hashlib
import json
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gateway.errors import ClusterUnreachableError, GatewayError, InputError, WaitTimeoutError, log
from gateway.lifecycle.states import Reason
from gateway.operations import OPERATIONS, Operation
from gateway.remote.calls import Call, InterruptedThere, channels_to
from gateway.remote.ssh import Forwarder
from gateway.remote.wire import as_line, stamp_of, write_piece
from gateway.results import Job, JobRef, LogChunk, Output
from gateway.site.clusters import SshCluster, read_personal
from gateway.spec.document import Document
from gateway.spec.request import current_folder, fields_of
from gateway.util.files import personal_file, replacing
from gateway.util.ids import new_key
from gateway.util.sockets import listen_on_loopback
from gateway.util.units import as_seconds

Arguments = dict[str, Any]

_NEED_THE_FOLDER = ("build", "script", "matrix", "mounts", "reuse")
# After this long, the same request is taken for a new one.
_REPEAT_WINDOW = 3600


class Remote:
    def __init__(self, cluster: SshCluster, home: Path) -> None:
        self.name, self._channels, self._home = cluster.name, channels_to(cluster), home

    def call(self, operation: Operation, arguments: Arguments) -> Any:
        if operation.in_steps:
            return getattr(self, f"_{operation.name.lstrip('_')}")(**arguments)
        return self._ask(operation.name, **arguments)

    def run_command(self, words: Sequence[str], *, terminal: bool) -> int:
        self._channels.greeting()  # It explains a gateway that is missing, or of another version.
        return self._channels.connection.run_command(words, terminal=terminal)

    def serve_dashboard(self, port: int | None, usual_port: int, token: str, ready: Callable[[int], None]) -> None:
        self._forward(Call("_ui", {"token": token}), port, usual_port, ready)

    def _ask(self, method: str, /, **arguments: Any) -> Any:
        call = self._prepared(method, arguments)
        if "key" in OPERATIONS[method].sends and arguments.get("key") is None:
            return self._once(call, lambda: {"key": new_key()})
        return self._channels.ask(call)

    def _prepared(self, method: str, arguments: Arguments) -> Call:
        call, sends = Call(method, arguments), OPERATIONS[method].sends
        if "defaults" in sends:
            call.extras["defaults"] = read_personal(personal_file(), "[a-z_]+")
        if "source" in sends and arguments.get("job") is None:
            self._attach_base_folder(call)
        return call

    def _attach_base_folder(self, call: Call) -> None:
        from gateway.spec.named_paths import read_by_gateway, read_by_job
        from gateway.store.project_files import choose_files
        from gateway.store.source import Code, describe

        source = call.arguments["source"]
        base = Path(call.arguments.pop("base", None) or current_folder()).resolve()
        jobs = fields_of(source, call.arguments.get("overrides"))
        is_home = Path.home().resolve().is_relative_to(base)
        unused = all(job.get("base") == "none" and job.keys().isdisjoint(_NEED_THE_FOLDER) for job in jobs)
        if unused or (is_home and source is None):
            files = []
        elif is_home:
            raise InputError(
                f"The base folder is {base}, so all of your home would travel to {self.name}. "
                'Move the job into a folder of its own, or use "base: none".'
            )
        else:
            named = {path for job in jobs for path in read_by_job(job, base) | read_by_gateway(job, base)}
            files = choose_files(base, self._channels.ask(Call("_snapshot_limit", {})), [self._home], "none", named)
        for link in [file.path for file in files if file.is_symlink() and _leaves(file.path, base)][:3]:
            log.warning("%s is a link out of the base folder, so what it leads to does not travel.", link)
        start = len(os.path.join(base, ""))
        origin = str(base) if files else "empty"
        call.extras |= {"origin": origin, "stamps": {file.path[start:]: stamp_of(file.path) for file in files}}
        call.extras["code"] = list(code) if files and (code := Code.in_base(base)) else None
        call.extras["described"] = describe(base) if call.extras["code"] and any("build" in job for job in jobs) else ""
        call.base = base

    def _once(self, call: Call, new_guard: Callable[[], Arguments]) -> Any:
        """Neither a new try nor the user's repeat of a command that got no answer makes new jobs."""
        asked = dict(call.arguments)
        if isinstance(source := asked.get("source"), Document):
            asked["source"] = source.data, source.files  # Lines and places may differ between two copies of it.
        request = {"to": self.name, "call": call.method, "asked": asked, "stamps": call.extras.get("stamps")}
        digest = hashlib.sha256(as_line(request)).hexdigest()[:32]
        with pending(self._home, digest, new_guard) as (guard, unanswered):
            try:
                result = self._channels.ask(replace(call, arguments=call.arguments | guard))
            except ClusterUnreachableError as error:
                cure = "Repeat the command within an hour: it submits nothing twice, and finds what has arrived."
                raise ClusterUnreachableError(f"{error}\n{cure}") from None
            except (InputError, InterruptedThere):
                unanswered.unlink(missing_ok=True)
                raise
            jobs = [result] if isinstance(result, Job) else result
            if not any(job.reason == Reason.UNCONFIRMED for job in jobs):
                unanswered.unlink(missing_ok=True)
            return result

    def _retry(self, **arguments: Any) -> Any:
        call = self._prepared("_retry", arguments)
        return self._once(call, lambda: {"known": self._ask("_tries", jobs=arguments["jobs"])})

    def _add_schedule(self, **arguments: Any) -> Any:
        """It gets a copy of the base folder that no other submit changes."""
        call = self._prepared("_add_schedule", arguments)
        call.extras["origin"] += f".{arguments['path'].replace('/', '_')}"
        return self._channels.ask(call)

    def _as_author(self, jobs: Sequence[str]) -> AbstractContextManager[None]:
        return nullcontext()

    def _watch(self, jobs: Sequence[str]) -> Iterator[list[Job]]:
        return self._channels.stream(Call("_watch", {"jobs": jobs}, watches=True))

    def _call_reports(self, **arguments: Any) -> Iterator[Any]:
        return self._channels.stream(Call("_call_reports", arguments, watches=arguments.get("with_results", True)))

    def _wait(self, jobs: Any = None, timeout: Any = None, progress: Any = None, project: str | None = None) -> Any:
        """A name could mean another job after a reconnection, so it waits for ids."""
        ids = self._ask("_ids_to_wait_for", jobs=jobs, project=project)
        call = Call("wait", {"jobs": ids[0] if isinstance(jobs, JobRef) and project is None else ids}, watches=True)
        call.callbacks = {"progress": progress} if progress else {}
        began, tries = time.monotonic(), iter([True])

        def count_down() -> None:
            call.arguments["timeout"] = timeout
            if timeout is not None and not next(tries, False):
                if (left := began + as_seconds(timeout) - time.monotonic()) <= 0:
                    raise WaitTimeoutError(f"The time is up, and {self.name} does not answer. The jobs go on.")
                call.arguments["timeout"] = left

        call.before_try = count_down
        return self._channels.ask(call)

    def _log_chunks(self, job: JobRef, **selection: Any) -> Iterator[LogChunk]:
        marks: Arguments = {}
        pinned = {"job": self._ask("_job_or_run_id", job=job), "marks": marks}
        call = Call("_marked_log_chunks", selection | pinned, watches=selection.get("follow", False))

        def chunks() -> Iterator[LogChunk]:
            for chunk, moved in self._channels.stream(call):
                marks.update(moved)
                if chunk.text:
                    yield chunk

        return chunks()

    def _outputs(self, job: JobRef, to: str | None = None, task: int | None = None) -> list[Output]:
        if to is None:
            return list(self._ask("outputs", job=job, task=task))
        folder, job = Path(os.path.abspath(to)), self._ask("_job_or_run_id", job=job)
        copies = self._ask("_output_names", job=job, task=task)
        call = Call("_output_pieces", {"job": job, "task": task})
        with replacing(folder, (each.name for each in copies), self._home) as partial:
            for piece in self._channels.stream(call):
                write_piece(partial, piece)
                call.arguments |= {"name": piece.name, "offset": 0 if piece.is_last else piece.offset + len(piece.data)}
        return [replace(each, path=str(folder / each.path)) for each in copies]

    def _exec(
        self, job: JobRef, command: str | Sequence[str] = (), worker: int = 0, task: int | None = None, *flags: str
    ) -> int:
        words = ["/bin/sh", "-c", command] if isinstance(command, str) and command else command
        options = [f"--worker={worker}", *flags]
        if task is not None:
            options.append(f"--task={task}")
        job_id = self._ask("_active_id", job=job)
        return self.run_command(["exec", *options, "--", job_id, *words], terminal=os.isatty(0) and os.isatty(1))

    def _shell(self, command: str | Sequence[str] = (), **request: Any) -> int:
        job = self._ask("_start_shell", **request).id
        try:
            self._channels.ask(Call("_until_running", {"job": job}, watches=True))
            return self._exec(job, command, 0, request.get("task"), "--then-cancel")
        finally:
            with suppress(GatewayError):
                self._ask("cancel", jobs=[job])

    def _port_forward(
        self, job: JobRef, port: int, local_port: int | None = None, ready: Any = None, **which: Any
    ) -> None:
        there = {"job": self._ask("_active_id", job=job), "port": port, "local_port": 0, **which}
        self._forward(Call("port_forward", there), local_port, port, ready)

    def _forward(self, call: Call, port: int | None, usual_port: int, ready: Callable[[int], None] | None) -> None:
        """The call listens on a port of the login node, and says which, for as long as it lasts."""
        listener = listen_on_loopback(port, usual_port)
        with closing(Forwarder(self._channels.connection, listener, ready)) as here:
            self._channels.ask(replace(call, callbacks={"ready": here.lead_to}, watches=True))


@contextmanager
def pending(home: Path, digest: str, new_guard: Callable[[], Arguments]) -> Iterator[tuple[Arguments, Path]]:
    """Gives a request's guard, by which the far end knows a repeat, and the file to delete once it is answered.

    Takes over the same request from a command that has ended with no answer. One that still runs keeps its own.
    """
    (folder := home / "unanswered").mkdir(mode=0o700, parents=True, exist_ok=True)
    for path in sorted(folder.iterdir()):
        try:
            if time.time() - path.stat().st_mtime > _REPEAT_WINDOW:
                path.unlink()
            if not path.name.startswith(digest):
                continue
            file = path.open()
        except FileNotFoundError:
            continue
        with file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.utime(path)  # Fails if it was answered meanwhile.
                guard = json.load(file)
            except (OSError, ValueError):
                continue
            yield guard, path
            return
    guard, path = new_guard(), folder / f"{digest}.{os.urandom(4).hex()}"
    with path.open("x") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        json.dump(guard, file)
        file.flush()
        yield guard, path


def _leaves(link: str, base: Path) -> bool:
    """A link that leads nowhere here may be meant for the cluster."""
    return os.path.exists(link) and not Path(link).resolve().is_relative_to(base)
