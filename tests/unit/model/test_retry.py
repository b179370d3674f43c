"""What a retry runs again and takes over, and what a clone starts from, against the Slurm in memory."""

import os
import time
from pathlib import Path

import pytest

from gateway import InputError
from tests.unit.model.test_runs import User


@pytest.fixture
def user(tmp_path):
    return User(tmp_path)


def after(parent, when):
    return [{"job": parent, "when": when}]


REPORTING = [
    {"name": "call"},
    {"name": "other"},
    {"name": "report", "depends_on": [*after("call", "ended"), "other"], "matrix": {"N": [1, 2]}},
    {"name": "mail", "depends_on": ["report"]},
    {"name": "alarm", "depends_on": after("call", "unsuccessful")},
    {"name": "aside", "depends_on": after("other", "ended")},
]


def test_the_jobs_that_ran_without_a_mended_result_run_again(user):
    user.write(REPORTING)
    assert sorted(user.go(failing="call")) == ["alarm", "aside", "call", "mail", "other", "report", "report"]
    assert [job.name for job in user.retry("call")] == ["call", "report", "mail"]
    assert user.finish() == ["call", "report", "report", "mail"]
    assert user.retry(["nightly"]) == []


def test_a_job_that_waits_for_the_failed_try_is_replaced(user):
    user.write(REPORTING[:4])
    call, _, report, mail = user.submit("nightly.yaml")
    user.slurm.schedule()
    user.slurm.finish(*next(each for each in user.slurm.running() if each[0].name == call.id), 3)
    assert [job.name for job in user.retry("call")] == ["call", "report", "mail"]
    assert user.finish() == ["call", "report", "report", "mail"]
    assert [job.state for job in user.status([report, mail])] == ["cancelled"] * 2
    assert user.runs()[0].state == "succeeded"


def test_a_job_that_the_user_cancelled_stays_so_unless_it_is_named(user):
    user.write([{"name": "call"}, {"name": "deploy", "depends_on": after("call", "ended")}])
    user.cancel(user.submit("nightly.yaml")[1])
    user.finish(failing="call")
    user.retry("call")
    assert user.finish(failing="call") == ["call"]
    user.retry(["nightly"])
    assert user.finish() == ["call", "deploy"]


def write(folder, files):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)


def content(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("task", [None, 1])
def test_a_retry_resumes_with_the_outputs_of_its_checkpoint(user, task):
    def folder(job):
        return Path(user.status(job).folder, "" if task is None else f"tasks/{task}")

    user.write([{"name": "train", **({} if task is None else {"matrix": {"N": [0, 1]}})}])
    user.go(failing="train")
    saved = {"checkpoint/step": "5", "outputs/log.csv": "1-5", "metrics.0": "{}"}
    write(first := folder("train"), saved)
    write(first, {"home/1.0/part": ""})
    user.retry("train")
    assert saved.items() <= content(folder("train")).items()
    write(folder("train"), {"checkpoint/step": "7"})
    user.finish(failing="train")
    assert (first / "checkpoint/step").read_text() == "5"
    assert [(each.name, each.task, each.state) for each in user.outputs("train")] == [
        ("log.csv", task, "failed"),
        ("checkpoint", task, "failed"),
        ("home.try-1", task, "failed"),
    ]
    user.retry("train", fresh=True)
    assert content(folder("train")).keys().isdisjoint(saved)


def test_two_tries_share_only_the_old_files_of_a_large_checkpoint(user, monkeypatch):
    monkeypatch.setattr("gateway.store.takeover._MOST_COPIED", 3)
    user.write([{"name": "train"}])
    user.go(failing="train")
    write(saved := Path(user.status("train").folder, "checkpoint"), {"early": "1", "last": "large"})
    os.utime(saved / "early", (1, 1))
    user.retry("train")
    assert {file.name: file.stat().st_nlink for file in saved.iterdir()} == {"early": 2, "last": 1}


def test_a_job_that_ran_on_a_replaced_result_does_not_resume(user):
    user.write([{"name": "call"}, {"name": "fit", "depends_on": after("call", "ended")}])
    user.go(failing=("call", "fit"))
    write(user.status("fit").folder, {"checkpoint/step": "5"})
    user.retry(["nightly"])
    assert not Path(user.status("fit").folder, "checkpoint").exists()


def working_copy(user, job):
    script = Path(user.status(job).folder, "job.sbatch").read_text()
    return Path(next(line for line in script.splitlines() if line.startswith("workdir=")).removeprefix("workdir="))


def test_each_run_has_its_own_writes_and_fetches_just_those(user, tmp_path):
    write(".", {"code.py": "old", "edited": "1"})
    user.write([{"name": "train", "base": "snapshot"}])
    user.go(failing="train")
    first = user.status("train")
    assert user.outputs(first) == first.outputs == []
    writes = {"runs/last.ckpt": "10", "edited": "2"}
    write(working_copy(user, first), writes | {"__pycache__/code.pyc": "x"})
    write(".", {"code.py": "new"})
    clone = user.clone(first)
    assert content(working_copy(user, clone)).keys() == {"code.py", "edited", "nightly.yaml"}
    assert [content(working_copy(user, clone))[name] for name in ("code.py", "edited")] == ["old", "1"]
    assert [(each.name, each.size_bytes) for each in user.outputs(first, to=tmp_path / "got")] == [("base", 3)]
    assert content(tmp_path / "got/base") == writes
    (again,) = user.retry(first)
    assert working_copy(user, again) == working_copy(user, first)
    assert [each.size_bytes for each in user.outputs(again)] == [3]
    user.finish(failing="train")
    (fresh,) = user.retry(again, fresh=True)
    assert content(working_copy(user, fresh)) == content(working_copy(user, clone))


def test_a_clone_gets_what_its_parent_wrote_and_not_what_it_wrote_itself(user):
    user.write([{"name": "make"}, {"name": "train", "depends_on": ["make"]}], {"base": "snapshot"})
    user.go()
    write(copy := working_copy(user, "train"), {"data": "made", "last.ckpt": "10"})
    parents_end = Path(user.status("make").folder, "record").stat().st_mtime_ns
    os.utime(copy / "data", ns=(parents_end - 1,) * 2)
    os.utime(copy / "last.ckpt", ns=(parents_end + 1,) * 2)
    assert content(working_copy(user, user.clone("train"))).keys() == {"data", "nightly.yaml"}
    assert content(working_copy(user, user.submit("nightly.yaml", only="train")[0]))["data"] == "made"
    write(".", {"data": "edited"})
    assert content(working_copy(user, user.submit("nightly.yaml", only="train")[0]))["data"] == "edited"


def test_a_queued_jobs_files_are_fresh_and_keep_their_order(user):
    def times(job):
        folder = Path(user.status(job).folder)
        return [path.stat().st_mtime for path in (*sorted(working_copy(user, job).glob("*.c")), folder / "runtime.sh")]

    def age(*paths):
        for days, path in enumerate(paths, 90):
            os.utime(path, (time.time() - days * 86400,) * 2)

    write(".", {"a.c": "", "b.c": ""})
    age("a.c", "b.c")
    user.write([{"name": "job", "base": "snapshot"}])
    user.go(failing="job")
    age(Path(user.status("job").folder, "runtime.sh"))
    for job in (user.clone("job"), *user.retry(["nightly"])):
        newer, older, runtime = times(job)
        assert time.time() - 3600 < older < newer
        assert time.time() - 3600 < runtime


def test_a_snapshot_that_was_purged_in_part_is_refused(user):
    write(".", {"lib/code.py": ""})
    user.write([{"name": "job", "base": "snapshot"}])
    user.go(failing="job")
    (working_copy(user, "job").parent / "original/lib/code.py").unlink()
    for again in (user.clone, user.retry):
        with pytest.raises(InputError, match="is gone, or part of it"):
            again("job")
    assert len(list(working_copy(user, "job").parents[1].iterdir())) == 1


@pytest.mark.parametrize(
    ("beside", "runs"), [([], ["fit"]), ([{"name": "log", "reuse": False}], ["clean", "fit", "log"])]
)
def test_a_step_gets_what_a_reused_one_wrote_if_no_other_job_can_have(user, beside, runs):
    jobs = [{"name": "clean", "reuse": {"watch": []}}, {"name": "fit", "depends_on": ["clean"]}, *beside]
    user.write(jobs, {"base": "snapshot"})
    user.submit("nightly.yaml")
    user.slurm.schedule()
    write(working_copy(user, "clean"), {"clean.csv": "made"})
    user.slurm.advance(5)
    user.finish()
    assert sorted(user.go()) == runs
    assert ("clean.csv" in content(working_copy(user, "fit"))) == ("clean" not in runs)
