"""Finds the parents of recorded jobs, and says which jobs they have ruled out."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from graphlib import TopologicalSorter

from sqlmodel import Session

from gateway.lifecycle.dependencies import rules_out
from gateway.lifecycle.protocol import RuledOut
from gateway.lifecycle.states import Reason, State
from gateway.store import queries
from gateway.store.tables import DependencyRow, JobRow

Parents = list[tuple[JobRow, str]]
"""Each comes with the end that its child waits for."""


def parents_of(session: Session, job_ids: Iterable[str]) -> dict[str, Parents]:
    links = queries.rows_of(session, DependencyRow, job_ids)
    ids = {link.parent_id for group in links.values() for link in group}
    rows = {job.id: job for job in queries.jobs_by_id(session, ids)}
    found: dict[str, Parents] = defaultdict(list)
    for job_id, group in links.items():
        found[job_id] = [(rows[link.parent_id], link.when) for link in group if link.parent_id in rows]
    return found


def ruling_out(parents: Parents, newer_states: Mapping[str, State] = {}) -> RuledOut | None:
    for parent, when in parents:
        state = newer_states.get(parent.id, State(parent.state))
        if _rules_out(parent, when, state):
            ended = {State.CANCELLED: "was cancelled", State.LOST: "is lost"}.get(state, state.value)
            return RuledOut(f"Never ran, because it depends on {parent.id}, which {ended}.")
    return None


def _rules_out(parent: JobRow, when: str, state: State) -> bool:
    never_started = parent.why_ruled_out or (parent.has_ended and not parent.started_at)
    return rules_out("succeeded" if when == "each" and never_started else when, state)


def skipped_among(session: Session, jobs: Iterable[JobRow]) -> set[str]:
    """Returns the ids of those that never ran because all went well, as an alarm and all that follows it."""
    causes: dict[str, list[JobRow]] = {}
    while ruled_out := {job.id for job in jobs if job.reason == Reason.DEPENDENCY_FAILED} - causes.keys():
        parents = parents_of(session, ruled_out)
        for job_id in ruled_out:
            causes[job_id] = [
                parent for parent, when in parents[job_id] if _rules_out(parent, when, State(parent.state))
            ]
        jobs = [parent for job_id in ruled_out for parent in causes[job_id]]
    skipped: set[str] = set()
    for job_id in TopologicalSorter({key: [each.id for each in group] for key, group in causes.items()}).static_order():
        if (group := causes.get(job_id)) and all(each.state == State.SUCCEEDED or each.id in skipped for each in group):
            skipped.add(job_id)
    return skipped
