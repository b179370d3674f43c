import pytest

from gateway.context import Context
from tests.unit.executor.stand_ins import Nodes, Slot, given_folder


@pytest.fixture
def nodes(monkeypatch):
    nodes = Nodes()
    monkeypatch.setattr(Context, "slurm", lambda context: nodes)
    yield nodes
    nodes.close()


@pytest.fixture
def slot_for():
    slots = []

    def make(*arguments, **options):
        slots.append(Slot(given_folder(*arguments, **options)))
        return slots[-1]

    yield make
    for slot in slots:
        slot.close()
