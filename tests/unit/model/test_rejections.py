"""A rejection, and then a retry, a repeat, a kill or an older database, against the Slurm in memory."""

import itertools
import shutil

import pytest

from gateway import InputError
from tests.unit.model.machine import GOOD_LUCK, Luck
from tests.unit.model.slurm import Fault
from tests.unit.model.test_machine import schedule

REJECTED = Luck(faults=(Fault.REJECTED,))
UNCONFIRMED = Luck(faults=(Fault.TIMEOUT_BEFORE,))


def endings(machine):
    return sorted((job.name, job.state, job.reason or "") for job, _ in machine.report().values())


@pytest.mark.parametrize("database", ["kept", "deleted", "from before the retry"])
def test_a_retry_takes_back_the_key_of_a_rejected_run(database):
    with schedule() as machine:
        machine.submit("job", True, REJECTED)
        older = (file := machine.root / "state/gateway.db").read_bytes()
        machine.retry(0, GOOD_LUCK)
        if database != "kept":
            file.write_bytes(older if database != "deleted" else b"")
        machine.repeat(0, GOOD_LUCK)
        assert machine.submissions["r0a"].ids == machine.promised
    assert len(machine.slurm.starts) == 1


@pytest.mark.parametrize("database", ["kept", "deleted"])
def test_a_retry_of_a_rejected_run_is_rejected_whole_too_and_frees_the_key(database):
    second_is_rejected = Luck(faults=(Fault.NONE, Fault.REJECTED, Fault.REJECTED))
    with schedule() as machine:
        machine.submit("chain", True, second_is_rejected)
        machine.retry(2, second_is_rejected)
        machine.drain()
        assert machine.slurm.starts == []
        if database == "deleted":
            (machine.root / "state/gateway.db").write_bytes(b"")
        machine.repeat(0, GOOD_LUCK)
    assert len(machine.slurm.starts) == 3


def test_a_retry_takes_along_the_children_that_were_rejected_with_its_job():
    with schedule() as machine:
        machine.submit("chain", True, REJECTED)
        machine.retry(2, GOOD_LUCK)
    assert len(machine.slurm.starts) == 3


def test_a_repeat_of_a_run_that_was_rejected_in_part_names_the_cure(caplog):
    caplog.set_level("INFO", "gateway")
    with schedule() as machine:
        machine.slurm.submit_limit = 1
        machine.submit("fallback", True, GOOD_LUCK)
        machine.time_passes([3], 1)
        machine.sync(REJECTED)
        machine.repeat(0, GOOD_LUCK)
    assert (len(machine.slurm.starts), "submits its rejected jobs again" in caplog.text) == (1, True)


def test_a_job_that_was_retried_stays_rejected_through_a_kill_and_a_lost_database():
    for kill_at in itertools.count(20):
        with schedule() as machine:
            machine.submit("job", True, Luck(kill_at, (Fault.REJECTED,)))
            machine.retry(0, GOOD_LUCK)
            (machine.root / "state/gateway.db").write_bytes(b"")
        assert len(machine.slurm.starts) == 1
        if not machine.process.killed_at.total():
            break


@pytest.mark.parametrize("mended", [False, True])
def test_a_rejected_run_whose_key_has_been_used_again_is_not_retried(mended):
    with schedule() as machine:
        machine.submit("job", True, REJECTED)
        (rejected,) = machine.report()
        if mended:
            (file := machine.submissions["r0a"].file).write_text(file.read_text().replace("'true'", "date"))
        machine.repeat(0, GOOD_LUCK)
        with pytest.raises(InputError, match='has taken the key "r0"'):
            machine.process.run(lambda gateway: gateway.retry(rejected))
    assert len(machine.slurm.starts) == 1


def test_a_rejected_run_whose_folder_is_gone_is_not_retried():
    with schedule() as machine:
        machine.submit("job", True, REJECTED)
        shutil.rmtree(next((machine.root / "state/jobs").glob("r0a-*")))
        with pytest.raises(InputError, match="Submit its file again"):
            machine.process.run(lambda gateway: gateway.retry("r0a"))
        machine.repeat(0, GOOD_LUCK)
    assert len(machine.slurm.starts) == 1


@pytest.mark.parametrize("database", ["deleted", "from before the rejection"])
def test_the_key_of_a_rejected_run_is_free_whatever_the_database_missed(database):
    with schedule() as machine:
        machine.submit("job", True, UNCONFIRMED)
        older = (file := machine.root / "state/gateway.db").read_bytes()
        machine.sync(REJECTED)
        file.write_bytes(older if database != "deleted" else b"")
        machine.repeat(0, GOOD_LUCK)
    assert len(machine.slurm.starts) == 1


def test_a_key_goes_to_its_last_run_when_an_older_database_is_put_back():
    with schedule() as machine:
        machine.submit("job", True, UNCONFIRMED)
        machine.back_up_or_put_back_the_database()
        machine.sync(REJECTED)
        machine.repeat(0, GOOD_LUCK)
        second = machine.submissions["r0a"].ids
        machine.back_up_or_put_back_the_database()
        machine.submissions["r0a"].ids = set()
        machine.repeat(0, GOOD_LUCK)
        assert machine.submissions["r0a"].ids == second
    assert len(machine.slurm.starts) == 1


def test_an_older_database_does_not_turn_a_rejection_into_a_cancel():
    with schedule() as machine:
        machine.submit("chain", False, UNCONFIRMED)
        machine.back_up_or_put_back_the_database()
        machine.sync(Luck(faults=(Fault.NONE, Fault.REJECTED, Fault.REJECTED)))
        machine.back_up_or_put_back_the_database()
        machine.drain()
        assert endings(machine) == [(name, "failed", "rejected") for name in ("r0a", "r0b", "r0c")]


def test_an_older_database_does_not_let_a_rejection_take_a_job_that_has_started():
    with schedule() as machine:
        machine.slurm.submit_limit = 1
        machine.submit("fallback", False, UNCONFIRMED)
        machine.back_up_or_put_back_the_database()
        machine.sync(Luck(eager=True))
        machine.back_up_or_put_back_the_database()
        machine.sync(Luck(faults=(Fault.REJECTED,) * 2))
        machine.drain()
        assert endings(machine) == [("r0a", "succeeded", ""), ("r0b", "failed", "rejected")]


def test_a_kill_does_not_turn_a_job_that_was_ruled_out_into_a_rejected_one():
    for kill_at in itertools.count():
        with schedule() as machine:
            machine.submit("chain", False, UNCONFIRMED)
            machine.cancel_with_no_inode_left(2)
            machine.sync(Luck(kill_at))
            machine.drain()
            assert endings(machine)[1] == ("r0b", "cancelled", "dependency_failed")
        if not machine.process.killed_at.total():
            break


def test_an_older_database_does_not_turn_tasks_that_were_ruled_out_into_rejected_ones():
    with schedule() as machine:
        machine.slurm.submit_limit = 3
        machine.submit("sweep in a chain", False, UNCONFIRMED)
        machine.back_up_or_put_back_the_database()
        machine.sync(GOOD_LUCK)
        machine.time_passes([3], 1)
        machine.drain()
        machine.back_up_or_put_back_the_database()
        machine.drain()
        assert endings(machine)[1] == ("r0b", "cancelled", "dependency_failed")
