"""Runs and their parts, against the Slurm in memory."""

from pathlib import Path

import pytest
import yaml

from gateway import InputError
from tests.unit.model.process import Process
from tests.unit.model.slurm import MemorySlurm

CHAIN = [{"name": "fetch"}, {"name": "train", "depends_on": ["fetch"]}, {"name": "report", "depends_on": ["train"]}]
ALARM = [
    {"name": "alarm", "depends_on": [{"job": "fetch", "when": "unsuccessful"}]},
    {"name": "page", "depends_on": ["alarm"]},
]


class User:
    def __init__(self, root):
        (root / "site.yaml").touch()
        self.slurm = MemorySlurm()
        self._process = Process(root, self.slurm)

    def __getattr__(self, method):
        return lambda *args, **options: self._process.run(lambda gateway: getattr(gateway, method)(*args, **options))

    def write(self, jobs, defaults=(), **top):
        defaults = {"image": "none", "command": "true", **dict(defaults)}
        Path("nightly.yaml").write_text(yaml.safe_dump({**top, "defaults": defaults, "jobs": jobs}))

    def finish(self, failing=()):
        """Returns the names of the jobs that ran."""
        before = len(self.slurm.starts)
        self.slurm.schedule()
        while running := self.slurm.running():
            self.slurm.finish(*running[0], 3 if running[0][0].name.startswith(failing) else 0)
            self.slurm.schedule()
        self.slurm.advance(1)
        self.sync()
        return [start.job_id.rpartition("-")[0] for start in self.slurm.starts[before:]]

    def go(self, failing=(), **options):
        self.submit("nightly.yaml", **options)
        return self.finish(failing)

    def why(self, **options):
        return [each.why_it_runs for each in self.dry_run("nightly.yaml", **options)]


@pytest.fixture
def user(tmp_path):
    return User(tmp_path)


def test_a_branch_is_skipped_only_if_all_went_well(user):
    user.write(CHAIN + ALARM)
    user.go()
    assert [job.name for job in user.status(["nightly"]) if job.skipped] == ["alarm", "page"]
    user.go(failing="fetch")
    assert not any(job.skipped for job in user.status(["nightly"]))
    assert [(run.state, run.counts) for run in user.runs()] == [
        ("failed", {"succeeded": 2, "failed": 1, "cancelled": 2}),
        ("succeeded", {"succeeded": 3, "skipped": 2}),
    ]


def test_a_run_goes_by_its_name_unless_a_job_has_it(user):
    user.write(CHAIN)
    first, second = user.submit("nightly.yaml"), user.submit("nightly.yaml")
    assert [job.id for job in user.status(["nightly"])] == [job.id for job in second]
    assert {job.run_name for job in user.list(search="night")} == {"nightly"}
    with pytest.raises(InputError, match="2 active runs"):
        user.cancel(["nightly"])
    (job,) = user.submit({"name": "nightly", "image": "none", "command": "true"})
    assert user.status("nightly").id == job.id
    assert [run.id for run in user.runs(until=first[0].created_at)] == [first[0].run_id]


def test_a_clone_of_a_run_has_its_own_graph(user):
    user.write(CHAIN, {"environment": {"OUT": "${{ DAY }}.csv"}}, params={"DAY": "mon"})
    user.go(failing="train", overrides={"params": {"DAY": "${{ tue }}"}})
    user.retry(["nightly"])
    user.finish()
    fetch, train, _ = user.status(user.clone_run("nightly"))
    assert (train.parents, train.spec["environment"]) == ([fetch.id], {"OUT": "${{ tue }}.csv"})
    assert user.finish() == ["fetch", "train", "report"]
    with pytest.raises(InputError, match="Submit it again, with --param"):
        user.clone_run("nightly", overrides={"params": {"DAY": "wed"}})


def test_a_part_runs_on_the_latest_of_the_rest(user):
    user.write(CHAIN)
    with pytest.raises(InputError, match='train needs "fetch", which has not run yet'):
        user.go(only="train")
    user.go(failing="train")
    with pytest.raises(InputError, match=r"is failed\. Add --from train"):
        user.go(only="report")
    assert (user.go(only="train"), user.go(only="report")) == (["train"], ["report"])
    assert user.go(start_from="train") == ["train", "report"]
    assert user.status("train").parents == [user.status("fetch").id]


def test_a_run_alerts_once_for_each_end(user, monkeypatch):
    bodies = []
    monkeypatch.setattr("gateway.alerts.webhook.post", lambda url, body: bodies.append(body))
    user.set_secret("hook", "https://example.org/hook")
    user.write(CHAIN + ALARM[:1], notify={"webhook_secret": "hook"})
    user.go(failing="train")
    user.sync()
    user.retry(["nightly"])
    user.finish()
    assert [(body["event"], body["run"]["name"]) for body in bodies] == [
        ("failed", "nightly"),
        ("succeeded", "nightly"),
    ]


def test_a_part_needs_a_parent_with_its_parameters(user):
    user.write(CHAIN, params={"DAY": "mon"})
    monday = user.submit("nightly.yaml")[0]
    user.finish()
    user.go(overrides={"params": {"DAY": "tue"}})
    user.go(only="train")
    assert user.status("train").parents == [monday.id]
    with pytest.raises(InputError, match=r"ran with DAY=tue\. Add --from fetch"):
        user.go(only="train", overrides={"params": {"DAY": "wed"}})
    assert user.go(only="train", overrides={"environment": {"DAY": "wed"}}) == ["train"]


def test_a_retry_that_is_sent_again_finds_its_own_jobs_and_no_others(tmp_path):
    user = User(tmp_path)
    user.write([{"name": "a"}, {"name": "b"}])
    known = [job.id for job in user.submit("nightly.yaml")]
    user.finish(failing=("a", "b"))
    (first,) = user._retry("a", known=known)
    user.finish(failing=("a",))
    assert [job.id for job in user._retry("a", known=known)] == [first.id]
    assert [job.name for job in user._retry("b", known=known)] == ["b"]
