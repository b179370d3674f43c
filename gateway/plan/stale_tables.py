"""A table is read at submission, so a sweep must not run if a job before it writes other rows there."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gateway.plan.plan import Plan
from gateway.spec.tables import Table


def watching_table(plan: Plan, run: Sequence[Plan], ids: Mapping[str, str], jobs: Path, snapshot: Path | None) -> Plan:
    """Adds the setting for `templates/runtime/table.sh`. In `run` parents come first, and `ids` is by their names."""
    if not (isinstance(table := plan.matrix, Table) and plan.has_parents):
        return plan
    names, writers = {plan.spec.name}, set[str]()
    for each in (each for each in reversed(run) if each.spec.name in names):
        names |= {link.job for link in each.spec.depends_on} | {link.job for link in each.spec.inputs}
        writers.update(*each.earlier.values())
        if each.matrix != table:  # A sweep over the same rows reads the table, and does not make it.
            writers.add(ids[each.spec.name])
    path = table.path
    if snapshot and path.is_relative_to(plan.base):
        path = snapshot / path.relative_to(plan.base)
    setting = [str(path), table.digest, *(str(jobs / each) for each in sorted(writers))]
    return replace(plan, features=plan.features | {"table": setting}) if writers else plan
