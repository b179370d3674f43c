"""What the jobs of a run add up to."""

from collections.abc import Collection

from gateway.lifecycle.states import ON_NODES, State

# The first that any job has.
_ORDER = (State.QUEUED, State.CREATED, State.FAILED, State.LOST, State.CANCELLED)


def state_of_run(states: Collection[State]) -> State:
    """Takes the states of its jobs, without those that were skipped because all went well."""
    if any(state in ON_NODES for state in states):
        return State.RUNNING
    return next((state for state in _ORDER if state in states), State.SUCCEEDED)
