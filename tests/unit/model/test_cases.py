"""Single faults that the machine does not draw, against the Slurm in memory."""

import itertools
import shutil
import time

import pytest

from gateway import GatewayError, InputError, JobSpec
from gateway.errors import StorageError
from gateway.maintenance import prune
from gateway.reconcile import driver, resume
from gateway.submission import record, retry, submit
from tests.unit.model.machine import GOOD_LUCK, Luck
from tests.unit.model.process import Killed
from tests.unit.model.slurm import Fault
from tests.unit.model.test_machine import schedule


def end_all(machine, *exit_codes):
    for exit_code in exit_codes:
        machine.time_passes([exit_code], 1)


def test_a_retry_from_a_host_whose_clock_is_behind_follows_its_job():
    def retry_behind(gateway):
        now = time.time
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(time, "time", lambda: now() - 120)
            return gateway.retry("r0a")

    with schedule() as machine:
        machine.submit("job", False, GOOD_LUCK)
        machine.submissions["r0a"].retries += 1
        end_all(machine, 3)
        (retried,) = machine.process.run(retry_behind)
        end_all(machine, 0)
        assert machine.process.run(lambda gateway: (gateway.status("r0a").id, gateway.retry("r0a"))) == (retried.id, [])


def test_a_sweep_at_a_limit_lets_a_later_job_by():
    with schedule() as machine:
        machine.slurm.submit_limit = 1
        machine.submit("sweep", False, GOOD_LUCK)
        machine.submit("job", False, GOOD_LUCK)
    assert [start.job_id[:3] for start in machine.slurm.starts] == ["r0a", "r1a", "r0a", "r0a"]


def test_a_spare_copy_is_watched_until_its_cancel_is_answered():
    with schedule() as machine:
        machine.submit("job", False, Luck(faults=(Fault.LATE,)))
        machine.cancel(0, GOOD_LUCK)
        machine.time_passes([], 1000)
        machine.sync(Luck(faults=(Fault.TIMEOUT_BEFORE,)))
    assert not any(job.active for job in machine.slurm.queue.values())


def test_a_sweep_whose_folder_is_deleted_repeats_no_task():
    with schedule() as machine:
        machine.slurm.submit_limit = 1
        machine.submit("sweep", False, GOOD_LUCK)
        end_all(machine, 0)
        shutil.rmtree(next((machine.root / "state/jobs").glob("r0a-*")))
    assert [start.task for start in machine.slurm.starts] == [0, 1, 2]


@pytest.mark.parametrize("shape", ["job", "sweep"])
def test_a_job_that_slurm_requeued_after_its_end_stays_done_without_its_folder(shape):
    with schedule() as machine:
        machine.slurm.keeps_accounts = False
        machine.submit(shape, False, GOOD_LUCK)
        machine.preempt([True] * 3)
        machine.sync(GOOD_LUCK)
        shutil.rmtree(next((machine.root / "state/jobs").glob("r0a-*")))
        machine.drain()
        assert [job.state for job, _ in machine.report().values()] == ["succeeded"]


@pytest.mark.parametrize("faults", [(), (Fault.TIMEOUT_BEFORE,)])
def test_a_database_from_before_a_prune_repeats_no_task(machine, faults):
    machine.slurm.submit_limit, database = 1, machine.root / "state/gateway.db"
    machine.submit("sweep", False, Luck(faults=faults))
    older = database.read_bytes()
    machine.drain()
    machine.time_passes([], 1000)
    machine.prune(GOOD_LUCK)
    database.write_bytes(older)
    machine.drain()
    assert [start.task for start in machine.slurm.starts] == [0, 1, 2]


def test_a_prune_of_older_jobs_spares_a_submit_that_was_killed_before_it_made_its_folders(machine, monkeypatch):
    def die(*_):
        raise Killed

    machine.submit("job", False, GOOD_LUCK)
    machine.drain()
    machine.time_passes([], 1000)
    with monkeypatch.context() as patch:
        patch.setattr(record, "write_folders", die)
        machine.submit("chain", True, GOOD_LUCK)
        patch.setattr(resume, "resume", lambda *_: None)  # As while the dead command's lock still counts.
        machine.prune(GOOD_LUCK)
    machine.repeat(0, GOOD_LUCK)
    machine.drain()
    assert (len(machine.pruned), len(machine.slurm.starts)) == (1, 4)


def test_prune_spares_the_run_of_a_retry_that_an_older_database_lacks(machine):
    machine.submit("job", False, GOOD_LUCK)
    end_all(machine, 3)
    machine.sync(GOOD_LUCK)
    older = (database := machine.root / "state/gateway.db").read_bytes()
    machine.retry(0, GOOD_LUCK)
    database.write_bytes(older)
    assert machine.process.run(lambda gateway: gateway.prune(older_than=0)) == []


def test_with_no_inode_left_tasks_are_as_status_found_them(machine):
    machine.submit("sweep", False, GOOD_LUCK)
    end_all(machine, 0)
    _, tasks = machine.process.run(lambda gateway: (gateway.status("r0a"), gateway.tasks("r0a")), full=True)
    assert [task.state for task in tasks] == ["succeeded", "running", "running"]


def run_spec(machine, luck=GOOD_LUCK, **options):
    spec = JobSpec(name="job", image="none", command="true", base=options.pop("kind", "none"))
    return machine.command(lambda gateway: gateway.submit(spec, **options), luck)


@pytest.fixture
def machine():
    """Without the machine's own checks, which know only the jobs of its rules."""
    with schedule() as machine:
        machine.check_the_end = lambda: None
        yield machine


def test_no_overlap_returns_the_active_job_and_not_the_latest(machine):
    active, latest = run_spec(machine), run_spec(machine)
    machine.command(lambda gateway: gateway.cancel(latest))
    assert run_spec(machine, no_overlap=True).id == active.id


def test_a_repeat_whose_snapshot_would_differ_is_a_new_request(machine, tmp_path):
    options = {"kind": "snapshot", "base": tmp_path / "work", "luck": Luck(faults=(Fault.TIMEOUT_BEFORE,))}
    (file := tmp_path / "work/program").write_text("one")
    first = run_spec(machine, **options)
    file.write_text("one")
    assert run_spec(machine, **options).id == first.id
    file.write_text("two")
    assert run_spec(machine, **options).id != first.id


def failed_child_of_a_parent_with_an_output(machine):
    parent = {"name": "make", "image": "none", "command": "true", "outputs": [{"name": "data", "path": "data"}]}
    inputs = [{"job": "make", "output": "data", "mount": "/in"}]
    (image := machine.root / "image.sif").write_bytes(b"hsqs")
    jobs = [parent, {"name": "use", "image": str(image), "inputs": inputs}]
    made, _ = machine.process.run(lambda gateway: gateway.submit({"jobs": jobs}, base=machine.root))
    (data := machine.root / "state/jobs" / made.id / "collected/data").mkdir(parents=True)
    for name in "abc":
        (data / name).touch()
    end_all(machine, 0, 3)
    machine.process.run(lambda gateway: gateway.sync())
    return data


def test_after_a_killed_prune_a_retry_gets_its_whole_input_or_is_refused():
    answers = set()
    for kill_at in itertools.count(0, 2):
        with schedule() as machine:
            machine.check_the_end = lambda: None
            data = failed_child_of_a_parent_with_an_output(machine)
            try:
                machine.process.run(lambda gateway: gateway.prune(older_than=0), kill_at=kill_at)
                break
            except Killed:
                retried = machine.command(lambda gateway: gateway.retry("use"))
            assert not retried or len(list(data.iterdir())) == 3
            answers.add(bool(retried))
            machine.process.run(lambda gateway: gateway.prune(older_than=0))
            assert retried or not list((machine.root / "state/jobs").glob("*/"))
    assert answers == {True, False}


def test_a_retry_that_comes_after_prune_has_chosen_keeps_its_run(machine, monkeypatch):
    def choose_and_retry(context, cutoff, choose=prune._prunable):
        chosen = choose(context, cutoff)
        machine.process._gateway.retry("use")
        return chosen

    data = failed_child_of_a_parent_with_an_output(machine)
    monkeypatch.setattr(prune, "_prunable", choose_and_retry)
    assert (machine.process.run(lambda gateway: gateway.prune(older_than=0)), data.exists()) == ([], True)


def prune_before(machine, monkeypatch, module, name):
    step, pruned = getattr(module, name), []

    def prune_first(*arguments, **options):
        pruned.extend(machine.process._gateway.prune(older_than=0))
        return step(*arguments, **options)

    monkeypatch.setattr(module, name, prune_first)
    return pruned


def test_a_prune_that_comes_after_clone_has_prepared_stops_it(machine, monkeypatch):
    failed_child_of_a_parent_with_an_output(machine)
    prune_before(machine, monkeypatch, submit, "record_and_drive")
    with pytest.raises(InputError, match="which is gone"):
        machine.process.run(lambda gateway: gateway.clone("use"))
    assert len(machine.slurm.queue) == 2


@pytest.mark.parametrize("step", ["refresh", "keeping_run"])
def test_a_prune_that_comes_before_retry_has_its_run_stops_it(machine, monkeypatch, step):
    failed_child_of_a_parent_with_an_output(machine)
    prune_before(machine, monkeypatch, retry, step)
    with pytest.raises(InputError, match="has just been pruned"):
        machine.process.run(lambda gateway: gateway.retry("use"))
    assert len(machine.slurm.queue) == 2


@pytest.mark.parametrize("step", ["_settle_held_back", "plan_on_cluster", "add_to_run"])
def test_a_prune_spares_a_run_that_is_being_retried(machine, monkeypatch, step):
    data = failed_child_of_a_parent_with_an_output(machine)
    pruned = prune_before(machine, monkeypatch, retry, step)
    (job,) = machine.process.run(lambda gateway: gateway.retry("use"))
    assert (job.state, pruned, data.exists()) == ("queued", [], True)


def test_a_child_that_slurm_cancels_while_its_sweep_still_runs_reads_as_ruled_out():
    with schedule() as machine:
        machine.submit("sweep in a chain", False, GOOD_LUCK)
        end_all(machine, 0)
        machine.time_passes([3, 0], 1)
        sweep, child = machine.process.run(lambda gateway: gateway.status(["r0b", "r0c"]))
        assert (sweep.state, child.state, child.reason) == ("running", "cancelled", "dependency_failed")


def test_a_clear_answer_between_timeouts_shows_that_sbatch_does_not_keep_failing():
    with schedule() as machine:
        machine.slurm.submit_limit = 1
        machine.sbatch_with_a_reused_id(held=True)
        machine.submit("job", False, Luck(faults=(Fault.TIMEOUT_BEFORE,)))
        for _ in range(3):
            machine.sync(GOOD_LUCK)
            machine.time_passes([], 1000)
            machine.sync(Luck(faults=(Fault.TIMEOUT_BEFORE,)))
    assert [start.state for start in machine.slurm.starts] == ["succeeded"]


def killed_after_the_release(machine, shape):
    def die(*_):
        raise Killed

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver.Driver, "record", die)
        machine.submit(shape, False, GOOD_LUCK)


def test_the_first_look_after_a_killed_submit_shows_how_its_job_ended():
    with schedule() as machine:
        killed_after_the_release(machine, "job")
        end_all(machine, 3)
        assert machine.process.run(lambda gateway: gateway.status("r0a")).exit_code == 3


def test_a_run_of_which_a_job_was_released_is_not_rejected_whole():
    with schedule() as machine:
        machine.slurm.submit_limit = 1
        killed_after_the_release(machine, "fallback")
        machine.sync(Luck(faults=(Fault.REJECTED,) * 2))
        jobs = machine.process.run(lambda gateway: gateway.status(["r0a", "r0b"]))
        assert [job.state for job in jobs] == ["queued", "failed"]


def test_the_first_look_after_a_killed_submit_shows_an_end_that_only_slurm_knows(machine):
    killed_after_the_release(machine, "job")
    machine.slurm.cancel(["1"])
    assert machine.process.run(lambda gateway: gateway.status("r0a")).state == "cancelled"


@pytest.mark.parametrize("trouble", ["no inode", "no controller"])
def test_a_job_of_a_killed_submit_shows_its_end_although_its_run_cannot_be_resumed(machine, trouble):
    killed_after_the_release(machine, "job")
    end_all(machine, 3)
    machine.slurm.answers_left = 0 if trouble == "no controller" else None
    job = machine.process.run(lambda gateway: gateway.status("r0a"), full=trouble == "no inode")
    assert (job.state, job.exit_code, job.slurm_job_id) == ("failed", 3, "1")


@pytest.mark.parametrize("shape", ["job", "sweep", "packed sweep"])
def test_a_cancel_after_a_killed_submit_leaves_a_success_as_it_is(machine, shape):
    killed_after_the_release(machine, shape)
    for _ in range(3):
        machine.time_passes([0, 0, 0], 1)
    assert machine.process.run(lambda gateway: gateway.cancel("r0a")).state == "succeeded"


@pytest.mark.parametrize("command", ["hold", "release"])
def test_a_hold_or_a_release_waits_for_the_submit_that_would_undo_it(machine, monkeypatch, command):
    def interrupted(*arguments, release=driver.release):
        with pytest.raises(StorageError, match="is still held"):
            getattr(machine.process._gateway, command)("r0a")
        return release(*arguments)

    monkeypatch.setattr(driver, "release", interrupted)
    machine.submit("job", False, GOOD_LUCK)
    job = machine.process.run(lambda gateway: gateway.status("r0a"))
    assert (job.state, job.reason == "held") == ("queued", False)


def test_a_hold_does_not_start_the_job_whose_killed_submit_it_completes():
    for kill_at in itertools.count():
        with schedule() as machine:
            machine.submit("job", False, Luck(kill_at))
            is_released = any(not job.tasks[0].held for job in machine.slurm.queue.values())
            machine.hold(0, Luck(eager=True))
            assert is_released or not machine.slurm.starts, kill_at
        if not machine.process.killed_at.total():
            break
    assert kill_at > 10


@pytest.mark.parametrize("shape", ["job", "packed sweep"])
def test_a_hold_that_is_refused_after_a_killed_submit_leaves_no_trace(machine, shape):
    killed_after_the_release(machine, shape)
    machine.slurm.schedule()
    with pytest.raises(GatewayError, match="Only a waiting job can be held"):
        machine.process.run(lambda gateway: gateway.hold("r0a"))
    (job,) = machine.process.run(lambda gateway: gateway._context.load([gateway.status("r0a").id]))
    assert (job.files.is_marked("held"), job.hold_requested) == (False, False)


def test_a_retry_that_failed_after_it_cancelled_an_outdated_job_runs_it_at_the_next_try():
    with schedule() as machine:
        machine.submit("chain", False, GOOD_LUCK)
        end_all(machine, 0, 3)
        machine.retry(1, Luck(faults=(Fault.TIMEOUT_AFTER,)))
        assert [start.state for start in machine.slurm.starts] == ["succeeded", "failed", "cancelled"]
        machine.retry(1, GOOD_LUCK)
    assert [(start.job_id[:3], start.state) for start in machine.slurm.starts[3:]] == [
        ("r0b", "succeeded"),
        ("r0c", "succeeded"),
    ]


def test_a_packed_sweep_can_be_held_only_until_a_packer_runs():
    with schedule() as machine:
        machine.submit("packed sweep", False, GOOD_LUCK)
        assert machine.process.run(lambda gateway: gateway.hold("r0a")).reason == "held"
        machine.release(0, GOOD_LUCK)
        machine.slurm.schedule()
        with pytest.raises(GatewayError, match="Only a waiting job can be held"):
            machine.process.run(lambda gateway: gateway.hold("r0a"))
