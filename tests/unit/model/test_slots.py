"""Packers with several slots, each of which claims several tasks at once. The machine's checks follow each test."""

import os

import pytest

from tests.unit.model.machine import GOOD_LUCK
from tests.unit.model.test_machine import schedule


@pytest.fixture(params=[True, False], ids=["accounting", "no accounting"])
def machine(request):
    """One packer runs tasks 0 and 2. It has also claimed 1 and 3, and nobody has 4 to 6."""
    with schedule() as machine:
        machine.begin(1, request.param, 2, 2, "wide packed sweep", False, GOOD_LUCK)
        machine.slurm.schedule()
        yield machine


def tasks_of(machine):
    machine.sync(GOOD_LUCK)
    return machine.process.run(lambda gateway: gateway.tasks("r0a"))


def states_of(machine):
    return [task.state for task in tasks_of(machine)]


def test_a_task_that_has_a_claim_and_a_folder_still_waits(machine):
    ((job, _),) = machine.packers()
    assert os.readlink(job.folder / "packers/running/3") == "0.1/3"
    assert os.listdir(job.folder / "tasks/3") == []
    assert states_of(machine) == ["running", "queued", "running", *["queued"] * 4]


@pytest.mark.parametrize("end", [(139, "exit_code"), (137, "out_of_memory")])
def test_a_runner_that_dies_takes_only_its_task_along(machine, end):
    machine.tasks_end_in_any_slots([(1, end)])
    assert states_of(machine)[:4] == ["running", "queued", "failed", "running"]
    machine.drain()
    assert {task.index: (task.exit_code, task.reason) for task in tasks_of(machine) if task.reason} == {2: end}
    assert states_of(machine).count("succeeded") == 6


def test_a_task_that_ended_under_a_claim_of_a_lost_packer_does_not_run_again(machine):
    machine.time_passes([0], 1)
    machine.a_packer_loses_its_node(0)
    machine.drain()
    assert states_of(machine) == ["succeeded"] * 7
    assert [len(task.attempts) for task in tasks_of(machine)] == [1, 2, 2, 1, 1, 1, 1]


def test_a_cancel_ends_the_tasks_that_run_and_those_that_are_only_claimed(machine):
    machine.time_passes([0], 1)
    machine.cancel(0, GOOD_LUCK)
    machine.drain()
    assert states_of(machine) == ["succeeded", *["cancelled"] * 6]
