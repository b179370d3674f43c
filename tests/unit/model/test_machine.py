"""Exactly once, against a Slurm in memory. `benchmarks/schedules.py` runs the same machine for much longer."""

import itertools
from contextlib import contextmanager

import pytest

from gateway.store.folders import JobFolder
from gateway.store.tables import JobRow
from tests.unit.model.machine import GOOD_LUCK, GatewayMachine, Luck, run_schedules
from tests.unit.model.process import Killed
from tests.unit.model.slurm import Fault, MemorySlurm


@contextmanager
def schedule():
    """For steps written by hand. The machine's checks follow them."""
    machine = GatewayMachine()
    try:
        yield machine
    finally:
        machine.teardown()


def test_random_schedules_keep_the_promise():
    totals = run_schedules(25, seed_number=1, shrink=False)
    assert totals["schedules"] >= 25
    assert min(totals["starts"], totals["kills"]) > 10


@pytest.mark.parametrize(("shape", "with_key", "starts"), [("job", False, 1), ("sweep", True, 3)])
def test_a_submit_that_is_killed_at_any_side_effect_and_repeated_runs_once(shape, with_key, starts):
    kinds = set()
    for kill_at in itertools.count():
        with schedule() as machine:
            machine.submit(shape, with_key, Luck(kill_at, eager=True))
            machine.repeat(0, GOOD_LUCK)
        assert [start.state for start in machine.slurm.starts] == ["succeeded"] * starts
        if not machine.process.killed_at.total():
            break
        kinds |= set(+machine.process.killed_at)
    calls = {f"{moment} {call}" for moment in ("before", "after") for call in ("submit_held", "release")}
    assert kinds >= {"commit", "os.symlink", "os.rename", *calls}


def test_a_killed_command_cleans_nothing_up():
    def command(gateway):
        try:
            (machine.root / "first").write_text("")
            (machine.root / "second").write_text("")
        finally:
            (machine.root / "first").unlink()

    with schedule() as machine:
        machine.sync(GOOD_LUCK)
        with pytest.raises(Killed):
            machine.process.run(command, kill_at=1)
        assert [(machine.root / name).exists() for name in ("first", "second")] == [True, False]


# Each with the promise that it breaks, and the rules that can show it. With all rules the search takes minutes.
PLANTED_FAULTS = {
    "a node runs any copy": (
        (MemorySlurm, "holds_claim", lambda slurm, job: True),
        "Twice",
        ("sync", "release_every_copy_by_hand"),
    ),
    "every copy counts as the job": (
        (JobRow, "owns", lambda job, slurm_id, name: name.startswith(job.id)),
        "Lost",
        ("sync", "time_passes"),
    ),
    "a job's own record goes unread": ((JobFolder, "record", lambda folder: {}), "Wrong", ("time_passes",)),
}


@pytest.mark.parametrize("fault", PLANTED_FAULTS)
def test_the_machine_catches_a_planted_fault(monkeypatch, fault):
    patch, complaint, rules = PLANTED_FAULTS[fault]
    # A spare copy needs a late landing, which a search without this hint takes minutes to draw.
    luck = Luck(faults=(Fault.LATE,)) if complaint != "Wrong" else None
    monkeypatch.setattr(*patch)
    with pytest.raises(AssertionError, match=f"^{complaint}: "):
        run_schedules(1000, seed_number=0, shrink=False, only=rules, submit_luck=luck)
