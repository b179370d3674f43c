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


def status(machine):
    return machine.process.run(lambda gateway: gateway.status("r0a"))


@pytest.mark.parametrize("shape", ["job", "chain", "packed sweep"])
def test_a_submit_of_any_size_and_a_status_with_nothing_new(shape):
    with schedule() as machine:
        assert transactions_of(machine, lambda machine: machine.submit(shape, False, GOOD_LUCK)) <= 7
        machine.drain()
        assert transactions_of(machine, status) == 1
