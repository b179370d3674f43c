"""Retries by hand and sweeps that have given up, against the Slurm in memory."""

from pathlib import Path

import pytest

from gateway.slurm.sbatch import Rejected
from tests.unit.model.test_runs import User


@pytest.fixture
def user(tmp_path):
    return User(tmp_path)


def exclusions(user, job):
    options = next(each.options for each in user.slurm.queue.values() if each.name == job.id)
    return [option for option in options.split() if option.startswith("--exclude")]


@pytest.mark.parametrize(("others_fit", "expected"), [(True, ["--exclude=n[7-8],n1"]), (False, [])])
def test_a_retry_keeps_off_the_failed_node_if_others_fit_and_a_clone_does_not(user, monkeypatch, others_fit, expected):
    user.write([{"name": "train", "slurm": {"exclude": "n[7-8]"}}])
    user.go(failing="train")
    if not others_fit:
        monkeypatch.setattr(user.slurm, "test_only", lambda request: Rejected("No node is that large."))
    (retried,) = user.retry("train")
    assert exclusions(user, retried) == expected
    monkeypatch.undo()
    assert exclusions(user, user.clone(retried.id)) == []


@pytest.mark.parametrize("pack", [False, True])
def test_a_sweep_that_has_given_up_is_submitted_no_further_and_can_be_retried(user, pack):
    user.slurm.submit_limit = 2
    user.write([{"name": "sweep", "matrix": {"N": list(range(6))}, "pack": pack, "max_failures": 1}])
    (sweep,) = user.submit("nightly.yaml")
    user.slurm.schedule()
    user.slurm.finish(*user.slurm.running()[0], 3)
    Path(user.status(sweep.id).folder, "given-up").touch()  # The node's own cancel has not reached Slurm.
    for _ in range(3):
        user.slurm.advance(20)
        ended = user.status(sweep.id)
    assert (ended.state, ended.tasks) == ("failed", {"failed": 1, "cancelled": 5})
    assert {task.reason for task in user.tasks(sweep.id)} == {"exit_code", "max_failures"}
    user.slurm.submit_limit = None
    user.retry(sweep.id)
    user.finish()
    assert user.status("sweep").tasks == {"succeeded": 6}
