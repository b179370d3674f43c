"""When a parent's end lets its child run."""

from gateway.lifecycle.states import State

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


def never_ran(parent_id: str, parent: State) -> str:
    ended = {State.CANCELLED: "was cancelled", State.LOST: "is lost"}.get(parent, parent.value)
    return f"Never ran, because it depends on {parent_id}, which {ended}."
