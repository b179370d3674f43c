"""The database is an index of the job folders: it may be older than they are, lost, or damaged."""

import errno
import itertools
import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from gateway import GatewayError, InputError, JobSpec
from gateway.errors import DamagedDatabaseError, SlurmUnavailableError
from gateway.lifecycle.protocol import NO_COPY, Claim, RuledOut
from gateway.slurm.sbatch import Rejected
from gateway.store import restore
from gateway.store.tables import JobRow, SubmissionRow
from tests.unit.model.machine import GOOD_LUCK, Luck
from tests.unit.model.slurm import Fault
from tests.unit.model.test_cases import machine as machine
from tests.unit.model.test_machine import schedule


def submit(machine, name, **fields):
    spec = JobSpec(name=name, image="none", command="true", base="none", **fields)
    return machine.process.run(lambda gateway: gateway.submit(spec))


def test_with_an_older_database_a_name_does_not_mean_the_older_job(machine):
    submit(machine, "train")
    machine.back_up_or_put_back_the_database()
    submit(machine, "train")
    machine.back_up_or_put_back_the_database()
    with pytest.raises(InputError, match='2 active jobs are named "train"'):
        machine.process.run(lambda gateway: gateway.cancel("train"))


def test_with_an_older_database_a_parent_that_is_needed_stays(machine):
    parent = submit(machine, "parent")
    machine.time_passes([0], 1)
    machine.sync(GOOD_LUCK)
    machine.back_up_or_put_back_the_database()
    child = submit(machine, "child", depends_on=[parent.id])
    machine.back_up_or_put_back_the_database()
    with pytest.raises(GatewayError, match=f"{child.id} may need"):
        machine.process.run(lambda gateway: gateway.remove(parent))


def test_a_folder_that_could_not_be_read_is_looked_at_again(machine, monkeypatch, caplog):
    def fail(folder, config):
        raise OSError(errno.ESTALE, "Stale file handle")

    job = submit(machine, "first")
    machine.lose_the_database()
    with monkeypatch.context() as patch:
        patch.setattr(restore, "read_folder", fail)
        other = submit(machine, "second")
    assert f"{job.id} cannot be read" in caplog.text
    assert set(machine.report()) == {job.id, other.id}


def test_an_older_database_does_not_undo_a_hold(machine):
    machine.submit("job", False, Luck(None, (Fault.TIMEOUT_BEFORE,) * 3))
    machine.back_up_or_put_back_the_database()
    machine.process.run(lambda gateway: gateway.hold("r0a"))
    machine.back_up_or_put_back_the_database()
    machine.time_passes([], 100)
    machine.sync(GOOD_LUCK)
    assert [job.reason for job, _ in machine.report().values()] == ["held"]


def test_an_older_database_takes_a_later_outcome_of_a_job_that_had_settled(machine):
    job = submit(machine, "job")
    machine.drain()
    machine.back_up_or_put_back_the_database()
    submit(machine, "later")
    file = machine.root / "state/jobs" / job.id / "outcome.json"
    outcome = json.loads(file.read_text())
    assert outcome["job"]["settled"]
    outcome["job"] |= {"message": "It ran again.", "revision": outcome["job"]["revision"] + 5}
    file.write_text(json.dumps(outcome))
    machine.back_up_or_put_back_the_database()
    assert machine.report()[job.id][0].message == "It ran again."


def test_a_database_that_is_current_lists_no_folders(machine, monkeypatch):
    machine.submit("job", True, GOOD_LUCK)
    monkeypatch.setattr(restore, "job_folders", lambda _: pytest.fail("The folders were listed."))
    machine.submit("chain", True, GOOD_LUCK)
    machine.repeat(0, GOOD_LUCK)
    machine.drain()
    assert len(machine.report()) == 4


def test_an_older_database_is_caught_up_on_a_copy_when_no_inode_is_left(machine):
    submit(machine, "first")
    machine.back_up_or_put_back_the_database()
    submit(machine, "second")
    machine.back_up_or_put_back_the_database()
    assert [job.name for job in machine.process.run(lambda gateway: gateway.list(), full=True)] == ["second", "first"]


def test_a_stamp_that_is_a_link_is_not_followed_and_hides_no_job(machine):
    submit(machine, "first")
    (stamp,) = (machine.root / "state/jobs").glob(".stamp.*")
    stamp.rename(target := machine.root / "target")
    stamp.symlink_to(target)
    before = target.read_bytes()
    machine.back_up_or_put_back_the_database()
    submit(machine, "second")
    machine.back_up_or_put_back_the_database()
    assert (len(machine.report()), target.read_bytes()) == (2, before)


def test_jobs_are_shown_while_their_folders_are_out_of_reach(machine, monkeypatch):
    job = submit(machine, "job")
    (jobs := machine.root / "state/jobs").rename(machine.root / "away")
    jobs.touch()
    monkeypatch.setattr(restore, "job_folders", lambda _: pytest.fail("The folders were listed."))
    assert [each.id for each in machine.process.run(lambda gateway: gateway.list())] == [job.id]


@pytest.mark.parametrize("faults", [(), (Fault.NONE, Fault.REJECTED, Fault.REJECTED)], ids=["accepted", "rejected"])
def test_a_keyed_run_starts_whole_and_once_through_a_kill_and_a_lost_database(faults):
    for kill_at in itertools.count(0, 2):
        with schedule() as machine:
            machine.submit("fallback", True, Luck(kill_at, faults))
            machine.repeat(0, GOOD_LUCK)
            machine.lose_the_database()
            machine.drain()
            assert sorted({job.name for job, _ in machine.report().values()}) == ["r0a", "r0b"]
        assert len(machine.slurm.starts) == 1
        if not machine.process.killed_at.total():
            break


def test_a_run_comes_back_whole_if_the_database_is_lost_before_it_has_all_its_folders():
    counts = set()
    for kill_at in range(0, 30, 3):
        with schedule() as machine:
            machine.submit("chain", False, Luck(kill_at))
            machine.lose_the_database()
            counts.add(len(machine.report()))
    assert counts == {0, 3}


@pytest.mark.parametrize(("old", "new"), [("/mnt{}", "{}"), ("{}", "{}/inner")])
def test_a_script_follows_its_home_only_once(tmp_path, old, new):
    old, new = (Path(path.format(tmp_path)) for path in (old, new))
    job = JobRow(folder=f"{new}/jobs/x")
    job.files.make()
    job.files.script.write_text(f"folder={old}/jobs/x")
    for _ in range(2):
        restore._Move(old, new).mend(job, SubmissionRow())
        assert job.files.script.read_text() == f"folder={job.folder}"


def test_a_missing_column_is_damage_that_a_rebuild_mends(machine):
    job = submit(machine, "job")
    with closing(sqlite3.connect(machine.root / "state/gateway.db")) as database:
        database.execute("ALTER TABLE job DROP COLUMN qos")
    with pytest.raises(DamagedDatabaseError, match="doctor --rebuild"):
        machine.process.run(lambda gateway: gateway.list())
    assert not machine.process.run(lambda gateway: gateway._context.database.is_sound())
    assert machine.process.run(lambda gateway: gateway.rebuild()) == 1
    assert list(machine.report()) == [job.id]


def test_a_cancel_of_tasks_that_the_database_missed_is_carried_out(machine):
    machine.submit("sweep", False, GOOD_LUCK)
    machine.time_passes([], 1)
    machine.back_up_or_put_back_the_database()
    machine.slurm.answers_left = 0
    with pytest.raises(SlurmUnavailableError, match="The cancel is recorded"):
        machine.process.run(lambda gateway: gateway.cancel("r0a", tasks=[1]))
    machine.back_up_or_put_back_the_database()
    machine.time_passes([], 100)
    machine.sync(GOOD_LUCK)
    assert [start.state for start in machine.slurm.starts] == ["running", "cancelled", "running"]


@pytest.mark.parametrize("refusal", [Rejected("no; not: here"), RuledOut("Never ran: its parent failed.")])
def test_a_claim_carries_its_reason(refusal):
    claim = Claim.refused(refusal)
    assert (claim.refusal, claim.slurm_id, claim.cluster, claim.cut) == (refusal, NO_COPY, None, None)


def test_a_long_reason_fits_in_a_link():
    assert len(os.fsencode(Claim.refused(Rejected("é" * 5000)))) < 1024


def listed(machine):
    return [job.name for job in machine.process.run(lambda gateway: gateway.list(limit=None))]


def test_an_older_database_does_not_list_pruned_jobs_again(machine):
    submit(machine, "old")
    machine.back_up_or_put_back_the_database()
    machine.time_passes([3], 1)
    submit(machine, "new")
    machine.process.run(lambda gateway: gateway.prune(older_than=0))
    machine.back_up_or_put_back_the_database()
    assert listed(machine) == ["new"]


def test_an_older_database_keeps_a_job_whose_folder_was_purged(machine):
    purged, removed = submit(machine, "purged"), submit(machine, "removed")
    machine.time_passes([0, 0], 1)
    machine.sync(GOOD_LUCK)
    shutil.rmtree(machine.root / "state/jobs" / purged.id)
    machine.back_up_or_put_back_the_database()
    machine.process.run(lambda gateway: gateway.remove(removed))
    machine.back_up_or_put_back_the_database()
    assert listed(machine) == ["purged"]


def test_a_spare_copy_that_lands_after_the_database_was_lost_is_cancelled():
    with schedule() as machine:
        machine.submit("job", False, Luck(faults=(Fault.LATE,)))
        machine.sync(GOOD_LUCK)
        machine.lose_the_database()
        machine.time_passes([0], 1)
        machine.sync(GOOD_LUCK)
    assert [job.tasks[0].state for job in machine.slurm.queue.values()] == ["COMPLETED", "CANCELLED"]


def test_a_submit_that_is_killed_anywhere_needs_no_release_once_the_database_is_lost():
    for kill_at in itertools.count():
        with schedule() as machine:
            machine.submit("job", False, Luck(kill_at))
            machine.lose_the_database()
            machine.holds_tried.clear()
        if not machine.process.killed_at.total():
            break
    assert kill_at > 10


def test_a_lost_database_does_not_bring_back_the_packers_that_a_limit_left_out():
    with schedule() as machine:
        machine.slurm.submit_limit = 2
        machine.submit("packed sweep in a chain", False, GOOD_LUCK)
        machine.lose_the_database()
        machine.sync(GOOD_LUCK)
        machine.time_passes([], 1000)
        machine.sync(GOOD_LUCK)
        machine.time_passes([3], 1)
        sweep = machine.process.run(lambda gateway: gateway.status("r0b"))
        assert (sweep.state, sweep.reason) == ("cancelled", "dependency_failed")
