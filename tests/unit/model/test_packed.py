"""Looks at a packed sweep whose packers run many tasks at once. The tests write the tasks' records."""

import json
import sqlite3
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from gateway.lifecycle.states import State
from gateway.reporting.tasks import first_task, tasks_of
from gateway.store import history
from gateway.store.folders import JobFolder
from tests.unit.model.test_runs import User

TASKS = 200
SUCCESS, FAILURE = "exit=0", "reason=exit_code exit=3"


class Sweep:
    """Its one packer runs the last task, and ends when `User.finish` has ended that."""

    def __init__(self, root):
        self.user = User(root)
        self.user.write([{"name": "sweep", "pack": True, "max_parallel": 1, "matrix": {"N": {"range": [0, TASKS]}}}])
        self.user.submit("nightly.yaml")
        (packers,) = self.user.slurm.queue.values()
        packers.packed_tasks = [TASKS - 1]
        self.user.slurm.schedule()
        self.id, self.folder, self.database = packers.folder.name, packers.folder, root / "state/gateway.db"

    def claim(self, tasks):
        for index in tasks:
            (self.folder / f"tasks/{index}").mkdir(exist_ok=True)

    def run(self, tasks, end=SUCCESS):
        self.claim(tasks)
        for index in tasks:
            now = int(self.user.slurm.now()) + index
            entries = ["started nodes=n1 packer=0 run=1", *([f"ended {end}"] if end else [])]
            (self.folder / f"tasks/{index}/record").write_text("".join(f"@ {now} 1 {each}\n" for each in entries))

    def counts(self):
        return self.user.status("sweep").tasks

    def call(self, function, *arguments):
        return self.user._process.run(lambda gateway: function(gateway._context, self.id, *arguments))


@pytest.fixture
def sweep(tmp_path):
    return Sweep(tmp_path)


def test_a_look_reads_only_the_tasks_that_are_not_over(sweep, monkeypatch):
    sweep.run(range(150))
    sweep.counts()
    sweep.run([150, 151])
    read, decoded, record_of_task, decode = [], set(), JobFolder.record_of_task, history._decode
    monkeypatch.setattr(JobFolder, "record_of_task", lambda of, index: read.append(index) or record_of_task(of, index))
    monkeypatch.setattr(history, "_decode", lambda text: decoded.add(text) or decode(text))
    assert sweep.counts() == {"queued": 47, "running": 1, "succeeded": 152}
    assert read == [150, 151, TASKS - 1]
    assert len(decoded) < 10


def test_a_task_that_was_claimed_waits_until_it_has_a_record(sweep):
    sweep.claim(range(128))
    sweep.run([0, 64], end=None)
    sweep.user.cancel("sweep", tasks=[5, 64])
    assert sweep.counts() == {"queued": 196, "running": 2, "terminating": 1, "cancelled": 1}

    sweep.run([5, 64], end="reason=by_user")
    sweep.run(set(range(TASKS - 1)) - {5, 64, 100})
    sweep.user.finish()
    odd = {task.index: task.state for task in sweep.user.tasks("sweep") if task.state != "succeeded"}
    assert odd == {5: "cancelled", 64: "cancelled", 100: "lost"}

    sweep.run([100])  # It was late over NFS.
    assert sweep.counts() == {"succeeded": 198, "cancelled": 2}


@pytest.mark.parametrize("loss", ["nothing", "the tally", "the database"])
def test_the_end_is_the_same_whatever_was_lost_on_the_way(sweep, loss):
    def lose():
        if loss == "the database":
            sweep.database.unlink()
        elif loss == "the tally":
            with closing(sqlite3.connect(sweep.database)) as database, database:
                assert database.execute("DELETE FROM task WHERE number < 0").rowcount == 1

    sweep.run(range(100, TASKS - 1))
    sweep.run([120], FAILURE)
    sweep.counts()
    lose()
    sweep.run(range(100))
    sweep.run([30, 40], FAILURE)
    sweep.user.finish()
    tasks = sweep.user.tasks("sweep")
    assert list(json.loads((sweep.folder / "outcome.json").read_text())["tasks"]) == list(map(str, range(TASKS)))
    lose()
    job = sweep.user.status("sweep")
    assert (job.tasks, job.ended_at) == ({"succeeded": 197, "failed": 3}, max(task.ended_at for task in tasks))
    assert job.message.startswith('3 of 200 tasks did not succeed; "gateway retry" reruns them. Task 30:')
    assert (sweep.user.tasks("sweep"), sweep.call(first_task, State.FAILED)) == (tasks, tasks[30])


def test_some_tasks_can_be_read_without_those_that_only_wait(sweep):
    sweep.run(range(10))
    sweep.run([10], end=None)
    sweep.counts()
    assert sweep.call(partial(tasks_of, waiting=False), range(8, 50)) == sweep.user.tasks("sweep")[8:11]


def test_a_wait_rests_after_a_look_until_the_sweep_is_closed(sweep, monkeypatch):
    monkeypatch.setattr(time, "thread_time", iter(range(0, 10**6, 100)).__next__)
    glances = []

    def progress(counts):
        glances.append(counts.get("succeeded", 0))
        if len(glances) == 2:
            sweep.run(range(TASKS))
            with Path(sweep.folder, "record").open("a") as record:
                record.write("\n")
        elif len(glances) == 5:
            (sweep.folder / "packers/closed").symlink_to("0")

    sweep.user.wait("sweep", progress=progress)
    assert glances == [0] * 5 + [TASKS]
