"""The job's first process. It runs none of the user's code, so it is left to say what became of a call.

Without GATEWAY_PIPES it does the one task that its variables name. With it, it serves a packer's slot:

- It answers 0 when it is ready, and then reads requests until its input ends. A request has a task's variables, each
  ended by a NUL, and then one more NUL.
- What the task prints goes to the pipes "out" and "err" in that folder, which are closed before the answer.
- An answer is the task's status, with "last" if no more requests are taken. It is written over the start of the file
  "answer", and then a newline is printed.
- The file "broken" is there once the initializer has failed. Such a runner fails every other task at once, so it is
  worth keeping, also if the initializer ran out of memory or time.
- To end a task, the slot stops this process, signals all below it, and lets it continue.
"""

import faulthandler
import os
import signal
from collections.abc import Iterator, Mapping
from contextlib import suppress

from .child import Child, Order, Phase, Progress, write_all
from .files import RESULT, Outcome, about_the_calls, as_record, describe_death, pairs_in

_TERMINATED, _KILLED = 128 + signal.SIGTERM, 128 + signal.SIGKILL


def main() -> int:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    faulthandler.disable()  # At a stall, those that have it are aborted. This one has to pass on its child's stack.
    if pipes := os.environ.get("GATEWAY_PIPES"):
        return _serve(Worker(piped=True), pipes)
    worker, streams = Worker(piped=False), {1: 1, 2: 2}
    status = worker.run_task({}, streams)
    at_exit = worker.close(streams)
    return status or at_exit


def _serve(worker: "Worker", pipes: str) -> int:
    def answer(line: str) -> None:
        file = os.open(f"{pipes}/answer", os.O_WRONLY)
        os.write(file, f"{line}\n".encode())
        os.close(file)
        os.write(1, b"\n")

    answer("0")
    for variables in _requests():
        streams = {1: os.open(f"{pipes}/out", os.O_WRONLY), 2: os.open(f"{pipes}/err", os.O_WRONLY)}
        status = worker.run_task(variables, streams)
        for descriptor in streams.values():
            os.close(descriptor)
        worker.mark_if_broken(f"{pipes}/broken")
        if worker.is_spent:
            answer(f"{status} last")
            return 0
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        answer(str(status))
    worker.close({1: 2, 2: 2})
    return 0


def _requests() -> Iterator[dict[str, str]]:
    unread = b""
    while data := os.read(0, 65536):
        *requests, unread = (unread + data).split(b"\0\0")
        yield from map(pairs_in, requests)


class Worker:
    """Runs tasks in one child, for as long as that lives."""

    def __init__(self, *, piped: bool) -> None:
        self._about, self._piped = about_the_calls(), piped
        self._signals, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake)
        for number in (signal.SIGCHLD, signal.SIGCONT):
            signal.signal(number, lambda *_: None)
        self._child: Child | None = Child(self._signals, piped=piped)
        self._why_broken, self._broken_in, self._is_marked = "", -1, False

    @property
    def is_spent(self) -> bool:
        """One whose initializer has failed stays, since a new one would load the same again for every task."""
        return not (self._child or self._why_broken)

    def mark_if_broken(self, path: str) -> None:
        if self._is_marked != bool(self._why_broken):
            self._is_marked = not self._is_marked
            with suppress(OSError):  # Without the mark, the slot only loses time.
                if self._is_marked:
                    os.close(os.open(path, os.O_CREAT, 0o600))
                else:
                    os.remove(path)

    def run_task(self, variables: dict[str, str], streams: Mapping[int, int]) -> int:
        """Returns its status, and leaves a whole result or none."""
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # The child gets its own, and its stack is wanted.
        if self._child and not self._child.is_alive() and self._child.status != _TERMINATED:
            self.close(streams)  # It has died between two tasks, which is no fault of this one.
        result = _Result(variables)
        try:
            result.begin()
            status = self._run_calls(variables, result, streams)
            result.finish(status)
        except OSError as error:
            with suppress(OSError):
                os.remove(result.partial)
            write_all(streams[2], f"gateway: the result could not be written: {error}\n".encode(errors="replace"))
            return 1
        return status

    def close(self, streams: Mapping[int, int]) -> int:
        """Returns the status with which the child has exited."""
        child, self._child = self._child, None
        if child:
            write_all(streams[2], child.close(streams).encode())
        return (child and child.status) or 0

    def _run_calls(self, variables: dict[str, str], result: "_Result", streams: Mapping[int, int]) -> int:
        """After a call that has killed the child, a new one takes the rest of the task's."""
        chunksize = self._about["chunksize"]
        count = min(chunksize, self._about["calls"] - result.task * chunksize)
        status, progress = 0, Progress()
        if result.task == self._broken_in:  # A retry is also one of the initializer.
            self._why_broken = ""
        while not self._why_broken:
            child = self._child = self._child or Child(self._signals, piped=self._piped)
            order = Order(variables, result.task, progress.calls, count, result.partial)
            progress = child.run(order, progress.size, streams)
            if progress.phase == Phase.DONE:
                if not child.is_alive() and self._piped:
                    self.close(streams)
                return status or int(progress.failed)
            stack, self._child = child.close(streams), None
            write_all(streams[2], stack.encode())
            died = child.status or 0
            status = status or died or 1
            if progress.phase == Phase.INITIALIZING:
                why = f"{'raised an exception' if stack.startswith('Traceback') else describe_death(died)}.\n{stack}"
                self._why_broken, self._broken_in = why, result.task
                result.append(progress.size, (None, why))
                return status
            progress = progress._replace(calls=progress.calls + 1, size=result.append(progress.size, (died, stack)))
            is_wanted = not child.was_interrupted and died != _TERMINATED
            if not (is_wanted and result.is_alone and progress.phase == Phase.CALLING and progress.calls < count):
                return status
        write_all(streams[2], b"gateway: the call was not made, since the initializer has failed.\n")
        result.append(0, (None, self._why_broken))
        return 1


class _Result:
    """A task's result gets its name once it is whole. Of several processes, the first or a failed one gives it."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        def value(name: str, default: str = "") -> str:
            return variables.get(name) or os.environ.get(name, default)

        self.task = int(value("GATEWAY_JOB_TASK_INDEX", "0"))
        self.is_alone = value("WORLD_SIZE", "1") == value("GATEWAY_JOB_TOTAL_WORKERS", "1") == "1"
        self._is_first = value("RANK", value("NODE_RANK", "0")) == "0"
        self._may_follow_another = value("GATEWAY_JOB_ATTEMPT") != "1" or not variables
        self._path = os.path.join(value("GATEWAY_JOB_OUTPUT_DIR"), RESULT)
        self.partial = f"{self._path}.{'partial' if self.is_alone else os.urandom(4).hex()}"

    def begin(self) -> None:
        if self._is_first and self._may_follow_another:
            for path in (self._path, self.partial):
                with suppress(FileNotFoundError):
                    os.remove(path)

    def append(self, size: int, outcome: Outcome) -> int:
        """Puts the outcome in place of all after the first `size` bytes. Returns the new size."""
        with open(self.partial, "ab") as file:
            file.truncate(size)
            return size + file.write(as_record(outcome))

    def finish(self, status: int) -> None:
        # One that is stopped because another has failed must not hide that failure.
        if self.is_alone or (status not in (_TERMINATED, _KILLED) if status else self._is_first):
            os.replace(self.partial, self._path)
        else:
            os.remove(self.partial)
