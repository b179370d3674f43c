"""When a parent's end lets its child run."""

from dataclasses import replace

from gateway.lifecycle.evidence import Outcome, Verdict
from gateway.lifecycle.states import Reason, State

SLURM_CONDITIONS: dict[str, str] = {"succeeded": "afterok", "unsuccessful": "afternotok", "ended": "afterany"}
_ENDS_THAT_SATISFY = {
    "succeeded": (State.SUCCEEDED,),
    "unsuccessful": (State.FAILED, State.CANCELLED),
    "ended": (State.SUCCEEDED, State.FAILED, State.CANCELLED, State.LOST),
    # Each task looks at its own parent, on the node.
    "each": tuple(State),
}


def rules_out(when: str, parent: State) -> bool:
    return parent.ended and parent not in _ENDS_THAT_SATISFY[when]


def as_never_run(verdict: Verdict, why: str) -> Verdict:
    """The job was ruled out and has no record. Slurm may have started its script, which only found that out."""
    if not (verdict.current.state.ended and verdict.current.started_at):
        return verdict
    outcome = Outcome(len(verdict.attempts), State.CANCELLED, Reason.DEPENDENCY_FAILED, why)
    return replace(verdict, attempts=(*verdict.attempts[:-1], replace(outcome, ended_at=verdict.current.ended_at)))
