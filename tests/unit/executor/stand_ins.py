"""Stand-ins for a packer's slot, and for nodes that run what the Slurm in memory starts."""

import os
import pickle
import signal
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from gateway.executor import bundle
from gateway.executor.runner.files import as_words
from gateway.store.folders import JobFolder
from tests.unit.model.slurm import MemorySlurm


def given_folder(function, items, chunksize=1, initializer=None, initargs=()):
    """Returns a job's folder with a map over these items."""
    work = bundle.Work(function, [((item,), {}) for item in items], chunksize)
    folder = Path(tempfile.mkdtemp(dir="."), "job").absolute()
    JobFolder(folder).write_given(bundle.as_files(work, initializer, initargs, shares_our_files=True)[0])
    return folder


def start(folder, variables, **streams):
    ours = {"PATH": "/usr/bin:/bin", "GATEWAY_GIVEN": str(folder / "given"), "PYTHONUNBUFFERED": "1", "RANK": "0"}
    command = bundle.command(contained=False, is_remote=False)
    return subprocess.Popen(command, env=ours | variables, start_new_session=True, **streams)


def variables_of(folder, task):
    outputs = folder / ("outputs" if task is None else f"tasks/{task}/outputs")
    outputs.mkdir(parents=True, exist_ok=True)
    index = {} if task is None else {"GATEWAY_JOB_TASK_INDEX": str(task)}
    return {"GATEWAY_JOB_OUTPUT_DIR": str(outputs), "GATEWAY_JOB_ATTEMPT": "1", **index}


def run_cold(folder, task=None, **variables):
    return start(folder, variables_of(folder, task) | variables).wait()


def outcomes(folder, task):
    found = []
    with (folder / f"tasks/{task}/outputs/result.pickle").open("rb") as file:
        while file.peek(1):
            found += pickle.load(file)
    return found


def values(folder, task):
    """A call that has killed its interpreter has that one's status."""
    return [pickle.loads(value) if isinstance(value, bytes) else value for value, _ in outcomes(folder, task)]


class Slot:
    """Keeps a runner alive, and starts a new one after `last`. `printed` has what the last task printed."""

    def __init__(self, folder, **variables):
        self.folder, self._variables, self.runner, self.printed = folder, variables, None, {}
        self._pipes = Path(tempfile.mkdtemp(dir=folder))
        for name in ("out", "err"):
            os.mkfifo(self._pipes / name)
        (self._pipes / "answer").touch()

    def run(self, task, **variables):
        self.send(task, **variables)
        return self.answer()

    def send(self, task, **variables):
        if self.runner is None:
            streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
            self.runner = start(self.folder, {"GATEWAY_PIPES": str(self._pipes), **self._variables}, **streams)
            assert self._read_answer() == "0"
        self._copiers = [threading.Thread(target=self._copy, args=[name], daemon=True) for name in ("out", "err")]
        for copier in self._copiers:
            copier.start()
        self.runner.stdin.write(as_words(variables_of(self.folder, task) | variables) + b"\0")

    def answer(self):
        line = self._read_answer()
        for copier in self._copiers:  # Each ends only once nobody holds its pipe.
            copier.join()
        if line.endswith("last"):
            self.close()
        return line

    def is_broken(self):
        return (self._pipes / "broken").exists()

    def child(self):
        return int(Path(f"/proc/{self.runner.pid}/task/{self.runner.pid}/children").read_text())

    def interrupt(self, number=signal.SIGTERM):
        self.runner.send_signal(signal.SIGSTOP)
        os.kill(self.child(), number)
        self.runner.send_signal(signal.SIGCONT)

    def close(self):
        if runner := self.runner:
            self.runner = None
            with suppress(subprocess.TimeoutExpired):
                assert runner.communicate(timeout=60)[0] == b""
            with suppress(ProcessLookupError):
                os.killpg(runner.pid, signal.SIGKILL)
            assert runner.wait() == 0

    def _copy(self, name):
        self.printed[name] = (self._pipes / name).read_text()

    def _read_answer(self):
        assert self.runner.stdout.read(1) == b"\n"
        return (self._pipes / "answer").read_text().partition("\n")[0]


class Nodes:
    """It is the Slurm in memory, with a thread that runs its tasks one at a time while `working` is set."""

    def __init__(self):
        self.slurm, self.working = MemorySlurm(), threading.Event()
        self._lock, self._closed, self._slots = threading.RLock(), threading.Event(), {}
        self.working.set()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def __getattr__(self, method):
        def locked(*arguments, **options):
            with self._lock:
                return getattr(self.slurm, method)(*arguments, **options)

        return locked

    def close(self):
        self._closed.set()
        self._thread.join()
        for slot in self._slots.values():
            slot.close()

    def _work(self):
        while not self._closed.wait(0.002):
            if self.working.is_set():
                self.schedule()
                for job, task in self.running()[:1]:
                    self._run(job, task)

    def _run(self, job, task):
        with self._lock:
            started = task.packer.busy[0].start if task.packer and task.active else task.start_in_books
        if not started:
            return
        if job.is_packed and (job.folder / "given/serves").exists():
            if job.folder not in self._slots:
                self._slots[job.folder] = Slot(job.folder)
            status = int(self._slots[job.folder].run(started.task).split()[0])
        else:
            status = run_cold(job.folder, started.task, NODE_RANK="0")
        with self._lock:
            if task.active:
                self.slurm.finish(job, task, status)
