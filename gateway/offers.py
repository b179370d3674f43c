"""What the gateway reports about queues, budgets and usage. `--json` prints the same fields."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Capacity:
    """Over a queue's nodes that are in service. Queues may share nodes."""

    nodes: int
    cpu: int
    memory_mb: int
    gpu: int


@dataclass(frozen=True, kw_only=True)
class QueueInfo:
    """Sizes are MB and times are seconds. What only Slurm knows is None when it did not answer."""

    name: str
    description: str | None
    partition: str
    state: str | None
    default: bool
    allowed: bool
    gpu_type: str | None
    defaults: dict[str, Any]
    limits: dict[str, int]
    """The lowest of the queue's, the partition's and those of the user's groups."""
    rates: dict[str, float] | None
    priorities: list[str]
    shapes: dict[str, dict[str, Any]]
    total: Capacity | None
    free: Capacity | None
    """`nodes` counts those that are wholly idle."""
    jobs_waiting: int | None


@dataclass(frozen=True, kw_only=True)
class Budget:
    """In tokens. `limit` and `balance` are None for an account without a budget."""

    account: str
    user: str | None
    """Set for one user's share of the account."""
    projects: list[str]
    limit: float | None
    used: float
    reserved: float
    """What running jobs will add if they reach their time limits."""
    balance: float | None


@dataclass(frozen=True, kw_only=True)
class UsageRow:
    """Hours are allocated ones. Efficiencies are percentages, over the attempts that accounting has measured."""

    group: str | None
    jobs: int
    cpu_hours: float
    gpu_hours: float
    tokens: float
    cpu_efficiency: float | None
    memory_efficiency: float | None
