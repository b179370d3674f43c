"""Decides which jobs of a run a retry submits again."""

from collections.abc import Collection, Mapping

from gateway.lifecycle.dependencies import rules_out
from gateway.lifecycle.states import Reason, State
from gateway.store.tables import JobRow, SubmissionRow


def choose(
    current: Mapping[str, JobRow],
    latest: Mapping[str, JobRow],
    submissions: Mapping[str, SubmissionRow],
    names: Collection[str],
) -> tuple[list[JobRow], set[str]]:
    """Returns the jobs to submit again, and the names of those among them that are outdated.

    They are the named jobs that did not succeed, the failed parents that those need, and the children that never ran.
    A job is outdated if it has run, or would run, on a result that the retry replaces. None of its work is kept.
    """
    unsuccessful = {name for name, job in current.items() if job.has_ended and job.state != State.SUCCEEDED}
    parents = {
        name: [(latest[parent], when) for parent, when in submissions[job.id].parents if parent in latest]
        for name, job in current.items()
    }
    chosen, outdated = unsuccessful & set(names), set[str]()

    def is_among(job: JobRow, group: Collection[str]) -> bool:
        return job.name in group and current[job.name] is job

    def outdates(parent: JobRow, when: str, child: JobRow) -> bool:
        if when == "unsuccessful" and child.has_ended:
            return False  # An alarm has done its work.
        return is_among(parent, chosen if when == "ended" else outdated)

    # Parents come before their children, so one pass up and one down reach everything.
    for name in reversed(list(current)):
        if name in chosen:
            needed = (job for job, when in parents[name] if when in ("succeeded", "each"))
            chosen |= {job.name for job in needed if is_among(job, unsuccessful)}
    for name, job in current.items():
        never_ran = name in unsuccessful and (job.reason == Reason.DEPENDENCY_FAILED or job.was_turned_away)
        unwanted = name not in chosen and (job.cancel_requested and job.state != State.SUCCEEDED)
        if any(not is_among(parent, chosen) and rules_out(when, State(parent.state)) for parent, when in parents[name]):
            chosen.discard(name)
        elif any(outdates(parent, when, job) for parent, when in parents[name]) and not unwanted:
            chosen.add(name)
            outdated.add(name)
        elif never_ran and any(is_among(parent, chosen) for parent, _ in parents[name]):
            chosen.add(name)
    return [job for name, job in current.items() if name in chosen], outdated
