"""Reuse, against the Slurm in memory. Each job lists its files with the real runtime, and runs its real command."""

import hashlib
import json
import os
import subprocess
from pathlib import Path

import pytest

from gateway.store import reuse_notes
from gateway.submission import inventory, reuse
from gateway.submission.changes import PastJob
from gateway.util.files import TEMPLATES
from tests.unit.model import test_runs
from tests.unit.model.test_runs import CHAIN


class User(test_runs.User):
    def __init__(self, root):
        super().__init__(root)
        self.times, self._clock = {}, root / "clock"

    def tick(self):
        """Waits until the file system's clock has moved on, and returns its time."""
        times = set()
        while len(times) < 2:
            self._clock.touch()
            times.add(self._clock.stat().st_ctime_ns)
        return max(times)

    def finish(self, failing=(), meanwhile=":"):
        """`meanwhile` is what the user does while the last job runs."""
        before = len(self.slurm.starts)
        self.slurm.schedule()
        while running := self.slurm.running():
            job, task = running[0]
            spec = json.loads((job.folder / "job.json").read_text())["submission"]["spec"]
            is_last = sum(each.active for other in self.slurm.queue.values() for each in other.tasks) == 1
            started = self.tick()
            self._runtime(job, task, "gw_list_files_at_start")
            self.tick()
            in_place = spec["base"] != "snapshot" and spec["command"]
            command = f"{in_place or ':'} || exit; {meanwhile if is_last else ':'}"
            code = subprocess.call(["bash", "-c", command], env={**os.environ, "TASK": str(task.index)})
            self._runtime(job, task, "gw_list_files_at_end")
            self.times[job.folder.name] = self.times.get(job.folder.name, [started])[0], self.tick() - 1
            self.slurm.finish(job, task, 3 if job.name.startswith(failing) else code)
            self.slurm.schedule()
        self.slurm.advance(1)
        self.sync()
        return [start.job_id.rpartition("-")[0] for start in self.slurm.starts[before:]]

    def _runtime(self, job, task, function):
        variables = {"gw_folder": str(job.folder), "gw_task_index": str(task.index), "SLURM_JOB_ID": job.slurm_id}
        script = f"source {TEMPLATES}/runtime/data/reuse.sh; {function}"
        subprocess.run(["bash", "-c", script], env=os.environ | variables, check=True)

    def one(self, command="true", reuse=True, **fields):
        self.write([{"name": "job", "command": command, "reuse": reuse, **fields}])

    def editing(self, meanwhile):
        self.submit("nightly.yaml")
        return self.finish(meanwhile=meanwhile)


@pytest.fixture
def user(tmp_path, monkeypatch):
    user = User(tmp_path)
    # The Slurm in memory has a clock of its own.
    monkeypatch.setattr(reuse, "PastJob", lambda *job: PastJob(*job[:3], *user.times[job[0]]))
    return user


def write(name, text="first"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.fixture
def image(tmp_path):
    write(tmp_path / "image.sif", "hsqs".ljust(200))
    return str(tmp_path / "image.sif")


@pytest.fixture
def reusing(user):
    for job in CHAIN:
        Path(f"{job['name']}.py").write_text("first")
    user.write([job | {"reuse": {"watch": f"{job['name']}.py"}} for job in CHAIN], params={"DAY": "mon"})
    assert user.go() == ["fetch", "train", "report"]
    return user


def test_only_an_edited_step_and_its_descendants_run(reusing):
    source = reusing.status("report").id
    Path("fetch.py").write_text("first")
    assert reusing.go() == []
    job = reusing.status("report")
    assert (job.state, job.reason, job.reused_from, job.cost.spent) == ("succeeded", "reused", source, 0)
    Path("train.py").write_text("second")
    assert reusing.why() == [None, "train.py has changed", "a parent has run since"]
    assert (reusing.go(), reusing.go()) == (["train", "report"], [])
    assert reusing.go(force=True) == reusing.go(overrides={"reuse": False}) == ["fetch", "train", "report"]


def test_other_parameters_and_fields_and_any_doubt_make_it_run(reusing):
    assert reusing.why(overrides={"params": {"DAY": "tue"}})[0] == "the parameter DAY has changed"
    assert reusing.why(overrides={"environment": {"A": "1"}})[0] == "the variable A has changed"
    assert reusing.why(overrides={"command": "false"})[0] == "its fields have changed"
    Path(reusing.status("report").folder, "reuse/ended").write_text("cut short")
    assert "left no list" in reusing.why()[2]
    Path("train.py").unlink()
    assert "train.py does not exist" in reusing.why()[1]


def test_prune_spares_a_source_and_a_rebuild_keeps_what_was_reused(reusing, tmp_path):
    reusing.slurm.advance(1000)
    reusing.go()
    assert reusing.prune(older_than=500) == []
    (tmp_path / "state/gateway.db").unlink()
    assert (reusing.finish(), reusing.status("train").reason) == ([], "reused")
    assert len(reusing.prune(older_than=0)) == 6


def test_prune_spares_the_source_of_a_source_run(reusing):
    Path("train.py").write_text("second")
    reusing.go()
    reusing.write([CHAIN[0] | {"name": "other"}])
    reusing.slurm.advance(1000)
    reusing.clone(reusing.status("report").id)
    reusing.finish()
    assert (reusing.status("report").reason, reusing.prune(older_than=500)) == ("reused", [])


def test_a_reused_job_shows_the_logs_of_its_source(reusing):
    Path(reusing.status("fetch").folder, "1.0.out").write_text("fetched\n")
    reusing.go()
    for follow in (False, True):
        assert reusing._process.run(lambda gateway, f=follow: "".join(gateway.logs("fetch", follow=f))) == "fetched\n"


def test_a_folder_that_was_written_in_place_must_be_unchanged(user):
    user.write([{"name": "fit", "reuse": {"watch": []}, "outputs": [{"name": "model", "path": "model"}]}])
    user.go()
    for folder in (Path("model"), Path(user.status("fit").folder, "collected/model")):
        (folder / "deep").mkdir(parents=True)
        (folder / "deep/weights").write_text("1")
    assert user.why() == [None]
    Path("model/deep/weights").write_text("22")
    assert "no longer as" in user.why()[0]


def test_all_of_a_live_base_folder_counts_but_caches_and_the_gateways_own(user, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(".gitignore", "data/")
    write("data/rows")
    user.one("mkdir -p bin/__pycache__", logs={"dir": "logs"}, reuse={"ignore": "clock"})
    user.go()
    for name in ("bin/__pycache__/a.pyc", ".git/index", "logs/other-a8m2kq4w/1.0.out"):
        write(name)
    assert user.why() == [None]
    write("data/rows", "other")
    assert user.why() == ["data/rows has changed"]
    Path("data/rows").unlink()
    assert user.why() == ["data/rows is gone"]
    write("data/rows")
    write("new/a\nb")
    write("new/c")
    assert user.why() == ["'new/a\\nb' (and 1 more) is new"]


def test_watch_narrows_the_base_folder_alone(user, image, tmp_path):
    places = ("mount", "sites", "in-home", "dataset", "state/volumes/kept", "work/mounted")
    files = [*(tmp_path / place / "x" for place in places), Path("raw/a.fq"), Path("cell"), Path("code")]
    for file in (*files, "raw/other"):
        write(file)
    site = {"container": {"mounts": [f"{tmp_path}/sites:/s:ro"]}, "datasets": {"d": {"path": f"{tmp_path}/dataset"}}}
    write(tmp_path / "site.yaml", json.dumps(site))
    mounts = ["../mount:/m:ro", "../in-home:~/h", "mounted:/w"]
    matrix = {"F": {"glob": "raw/*.fq"}, "G": ["cell"]}
    user.one(reuse={"watch": "code"}, image=image, mounts=mounts, datasets=["d"], volumes={"kept": "/v"}, matrix=matrix)
    user.go()
    write("raw/other", "second")
    for file in files:
        assert user.why() == [None]
        write(file, "other")
        assert user.why() == [f"{file} has changed".removeprefix(f"{tmp_path}/work/")]
        write(file)


def test_a_cell_may_name_a_file_anywhere_and_one_that_the_job_makes(user, tmp_path):
    write(tmp_path / "far/in")
    user.one("echo $RANDOM > out.txt", {"watch": []}, matrix=[{"IN": f"{tmp_path}/far/in", "OUT": "out.txt", "S": "/"}])
    assert (user.go(), user.go()) == (["job"], [])
    write(tmp_path / "far/in", "second")
    assert user.why() == [f"{tmp_path}/far/in has changed"]
    assert (user.go(), user.go()) == (["job"], [])
    Path("out.txt").unlink()
    assert user.why() == ["out.txt is gone"]


@pytest.mark.parametrize("base", ["live", "snapshot"])
def test_what_links_lead_to_counts(user, tmp_path, base):
    for name in ("v1/x", "v2/x", "state/jobs/result"):
        write(tmp_path / name)
    links = {"../current": "v1", "lib": "../current", "../v1/back": "../current", "loop": "loop", "dangling": "../no"}
    for link, target in (links | {"result": "../state/jobs/result"}).items():
        Path(link).symlink_to(target)
    user.one(base=base)
    assert (user.go(), user.go()) == (["job"], [])
    for name in ("v1/x", "state/jobs/result"):
        write(tmp_path / name, "second")
        assert user.why() == [f"{tmp_path}/{name} has changed"]
        write(tmp_path / name)
    Path("../current").unlink()
    Path("../current").symlink_to("v2")
    assert user.why() == [f"{tmp_path}/current (and 1 more) has changed"]


def test_a_link_is_followed_whole_though_another_has_led_through_it(user, tmp_path):
    for name in ("../lib/a", "../lib/b", "../hub/notes"):
        write(name)
    for link, target in {"../hub/lib": "../lib", "part": "../hub/lib/a", "../second": "hub", "far": "../far"}.items():
        Path(link).symlink_to(target)
    Path("../far").mkdir()
    Path("../far/hub").symlink_to("../second")
    user.one()
    user.go()
    write("../lib/b", "second")
    assert user.why() == [f"{tmp_path}/lib/b has changed"]


def test_a_snapshot_counts_as_it_was_taken(user):
    write(".gitignore", "*.log")
    write("code")
    user.one(base="snapshot")
    user.go(failing="job")
    write("code", "second")
    user.retry(["nightly"])
    user.finish()
    assert user.why() == ["code has changed"]
    write("code")
    write("a.log")
    assert (user.why(), user.go()) == ([None], [])


def test_a_jobs_own_writes_count_as_it_left_them(user):
    user.one("mkdir -p out; echo $RANDOM >> out/log", {"watch": ["."]})
    assert (user.go(), user.go()) == (["job"], [])
    write("code")
    assert (user.go(), user.go()) == (["job"], [])
    write("out/log")
    assert user.why() == ["out/log has changed"]
    # Nothing yet tells the job's change to the user's version from another edit.
    assert user.go() == ["job"]
    assert user.why()[0].startswith("out/log changed while")
    assert (user.go(), user.go()) == (["job"], [])


def test_a_job_may_change_what_it_finds_in_a_writable_mount(user, image):
    write("../shared/count")
    user.one("echo >> ../shared/count", image=image, mounts=["../shared:/s"])
    assert (user.go(), user.go()) == (["job"], [])


@pytest.mark.parametrize(("name", "times"), [("in.txt", 1), ("train.py", 2), ("named", 2), ("../data/x", 2)])
def test_an_edit_while_it_runs_is_not_its_own(user, image, name, times):
    write(name)
    write("named")
    write("../data/x")
    user.one(reuse={"watch": [".", "named"]}, image=image, mounts=["../data:/d:ro"])
    for _ in range(times):
        assert user.editing(f"echo >> {name}") == ["job"]
        assert f"{name.removeprefix('..')} changed while" in user.why()[0]


def test_a_file_counts_as_it_was_when_the_job_started(user):
    write("code")
    user.one()
    user.submit("nightly.yaml")
    user.tick()
    write("code", "other")
    user.finish()
    assert user.why() == [None]
    write("code")
    assert user.why() == ["code has changed"]


def test_a_file_of_which_each_host_has_its_own_counts_as_it_is_here(user):
    write("../bin/python")
    Path("python").symlink_to("../bin/python")
    user.one()
    user.go()
    for name in ("began", "ended"):
        listing = Path(user.status("job").folder, "reuse", name)
        lines = listing.read_text().split("\0")
        listing.write_text("\0".join(f"1{line}" if line.endswith("/bin/python") else line for line in lines))
    assert user.why() == [None]
    write("../bin/python", "second")
    assert user.why()[0].endswith("/bin/python has changed")


@pytest.fixture
def steps(user):
    """A pipeline whose steps write into one folder. Each has a variable by which a test makes it run."""

    def write_steps(*commands):
        jobs = [job | {"command": command} for job, command in zip(CHAIN, commands, strict=True)]
        user.write([*jobs[:2], jobs[2] | {"secrets": {"EDIT": "edit"}}], {"reuse": True})
        user.set_secret("edit", "1")
        assert (user.go(), user.go()) == (["fetch", "train", "report"], [])
        user.set_secret("edit", "2")

    write("in.txt")
    write("data/a.fq")
    return write_steps


def test_steps_that_write_into_one_folder_are_reused(user, steps):
    steps("cp in.txt a.txt", "mkdir -p out; cp a.txt out/b.txt", "cat out/b.txt >> c.txt")
    assert (user.go(), user.go()) == (["report"], [])
    write("in.txt", "second")
    assert (user.go(), user.go()) == (["fetch", "train", "report"], [])


def test_a_step_runs_if_a_later_one_that_changed_its_file_has_to(user, steps):
    steps("echo > a", "true", "echo >> a")
    assert user.why()[0] == f"{user.status('report').reused_from} has changed a, which it wrote"
    assert (user.go(), user.go()) == (["fetch", "train", "report"], [])


@pytest.mark.parametrize(
    ("edit", "why"), [("echo >> in.txt", "in.txt has changed"), (": > data/b.fq", "data/b.fq is new")]
)
def test_an_edit_is_not_taken_for_a_later_steps(user, steps, edit, why):
    steps("true", "true", "true")
    assert user.editing(edit) == ["report"]
    assert user.why()[0] == why


def test_what_the_same_job_wrote_with_other_fields_counts(user):
    user.one()
    user.go()
    user.go(overrides={"command": "touch model"})
    assert user.why() == ["model is new"]


@pytest.mark.parametrize(("edit", "expected"), [(":", []), ("echo >> code", ["job", "job"])])
def test_a_retried_sweep_is_reused_if_all_its_tasks_saw_the_same(user, edit, expected):
    write("code")
    user.one('test "$TASK" = 0 -o -e ../mended && echo > "out.$TASK"', matrix={"N": [0, 1]})
    user.go()
    write("../mended")
    subprocess.run(["bash", "-c", edit], check=True)
    user.retry(["nightly"])
    assert (user.finish(), user.go()) == (["job"], expected)


@pytest.mark.parametrize(("edit", "expected"), [(":", []), ("echo mended > data", ["job"])])
def test_a_resumed_job_is_reused_if_its_checkpoint_came_from_the_same_files(user, edit, expected):
    write("data")
    user.one()
    user.go(failing="job")
    write(f"{user.status('job').folder}/checkpoint/step")
    subprocess.run(["bash", "-c", edit], check=True)
    user.retry(["nightly"])
    assert (user.finish(), user.go()) == (["job"], expected)


def test_a_job_whose_home_was_purged_is_not_reused(user):
    user.one()
    user.go()
    Path(user.status("job").folder, "home/1.0").mkdir(parents=True)
    assert user.why()[0].endswith("/home are gone")


def test_ignored_paths_do_not_count(user, image, tmp_path):
    ignored = ["notes [1]", "a/b/c.log", "top.log", "run7/x", "../data/tmp/x", "../data/y.lock", "../far/x"]
    counted = ["a/run7/x", "top.logs", "../data/x"]
    for name in (*ignored, *counted):
        write(name)
    Path("link").symlink_to("../far")
    Path("latest").symlink_to("top.logs")
    ignore = [
        "latest",
        "notes [1]",
        "**/*.log",
        "run[0-9]/",
        "/d/tmp",
        "../data/*.lock",
        "link",
        "[z-a]",
        str(tmp_path),
    ]
    user.one(reuse={"ignore": ignore}, image=image, mounts=["../data:/d:ro"])
    user.go()
    for name in ignored:
        write(name, "second")
    Path("top.log").unlink()
    for name in counted:
        assert user.why() == [None]
        write(name, "second")
        assert user.why()[0].endswith(f"{name.removeprefix('..')} has changed")
        write(name)


def test_a_scripts_variables_count_unless_they_are_the_shells_or_ignored(user, monkeypatch):
    write("s.sbatch", "#!/bin/bash\ntrue\n")
    job = {"name": "job", "script": "s.sbatch", "reuse": {"ignore": ["$STAMP", "${RUN_*}", "$PYTEST_CURRENT_TEST"]}}
    write("nightly.yaml", json.dumps(job))
    user.go()
    for name in ("STAMP", "RUN_ID", "SSH_TTY", "TERM"):
        monkeypatch.setenv(name, "other")
    assert user.why(overrides={"environment": {"STAMP": "1"}}) == [None]
    monkeypatch.setenv("WINDOW_SIZE", "50")
    assert user.why() == ["the variable WINDOW_SIZE has changed"]


def test_a_secrets_value_counts_and_leaves_nothing_to_guess_from(user, tmp_path):
    user.set_secret("pin", "1234")
    user.one(secrets={"PIN": "pin"})
    user.go()
    user.set_secret("pin", "1235")
    assert user.why() == ['the secret "pin" has changed']
    assert user.why(overrides={"reuse": {"ignore": "$PIN"}}) == [None]
    user.set_secret("pin", "1234")
    assert (user.why(), user.list_secrets()) == ([None], ["pin"])
    stored = b"".join(file.read_bytes() for file in (tmp_path / "state").rglob("*") if file.is_file())
    assert hashlib.sha256(b"1234").hexdigest()[:32].encode() not in stored


def test_an_unchanged_file_is_read_once_and_a_large_one_never(user, monkeypatch):
    read, real = [], reuse_notes.sha256_of
    monkeypatch.setattr(reuse_notes, "sha256_of", lambda path: read.append(Path(path).name) or real(path))
    write("small")
    write("large")
    os.truncate("large", reuse_notes.LARGEST_READ + 1)
    user.one(reuse={"watch": ["small", "large"]})
    monkeypatch.setattr("time.time_ns", lambda: os.stat("small").st_ctime_ns)
    user.go()
    assert read == ["small"]
    monkeypatch.setattr("time.time_ns", lambda: os.stat("small").st_ctime_ns + 10**10)
    assert (user.go(), user.go(), read) == ([], [], ["small", "small"])
    Path("large").touch()
    assert user.why() == ["large has changed"]


def test_past_the_limit_it_runs_and_says_why(user, monkeypatch, caplog):
    monkeypatch.setattr(inventory, "MOST_FILES", 3)
    for name in "abc":
        write(f"many/{name}")
    user.one()
    caplog.set_level("INFO")
    assert (user.go(), user.go()) == (["job"], ["job"])
    assert "runs, because it can read more than the 3 files that reuse compares" in caplog.text


def test_a_job_of_an_earlier_release_runs_once_more(user, monkeypatch):
    user.one()
    with monkeypatch.context() as earlier:
        earlier.setattr(reuse, "fingerprint_of", lambda *_: dict.fromkeys(("files", "fields", "tasks"), "0"))
        user.go()
    assert "dates from a release" in user.why()[0]
    assert (user.go(), user.go()) == (["job"], [])
