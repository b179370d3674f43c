"""A Slurm in memory. Nothing happens in it until a test calls `schedule`, `finish` or `advance`."""

import json
import os
import re
from collections import Counter, deque
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path

from gateway.errors import SlurmUnavailableError
from gateway.lifecycle.layout import Layout
from gateway.slurm.rows import AccountingRow, Node, Partition, QueueRow
from gateway.slurm.sbatch import Accepted, Doubtful, Limited, Rejected, WouldStart
from gateway.slurm.tools import SlurmRefusedError
from gateway.slurm.values import indexes
from tests.unit.model.books import Start, ending, text_of
from tests.unit.model.packer import Packer

MIN_JOB_AGE = 300
"""For this long the controller remembers a job that has ended."""
LANDING_DELAY = 100
MAX_ARRAY_SIZE = 2


class Fault(Enum):
    """What becomes of one call that changes something."""

    NONE = "it works"
    TIMEOUT_BEFORE = "it never arrives"
    TIMEOUT_AFTER = "it takes effect, and the answer is lost"
    LATE = "sbatch times out, and the job arrives later"
    REJECTED = "the site refuses the submission, or the release"

    def __repr__(self):
        return str(self)


@dataclass
class Task:
    """One task of an array, or with no index a whole job."""

    index: int | None
    held: bool = True
    state: str = "PENDING"
    start: int | None = None
    end: int | None = None
    exit_code: int = 0
    cancelled_by: int | None = None
    start_in_books: Start | None = None
    packer: Packer | None = None
    step_out_of_memory: bool = False
    earlier: list["Task"] = field(default_factory=list)
    """The attempts that Slurm requeued."""

    @property
    def active(self):
        return self.state in ("PENDING", "RUNNING")


@dataclass
class Job:
    slurm_id: str
    name: str
    script: Path
    options: str
    folder: Path | None
    """None for a script that the gateway did not write."""
    submit: int
    tasks: list[Task]
    parents: list[tuple[str, "Job"]] = field(default_factory=list)
    kill_on_invalid_dependency: bool = True
    packed_tasks: list[int] = field(default_factory=list)
    """If its array is one of packers: the sweep's tasks, which they share."""

    @property
    def active(self):
        return any(task.active for task in self.tasks)

    @property
    def is_packed(self):
        return bool(self.packed_tasks)

    def option(self, pattern):
        found = re.search(pattern + r"(\d+)", self.options)
        return int(found[1]) if found else 0

    def waits_for(self):
        """Slurm's reason, while a dependency is not met."""
        for condition, parent in self.parents:
            succeeded = all(task.state == "COMPLETED" for task in parent.tasks)
            if not parent.active and condition == ("afternotok" if succeeded else "afterok"):
                return "DependencyNeverSatisfied"
        return "Dependency" if any(parent.active for _, parent in self.parents) else ""


class MemorySlurm:
    def __init__(self, *, submit_limit=None, keeps_accounts=True):
        self.submit_limit, self.keeps_accounts = submit_limit, keeps_accounts
        self.slots, self.tasks_per_claim = 1, 1
        """How many tasks a packer's allocation holds, and how many each slot claims at once."""
        self.faults = deque()
        """One for each of the next calls that change something."""
        self.answers_left = None
        """After so many more calls the controller is down."""
        self.starts: list[Start] = []
        self.rejected: list[str] = []
        """The names of the submissions that were refused through no fault of the gateway."""
        self.given_up: set[str] = set()
        """The names of the submissions on which sbatch kept failing."""
        self._failures_in_a_row = Counter()
        self.queue: dict[str, Job] = {}
        self._history: list[Job] = []
        self._in_flight = []
        self._hid_array_size = False
        self._last_id = 0
        self._now = 1_900_000_000.0

    # The Slurm protocol.

    def cluster_name(self, memory):
        return "test"

    def is_wrapped(self):
        return False

    def submit_held(self, requests, at_once=1):
        answers = []
        for request in requests:
            answers.append(self._submit(request))
            if not isinstance(answers[-1], Accepted):
                break
        return answers

    def test_only(self, request):
        try:
            self._reach_controller()
        except SlurmUnavailableError as error:
            return Doubtful(str(error))
        return self._limit_met(_tasks_of(request)) or WouldStart("batch", 1)

    def excesses(self, slurm_ids):
        return {}

    def jobs(self, slurm_id=None):
        self._reach_controller()
        return [row for job in self.queue.values() if slurm_id in (None, job.slurm_id) for row in _queue_rows(job)]

    def accounting(self, slurm_ids):
        jobs = [job for job in self._history if job.slurm_id in slurm_ids and self.keeps_accounts]
        return [row for job in jobs for row in _accounting_rows(job)]

    def partitions(self):
        self._reach_controller()
        return [Partition("batch", default=True)]

    def nodes(self):
        self._reach_controller()
        return [Node("n1", ("batch",), available=True, cpus=64, memory_mb=256_000)]

    def settings(self):
        self._hid_array_size |= self.answers_left == 0
        self._reach_controller()
        return {"ClusterName": "test", "MaxArraySize": str(MAX_ARRAY_SIZE)}

    def associations(self, user=None):
        self._reach_controller()
        return []

    def qos(self):
        return []

    def qos_access(self, cluster, user):
        return []

    def cancel(self, slurm_ids):
        self._change(slurm_ids, self._cancel, must_be_active=False)

    def hold(self, slurm_ids):
        self._change(slurm_ids, lambda job, task: setattr(task, "held", True))

    def release(self, slurm_ids):
        if slurm_ids and self.faults and self.faults[0] is Fault.REJECTED:
            self.faults.popleft()
            raise SlurmRefusedError("Slurm refused: the site's filter says no")
        self._change(slurm_ids, lambda job, task: setattr(task, "held", False))

    # What a test makes happen.

    def now(self):
        """No two readings are the same, so that the books have an order."""
        self._now += 0.001
        return self._now

    def advance(self, seconds):
        """Late submissions land, and the controller forgets jobs that ended long enough ago."""
        until = self._now + seconds
        while self._in_flight and self._in_flight[0][0] <= until:
            self._now, request, folder = self._in_flight.pop(0)
            self._accept(request, folder)
        self._now = until
        for job in list(self.queue.values()):
            if all(task.end and task.end + MIN_JOB_AGE <= until for task in job.tasks):
                del self.queue[job.slurm_id]

    def reuse_ids(self):
        """As when the counter reaches MaxJobId."""
        self._last_id = 0

    def schedule(self):
        """One pass of the scheduler, on a cluster with room for everything."""
        for job in self.queue.values():
            waits_for, most = job.waits_for(), job.option("--array=[^ ]*%") or len(job.tasks)
            for task in (task for task in job.tasks if task.state == "PENDING"):
                if waits_for == "DependencyNeverSatisfied" and job.kill_on_invalid_dependency:
                    self._end(task, "CANCELLED")
                elif not (waits_for or task.held) and sum(each.state == "RUNNING" for each in job.tasks) < most:
                    self._start(job, task)

    def running(self):
        return [(job, task) for job in self.queue.values() for task in job.tasks if task.state == "RUNNING"]

    def finish(self, job, task, exit_code):
        """A packer finishes its oldest task."""
        if job.is_packed:
            self.finish_in_slot(job, task, task.packer.busy[0], exit_code)
            return
        if task.start_in_books:
            self._record(job, task, ending(exit_code))
        self._end(task, "FAILED" if exit_code else "COMPLETED", exit_code)

    def finish_in_slot(self, job, task, slot, exit_code, reason="exit_code"):
        """The slot goes on to its next task, with a new runner if that has died. The other slots notice nothing."""
        task.step_out_of_memory |= reason == "out_of_memory"
        task.packer.finish(slot, exit_code, reason)
        self._leave_if_done(job, task)

    def preempt(self, job, task, *, finishes):
        """With a grace period, in which the program may finish. Slurm requeues it either way."""
        if job.is_packed:
            task.packer.preempt(finishes=finishes)
            self._record(job, task, "ended reason=preempted next=resume")
        elif finishes:
            self.finish(job, task, 0)
        else:
            self._record(job, task, "ended reason=preempted next=resume")
            self.starts.remove(task.start_in_books)
        self._requeue(task, "PREEMPTED")

    def lose_node(self, task):
        """A packer dies with no word in any record, and keeps its claims until it starts again."""
        task.packer.vanish()
        self._requeue(task, "NODE_FAIL")

    # The controller.

    def _limit_met(self, tasks):
        active = sum(task.active for job in self.queue.values() for task in job.tasks)
        too_many = self.submit_limit is not None and active + len(tasks) > self.submit_limit
        return Limited("AssocMaxSubmitJobLimit") if too_many else None

    def _reach_controller(self):
        if self.answers_left == 0:
            raise SlurmUnavailableError("Slurm did not answer: Unable to contact slurm controller")
        if self.answers_left:
            self.answers_left -= 1

    def _next_fault(self):
        try:
            self._reach_controller()
        except SlurmUnavailableError:
            return Fault.TIMEOUT_BEFORE
        return self.faults.popleft() if self.faults else Fault.NONE

    def _submit(self, request):
        if not request.script.exists():
            return Rejected(f"Unable to open file {request.script}")
        folder = request.script.parent if request.script.with_name("job.json").exists() else None
        fault = self._next_fault()
        if fault is Fault.NONE:
            self._failures_in_a_row[request.name] = 0
            return self._accept(request, folder)
        if fault is Fault.REJECTED:
            self.rejected.append(request.name)
            return Rejected("the site's filter says no")
        if fault is Fault.TIMEOUT_AFTER:
            self._accept(request, folder)
        elif fault is Fault.LATE:
            self._in_flight.append((self._now + LANDING_DELAY, request, folder))
        self._failures_in_a_row[request.name] += 1
        if self._failures_in_a_row[request.name] >= 3:  # The manual lets the gateway take that for a refusal.
            self.given_up.add(request.name)
        return Doubtful("Socket timed out on send/recv operation")

    def _accept(self, request, folder):
        options, tasks = " ".join(request.arguments(wrapped=True)), _tasks_of(request)
        if (tasks[-1].index or 0) >= MAX_ARRAY_SIZE:
            if self._hid_array_size:  # Then the gateway had to guess. Otherwise it has no excuse.
                self.rejected.append(request.name)
            return Rejected("Invalid job array specification")
        parents = []
        for condition, parent_id in (each.partition("_")[0].split(":") for each in request.dependencies):
            if parent_id in self.queue:
                parents.append((condition, self.queue[parent_id]))
            elif condition != "afterany":
                return Rejected("Job dependency problem")
        if limit := self._limit_met(tasks):
            return limit
        self._last_id += 1
        while str(self._last_id) in self.queue:
            self._last_id += 1
        slurm_id, kill = str(self._last_id), request.kill_on_invalid_dependency
        job = Job(slurm_id, request.name, request.script, options, folder, int(self._now), tasks, parents, kill)
        job.packed_tasks = _packed_tasks(folder)
        self.queue[slurm_id] = job
        self._history.append(job)
        return Accepted(slurm_id)

    def _change(self, slurm_ids, action, *, must_be_active=True):
        if not slurm_ids:
            return
        fault, refused = self._next_fault(), []
        for each in slurm_ids if fault not in (Fault.TIMEOUT_BEFORE, Fault.LATE) else ():
            slurm_id, _, index = each.partition("_")
            job = self.queue.get(slurm_id)
            tasks = [task for task in job.tasks if task.active and index in ("", str(task.index))] if job else []
            for task in tasks:
                action(job, task)
            if must_be_active and not tasks:
                refused.append(each)
        if fault not in (Fault.NONE, Fault.REJECTED):
            raise SlurmUnavailableError("Slurm did not answer: Socket timed out on send/recv operation")
        if refused:
            raise SlurmRefusedError(f"Slurm refused: Job has already finished for job {refused[0]}")

    def _cancel(self, job, task):
        if task.start_in_books or task.packer:
            self._record(job, task, "stopped reason=cancelled")
        if task.packer:
            task.packer.cancel()
        task.cancelled_by = os.getuid()
        self._end(task, "CANCELLED")

    def _end(self, task, state, exit_code=0):
        task.state, task.end, task.exit_code = state, int(self._now), exit_code
        if start := task.start_in_books:
            shown = "succeeded" if state == "COMPLETED" else state.lower()
            start.end(self.now(), shown, None if state == "CANCELLED" else exit_code)

    def _requeue(self, task, state):
        task.earlier.append(replace(task, state=state, end=int(self._now), earlier=[]))
        task.state, task.start, task.end = "PENDING", None, None
        task.start_in_books, task.packer, task.step_out_of_memory = None, None, False

    # The node: what templates/runtime/batch/batch.sh does.

    def _start(self, job, task):
        task.state, task.start = "RUNNING", int(self._now)
        if job.folder is None:
            return
        if not self.holds_claim(job):
            self._end(task, "FAILED", 125)
            return
        if not task.earlier and _is_ruled_out(job):
            for each in (each for each in job.tasks if each.active):
                self._cancel(job, each)
            return
        here = _task_folder(job, task)
        here.mkdir(parents=True, exist_ok=True)
        if task.earlier and "ended exit=0" in (here / "record").read_text():
            self._record(job, task, "repeated exit=0")
            self._end(task, "COMPLETED")
            return
        if (job.folder / "cancelled").exists() or (here / "cancelled").exists():
            self._record(job, task, "stopped reason=cancelled")
            self._cancel(job, task)
            return
        self._record(job, task, f"started nodes=n1 cpus=1 memory_mb=256 time_limit=0 job={job.slurm_id}")
        self._record(job, task, "running")
        if job.is_packed:
            task.packer = Packer(self, job, task.index, len(task.earlier) + 1)
            self._leave_if_done(job, task)
            return
        task.start_in_books = Start(job.folder.name, None if task.index is None else int(here.name), self.now())
        self.starts.append(task.start_in_books)

    def _leave_if_done(self, job, task):
        if not task.packer.busy:
            failed = task.packer.some_task_failed()
            self._record(job, task, "left why=done")
            self._record(job, task, "ended reason=exit_code exit=1" if failed else "ended exit=0")
            self._end(task, "FAILED" if failed else "COMPLETED", int(failed))

    def holds_claim(self, job):
        """A copy that starts while there is no claim makes it."""
        part = job.option("GATEWAY_ARRAY=")
        link = job.folder / (f"slurm-id.{part}" if part else "slurm-id")
        with suppress(OSError):
            link.symlink_to(job.slurm_id)
        return link.is_symlink() and os.readlink(link).partition(";")[0] == job.slurm_id

    def _record(self, job, task, entry):
        with (_task_folder(job, task) / "record").open("a") as record:
            record.write(f"@ {int(self._now)} {len(task.earlier) + 1} {entry}\n")
        if task.index is not None:
            with (job.folder / "record").open("a") as record:
                record.write("\n")


def _packed_tasks(folder):
    if folder is None or not (folder / "job.json").exists():
        return []
    job = json.loads((folder / "job.json").read_text())["job"]
    return Layout(job["arrays"]).tasks() if job["packers"] else []


def _is_ruled_out(job):
    """As templates/runtime/sweep/verdict.sh finds out."""
    awaits = job.folder / "awaits"
    for when, tasks, sweep in (line.split(" ", 2) for line in text_of(awaits).splitlines()):
        succeeded = all("ended exit=0" in text_of(Path(sweep, f"tasks/{index}/record")) for index in indexes(tasks))
        if succeeded != (when == "succeeded"):
            (job.folder / "ruled-out").write_text(f"Never ran, because it depends on {Path(sweep).name}.")
            return True
    return False


def _tasks_of(request):
    arrays = re.findall(r"--array=([\d,-]+)", " ".join(request.options))
    return [Task(index) for index in (indexes(arrays[-1]) if arrays else [None])]


def _task_folder(job, task):
    if job.is_packed:
        return job.folder / f"packers/tasks/{task.index}"
    return job.folder if task.index is None else job.folder / f"tasks/{job.option('GATEWAY_FIRST_TASK=') + task.index}"


def _grouped(job):
    """As in squeue and sacct, tasks that have not started share a row. Yields its first task, and its indexes."""
    groups = {}
    for task in job.tasks:
        groups.setdefault(task.index if task.start or task.earlier else (task.state, task.held), []).append(task)
    for group in groups.values():
        yield group[0], None if group[0].index is None else tuple(task.index for task in group)


def _facts(task):
    return {"nodes": ("n1",) if task.start else (), "start": task.start, "end": task.end, "exit_code": task.exit_code}


def _queue_rows(job):
    for task, tasks in _grouped(job):
        reason = "JobHeldUser" if task.held and task.state == "PENDING" else "" if task.start else job.waits_for()
        yield QueueRow(
            job.slurm_id, job.name, task.state, reason, len(task.earlier), "batch", tasks=tasks, **_facts(task)
        )


def _accounting_rows(job):
    for task, tasks in _grouped(job):
        for number, each in enumerate([*task.earlier, task]):
            row = (job.slurm_id, job.name, each.state, each.cancelled_by)
            facts = _facts(each) | {"step_out_of_memory": each.step_out_of_memory}
            yield AccountingRow(*row, submit=job.submit + number, tasks=tasks, **facts)
