"""What `reuse.py` decides. It is apart, so that a job without `reuse` loads none of that."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gateway.store.reuse_notes import Inventory
from gateway.store.tables import JobRow

FORCED = "it is forced to"


@dataclass(frozen=True)
class Decision:
    source: JobRow | None = None
    why_it_runs: str | None = None
    fingerprint: dict[str, str] = field(default_factory=dict)
    """It covers all but files, secrets and a script's variables, which only their owner may read."""
    inventory: Inventory = field(default_factory=Inventory)
    continues: bool = False
    """It is a retry that takes over a checkpoint, or a sweep's tasks that have succeeded."""
    overwritten: Mapping[str, str] = field(default_factory=dict)
    """It comes from `Changes`. The source's result holds only together with those jobs'."""


NOT_ASKED = Decision()
