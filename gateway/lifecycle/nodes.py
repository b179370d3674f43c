"""Which node a failure is on, and whether a sweep's failures gather on one."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gateway.lifecycle.states import Reason

MAY_BE_THE_NODES = (Reason.EXIT_CODE, Reason.PREPARE_FAILED, Reason.LAUNCH_FAILED, Reason.STALLED)
"""A node may be at fault for these, as in `templates/runtime/nodes/moving.sh`."""
FAILURES = (*MAY_BE_THE_NODES, Reason.OUT_OF_MEMORY, Reason.TIMEOUT, Reason.MISSING_OUTPUT, Reason.NODE_FAILURE)

_FEWEST_FAILURES = 3
_TIMES_AS_OFTEN = 4
_NEARLY_ALL = 0.9


def failed_node(reason: str | None, worker: int | None, nodes: Sequence[str]) -> str | None:
    """Parameter servers are numbered after the workers, and share their nodes in turn."""
    if reason not in FAILURES or not nodes or (worker is None and len(nodes) > 1):
        return None
    return nodes[(worker or 0) % len(nodes)]


class NodeHistory(NamedTuple):
    """It counts a sweep's attempts that have ended on a node."""

    failed: int
    attempts: int


def suspects(histories: Mapping[str, NodeHistory]) -> list[str]:
    """Returns the nodes that fail far more of their attempts than the others do, the worst first."""
    found: list[str] = []
    # One such node must not hide another.
    failing = {node for node, each in histories.items() if each.failed >= _NEARLY_ALL * each.attempts}
    for node, own in sorted(histories.items(), key=lambda item: -item[1].failed):
        others = without(histories, [node, *failing])
        far_more = own.failed * others.attempts >= _TIMES_AS_OFTEN * own.attempts * max(others.failed, 1)
        only_here = not others.failed and others.attempts and node in failing
        if own.failed >= _FEWEST_FAILURES and (far_more or only_here):
            found.append(node)
    return found


def without(histories: Mapping[str, NodeHistory], nodes: Sequence[str]) -> NodeHistory:
    rest = [each for node, each in histories.items() if node not in nodes]
    return NodeHistory(sum(each.failed for each in rest), sum(each.attempts for each in rest))


def describe_suspects(histories: Mapping[str, NodeHistory]) -> str | None:
    if not (found := suspects(histories)):
        return None
    each = (f"{node} ({histories[node].failed:,} of {histories[node].attempts:,} attempts)" for node in found[:5])
    others = without(histories, found)
    return (
        f"Failures gather on {', '.join(each)}, against {others.failed:,} of {others.attempts:,} elsewhere. "
        "Tell your administrators."
    )
