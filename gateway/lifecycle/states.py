"""The lifecycle's states and reasons, and what each of Slurm's means."""

import re
from collections.abc import Collection
from enum import StrEnum

from gateway.errors import InputError, suggest


class State(StrEnum):
    CREATED = "created"
    QUEUED = "queued"
    STARTING = "starting"
    RUNNING = "running"
    TERMINATING = "terminating"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    LOST = "lost"

    @property
    def ended(self) -> bool:
        """Nothing more will happen, though evidence may yet correct `lost`."""
        return self not in ACTIVE


ON_NODES = (State.STARTING, State.RUNNING, State.TERMINATING)
WAITING = (State.CREATED, State.QUEUED)
ACTIVE = ON_NODES + WAITING


def states_named(given: str | Collection[str]) -> list[str]:
    names = [given] if isinstance(given, str) else list(given)
    for name in names:
        if name not in tuple(State):
            raise InputError(f'"{name}" is not a state. {suggest(name, State)}')
    return names


class Reason(StrEnum):
    EXIT_CODE = "exit_code"
    OUT_OF_MEMORY = "out_of_memory"
    TIMEOUT = "timeout"
    STALLED = "stalled"
    NODE_FAILURE = "node_failure"
    PREEMPTED = "preempted"
    LAUNCH_FAILED = "launch_failed"
    PREPARE_FAILED = "prepare_failed"
    MISSING_OUTPUT = "missing_output"
    REJECTED = "rejected"
    REQUEUED = "requeued"

    REUSED = "reused"

    BY_USER = "by_user"
    BY_ADMIN = "by_admin"
    DEPENDENCY_FAILED = "dependency_failed"
    MAX_FAILURES = "max_failures"

    SUBMIT_LIMIT = "submit_limit"
    UNCONFIRMED = "unconfirmed"
    DEPENDENCY = "dependency"
    RESOURCES = "resources"
    PRIORITY = "priority"
    START_TIME = "start_time"
    LIMIT = "limit"
    HELD = "held"
    SUSPENDED = "suspended"
    BLOCKED = "blocked"


Meaning = tuple[State, Reason | None]

SLURM_STATES: dict[str, Meaning] = {
    "PENDING": (State.QUEUED, None),
    "EXPEDITING": (State.QUEUED, Reason.PRIORITY),
    "REQUEUED": (State.QUEUED, Reason.PRIORITY),
    "REQUEUE_FED": (State.QUEUED, Reason.PRIORITY),
    "REVOKED": (State.QUEUED, Reason.PRIORITY),
    "REQUEUE_HOLD": (State.QUEUED, None),
    "SPECIAL_EXIT": (State.QUEUED, Reason.BLOCKED),
    "RESV_DEL_HOLD": (State.QUEUED, Reason.BLOCKED),
    "SUSPENDED": (State.QUEUED, Reason.SUSPENDED),
    "STOPPED": (State.QUEUED, Reason.SUSPENDED),
    "CONFIGURING": (State.STARTING, None),
    "POWER_UP_NODE": (State.STARTING, None),
    "RUNNING": (State.RUNNING, None),
    "RESIZING": (State.RUNNING, None),
    "SIGNALING": (State.RUNNING, None),
    "UPDATE_DB": (State.RUNNING, None),
    "COMPLETING": (State.TERMINATING, None),
    "STAGE_OUT": (State.TERMINATING, None),
    "COMPLETED": (State.SUCCEEDED, None),
    "CANCELLED": (State.CANCELLED, None),
    "FAILED": (State.FAILED, Reason.EXIT_CODE),
    "OUT_OF_MEMORY": (State.FAILED, Reason.OUT_OF_MEMORY),
    "TIMEOUT": (State.FAILED, Reason.TIMEOUT),
    "DEADLINE": (State.FAILED, Reason.TIMEOUT),
    "NODE_FAIL": (State.FAILED, Reason.NODE_FAILURE),
    "BOOT_FAIL": (State.FAILED, Reason.NODE_FAILURE),
    "PREEMPTED": (State.FAILED, Reason.PREEMPTED),
    "LAUNCH_FAILED": (State.QUEUED, Reason.BLOCKED),
    "RECONFIG_FAIL": (State.QUEUED, Reason.RESOURCES),
}

# The first match wins.
_PENDING_REASONS = {
    r"JobHeldUser|job.requeued.in.held.state": Reason.HELD,
    r"DependencyNeverSatisfied": Reason.BLOCKED,
    r"Dependency": Reason.DEPENDENCY,
    r"BeginTime": Reason.START_TIME,
    r"Held|held|Hold|Invalid|NotAllowed|not permitted|BadConstraints|ReservationDeleted": Reason.BLOCKED,
    r"PartitionConfig|Partition(Time|Node)Limit|PartitionInactive|MaxMemPerLimit|PerJob|PerNode|QOSMin": Reason.BLOCKED,
    r"^(Assoc|QOS)Grp(?!.*Run)\w*(Minutes|Wall)": Reason.BLOCKED,
    r"^(Assoc|QOS|Max)|JobArrayTaskLimit|AccountingPolicy": Reason.LIMIT,
    r"^(Priority|SchedDefer|Cleaning|)$": Reason.PRIORITY,
}


def meaning_of(slurm_state: str) -> Meaning | None:
    """Returns None for a state that is not in the table. A state cut short, as in `OUT_OF_ME+`, is still known."""
    if slurm_state.endswith("+"):
        matches = [name for name in SLURM_STATES if name.startswith(slurm_state[:-1])]
        slurm_state = matches[0] if len(matches) == 1 else slurm_state
    return SLURM_STATES.get(slurm_state)


def has_ended(slurm_state: str) -> bool:
    meaning = meaning_of(slurm_state)
    return meaning is not None and meaning[0].ended


def pending_reason(slurm_reason: str) -> Reason:
    matches = (reason for pattern, reason in _PENDING_REASONS.items() if re.search(pattern, slurm_reason))
    return next(matches, Reason.RESOURCES)


# A run has the first of these that any of its jobs has.
RUN_ORDER = (*ON_NODES, State.QUEUED, State.CREATED, State.FAILED, State.LOST, State.CANCELLED, State.SUCCEEDED)
"""A run has the first of these that one of its jobs has."""


def state_of_run(states: Collection[State]) -> State:
    """Takes the states of its jobs, without those that were skipped because all went well."""
    first = next((state for state in RUN_ORDER if state in states), State.SUCCEEDED)
    return State.RUNNING if first in ON_NODES else first
