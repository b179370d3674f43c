"""Sweeps and their children, against the Slurm in memory."""

from pathlib import Path

import pytest

from gateway.slurm.sbatch import Rejected
from tests.unit.model.test_runs import User

SWEEP = {"name": "sweep", "matrix": {"S": ["a", "b", "c"]}}
CHILDREN = [
    {"name": name, "depends_on": [{"job": "sweep", "when": when}]}
    for name, when in {"next": "succeeded", "alarm": "unsuccessful", "always": "ended"}.items()
]


@pytest.fixture
def user(tmp_path):
    return User(tmp_path)


@pytest.mark.parametrize(("failing", "ran", "ruled_out"), [((), "next", "alarm"), ("sweep", "alarm", "next")])
def test_the_children_of_several_arrays_need_no_further_command(user, failing, ran, ruled_out):
    user.write([SWEEP, *CHILDREN])
    assert sorted(user.go(failing)) == sorted(["sweep"] * 3 + ["always", ran])
    job = user.status(ruled_out)
    assert (job.state, job.reason, job.started_at, job.skipped) == ("cancelled", "dependency_failed", None, not failing)


def test_a_job_whose_runtime_cannot_check_a_verdict_is_submitted_once_the_sweep_has_ended(user, monkeypatch):
    monkeypatch.setattr("gateway.store.folders.FORMAT_VERSION", 2)
    user.write([SWEEP, *CHILDREN[:2]])
    assert (user.go(), user.finish()) == (["sweep"] * 3, ["next"])
    assert user.status("alarm").skipped


def test_what_was_paired_by_position_and_matched_at_submission_is_retried_and_cloned_so(user, monkeypatch):
    Path("x.fq").touch()
    each = {"name": "each", "matrix": {"N": [1, 2, 3]}, "depends_on": [{"job": "sweep", "each": True}]}
    glob = {"name": "glob", "matrix": {"F": {"glob": "*.fq"}}, "depends_on": ["sweep"]}
    user.write([SWEEP, each, glob])
    with monkeypatch.context() as format_2:
        format_2.setattr(
            "gateway.plan.dependencies.followed_tasks", lambda child, *_: [[each] for each in child.indexes]
        )
        for module in ("sweep", "script"):
            format_2.setattr(f"gateway.plan.{module}.late_axes", lambda spec: [])
        run = user.submit("nightly.yaml")[0].run_id
    user.cancel([run])
    for _, each, glob in (user.retry([run]), user.clone_run(run)):
        assert [task.values for task in user.tasks(each.id)] == [{"S": s, "N": n} for s, n in ("a1", "b2", "c3")]
        assert [task.values for task in user.tasks(glob.id)] == [{"F": "x.fq"}]


@pytest.mark.parametrize(("refuses_large", "cpus", "tokens"), [(False, 6, 12), (True, 0, 9)])
def test_under_a_submit_limit_packers_are_larger_if_slurm_takes_that(user, monkeypatch, refuses_large, cpus, tokens):
    def test_only(request, real=user.slurm.test_only):
        is_large = "--cpus-per-task=6" in request.options or "--cpus-per-task=3" in request.script.read_text()
        return Rejected("Too large.") if refuses_large and is_large else real(request)

    monkeypatch.setattr(user.slurm, "test_only", test_only)
    user.slurm.submit_limit = 1
    user.write([SWEEP | {"matrix": {"N": {"range": [0, 9]}}, "pack": True, "max_parallel": 6, "timeout": "1h"}])
    user.submit("nightly.yaml")
    (job,) = user.slurm.queue.values()
    assert (len(job.tasks), job.option("--cpus-per-task=")) == (1, cpus)
    assert user.status("sweep").cost.estimated_total == tokens
