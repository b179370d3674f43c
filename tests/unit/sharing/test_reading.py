import os
import time
from datetime import timedelta

import pytest

from gateway import Gateway
from gateway.errors import GatewayError, InputError, WaitTimeoutError
from gateway.util.programs import user_name
from tests.unit.sharing.conftest import JOB

RUNNING = "@ 5 1 started\n@ 6 1 running\n"
FAILED = {"State": "FAILED", "ExitCode": "3:0"}


@pytest.mark.parametrize(
    ("listed", "accounts", "record", "expected"),
    [
        ([], [], "", ("queued", True)),
        ([{}], [], RUNNING, ("running", False)),
        ([], [], RUNNING, ("running", True)),
        ([], [], RUNNING + "@ 7 1 ended exit=0\n", ("succeeded", False)),
        ([], [], RUNNING + "@ 7 1 stopped reason=cancelled\n", ("cancelled", False)),
        ([], [], RUNNING + "@ 7 1 stopped reason=preempted\n", ("terminating", True)),
        ([], [FAILED], "", ("failed", False)),
        ([], [{"State": "RUNNING"}], "", ("queued", True)),
        ([{"UserID": os.getuid() + 1}], [{"UID": os.getuid() + 1}], "", ("queued", True)),
        ([{"Name": "other"}], [{"JobName": f"{JOB}.1"}], "", ("queued", True)),
        ([{"ArrayJobID": 8}], [{"JobID": 8}], "", ("queued", True)),
    ],
)
def test_the_state_follows_the_evidence(publish, slurm, listed, accounts, record, expected):
    (publish() / "record").write_text(record)
    slurm.lists(*listed)
    slurm.accounts(*accounts)
    job = Gateway().status("aaaaaaaa")
    assert (job.state, job.stale) == expected


def test_without_slurm_a_job_is_stale_and_waiting_ends(publish, slurm):
    publish(state="running")
    slurm.stop()
    assert [(job.state, job.stale) for job in Gateway().list(all_users=True)] == [("running", True)]
    with pytest.raises(WaitTimeoutError):
        Gateway().wait(JOB, timeout=0)
    with pytest.raises(GatewayError, match="no progress"):
        Gateway().wait(JOB)


@pytest.mark.parametrize(
    ("listed", "accounts", "expected"),
    [
        ([{"ArrayTaskID": "1-2", "State": "PENDING"}], [{"JobID": "7_0"}], ("queued", {"queued": 2, "succeeded": 1})),
        (
            [],
            [{"JobID": "7_0"}, {"JobID": "7_1"}, {"JobID": "7_2"} | FAILED],
            ("failed", {"succeeded": 2, "failed": 1}),
        ),
        ([], [{"JobID": "7_[0-2]", "State": "CANCELLED"}], ("cancelled", {"cancelled": 3})),
        ([], [{"JobID": "7_0"}], ("queued", {"queued": 3})),
    ],
)
def test_a_sweep_is_judged_by_slurm(publish, slurm, listed, accounts, expected):
    publish(tasks={"queued": 3}, last_task=2, first_tasks=[0])
    slurm.lists(*listed)
    slurm.accounts(*accounts)
    job = Gateway().status(JOB)
    assert (job.state, job.tasks) == expected
    assert job.stale == (job.tasks == {"queued": 3})


def test_a_list_asks_slurm_once_and_filters_by_the_true_state(publish, slurm):
    now = time.time()
    publish("old-aaaaaaaa", slurm_ids=[1], created_at=now - 9000, project="p")
    publish("done-bbbbbbbb", slurm_ids=[2], created_at=now - 10, name="done")
    publish("new-cccccccc", slurm_ids=[3], created_at=now - 20, image="Python")
    slurm.lists(
        {"ArrayJobID": 1, "Name": "old-aaaaaaaa"}, {"ArrayJobID": 3, "Name": "new-cccccccc", "State": "PENDING"}
    )
    slurm.accounts({"JobID": 2, "JobName": "done-bbbbbbbb"})

    def listed(**filters):
        return [job.id.partition("-")[0] for job in Gateway().list(all_users=True, **filters)]

    assert listed() == ["old", "new", "done"]
    assert slurm.calls() == ["squeue", "sacct"]
    assert listed(limit=1, offset=1) == listed(state="queued") == listed(search="pyth") == ["new"]
    assert listed(state="succeeded") == listed(name="done") == ["done"]
    assert listed(project="p") == ["old"]
    assert listed(since=timedelta(hours=1)) == ["new", "done"]
    assert Gateway().list() == []


def test_logs_are_selected_like_ones_own(publish):
    folder = publish(workers=2)
    (folder / "record").write_text("@ 5 1 started\n@ 6 2 ended exit=0\n")
    for name, text in {"1.0.out": "old\n", "2.0.out": "a\nb\n", "2.1.err": "c\n"}.items():
        (folder / name).write_text(text)

    def logs(**selection):
        return "".join(Gateway().logs(JOB, **selection))

    assert logs() == logs(follow=True) == "[0] a\n[0] b\n[1] c\n"
    assert logs(worker=0, tail=1) == "b\n"
    assert logs(attempt=1) == "[0] old\n"
    for name in ("worker", "attempt", "task"):
        with pytest.raises(InputError, match=f"has no {name} 3"):
            logs(**{name: 3})


@pytest.mark.parametrize("method", ["cancel", "hold", "release", "clone", "retry", "outputs", "tasks"])
def test_anothers_job_cannot_be_acted_on(publish, method):
    publish()
    with pytest.raises(InputError, match=f"{JOB} belongs to {user_name()}"):
        getattr(Gateway(), method)("aaaaaaaa")


def test_waiting_ends_when_the_rest_only_wait_for_a_blocked_job(publish, slurm):
    publish()
    publish("child-bbbbbbbb", slurm_ids=[8])
    child = {"ArrayJobID": 8, "Name": "child-bbbbbbbb", "State": "PENDING", "Reason": "Dependency"}
    slurm.lists({"State": "PENDING", "Reason": "PartitionConfig"}, child)
    with pytest.raises(GatewayError, match=f"no progress of {JOB}"):
        Gateway().wait(["child-bbbbbbbb", JOB], timeout=60)


def test_the_row_for_all_waiting_tasks_does_not_speak_for_one_that_ran(publish, slurm):
    publish(tasks={"queued": 4}, last_task=3, slurm_ids=[7, 8], first_tasks=[0, 3])
    second_part = {"JobID": "8_0", "JobName": f"{JOB}.1"} | FAILED
    slurm.accounts({"JobID": "7_[0-2]", "State": "CANCELLED"}, {"JobID": "7_0"}, second_part)
    job = Gateway().status(JOB)
    assert job.tasks == {"succeeded": 1, "failed": 1, "cancelled": 2}
    assert job.message.startswith("3 of 4 tasks did not succeed. Task 3: ")


def test_messages_speak_to_the_reader(publish, slurm):
    publish(cancel_requested=True)
    slurm.accounts({"State": "CANCELLED"})
    job = Gateway().status(JOB)
    assert [job.message, job.attempts[0].message] == ["Cancelled by its owner."] * 2


def test_the_log_tail_is_that_of_the_process_that_failed(publish):
    folder = publish(workers=2)
    (folder / "record").write_text("@ 5 1 started\n@ 6 1 failed worker=1 process=2\n@ 9 1 ended exit=3 worker=1\n")
    for name in ("1.0.out", "1.1.out", "1.1.2.out", "1.1.2.err"):
        (folder / name).write_text(f"{name}\n")
    job = Gateway().status(JOB)
    assert (job.log_tail, job.usage.elapsed_seconds) == (["1.1.2.out", "1.1.2.err"], 4)
