"""Each transaction takes a lock on a network disk, so the common commands keep to a known number of them."""

import pytest

from gateway.store.database import Database
from tests.unit.model.machine import GOOD_LUCK
from tests.unit.model.test_machine import schedule


def transactions_of(machine, command):
    opened, transaction = [], Database.transaction
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Database, "transaction", lambda database: opened.append(database) or transaction(database))
        command(machine)
    return len(opened)


@pytest.mark.parametrize("with_key", [False, True])
@pytest.mark.parametrize("shape", ["job", "chain", "sweep", "packed sweep in a chain"])
def test_a_submit_of_any_size_makes_three(shape, with_key):
    with schedule() as machine:
        assert transactions_of(machine, lambda machine: machine.submit(shape, with_key, GOOD_LUCK)) == 3


@pytest.mark.parametrize("look", [lambda gateway: gateway.status("r0a"), lambda gateway: gateway.list()])
@pytest.mark.parametrize("shape", ["job", "chain", "packed sweep"])
def test_a_look_that_finds_nothing_new_makes_one_whether_jobs_wait_run_or_have_ended(shape, look):
    with schedule() as machine:
        machine.submit(shape, False, GOOD_LUCK)
        for step in (lambda: None, machine.slurm.schedule, machine.drain):
            step()
            machine.slurm.advance(60)
            machine.process.run(look)
            machine.slurm.advance(60)
            assert transactions_of(machine, lambda machine: machine.process.run(look)) == 1
