"""What Slurm says, in types. Times are seconds since the epoch, and what Slurm does not know is None."""

from collections.abc import Collection
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class QueueRow:
    """The controller sees a job so. For an array, `tasks` holds the indexes that the row stands for."""

    slurm_id: str
    name: str
    state: str
    reason: str = ""
    restarts: int = 0
    partition: str | None = None
    nodes: tuple[str, ...] = ()
    start: int | None = None
    end: int | None = None
    exit_code: int | None = None
    signal: int | None = None
    tasks: tuple[int, ...] | None = None
    qos: str = ""
    account: str = ""
    time_limit: int | None = None
    resources: dict[str, float] = field(default_factory=dict, compare=False)
    """It has these over all nodes, or else asks for them, as the site's filters left it."""

    @property
    def held_by_user(self) -> bool:
        return self.state == "PENDING" and self.reason == "JobHeldUser"


@dataclass(frozen=True, slots=True)
class AccountingRow:
    """It is one attempt of a job, with its steps folded in."""

    slurm_id: str
    name: str
    state: str
    cancelled_by: int | None = None
    nodes: tuple[str, ...] = ()
    submit: int | None = None
    start: int | None = None
    end: int | None = None
    elapsed: int | None = None
    exit_code: int | None = None
    signal: int | None = None
    step_out_of_memory: bool = False
    cpu_seconds: float | None = None
    peak_memory_mb: float | None = None
    allocated: dict[str, float] = field(default_factory=dict)
    tasks: tuple[int, ...] | None = None


@dataclass(frozen=True, slots=True)
class Partition:
    name: str
    default: bool = False
    state: str = "UP"
    max_seconds: int | None = None
    default_seconds: int | None = None
    max_nodes: int | None = None
    billing_weights: dict[str, float] = field(default_factory=dict)
    default_memory_per_cpu: int | None = None
    default_memory_per_node: int | None = None
    whole_nodes: bool = False
    allowed_groups: tuple[str, ...] = ()
    """Without any, it is open to everyone."""
    qos: str | None = None
    min_nodes: int = 0
    allowed_accounts: tuple[str, ...] = ()
    denied_accounts: tuple[str, ...] = ()
    allowed_qos: tuple[str, ...] = ()
    denied_qos: tuple[str, ...] = ()
    root_only: bool = False
    needs_reservation: bool = False
    max_cpus: int | None = None
    max_memory_mb: int | None = None
    max_memory_per_cpu: int | None = None
    job_defaults: dict[str, float] = field(default_factory=dict)
    """They are DefCpuPerGPU and DefMemPerGPU."""
    select_parameters: str = ""

    def admits_account(self, lineage: Collection[str]) -> bool:
        """`lineage` is an account with those above it."""
        return _admits(lineage, self.allowed_accounts, self.denied_accounts)

    def admits_qos(self, name: str) -> bool:
        return _admits([name.lower()], self.allowed_qos, self.denied_qos)


def _admits(names: Collection[str], allowed: Collection[str], denied: Collection[str]) -> bool:
    return not set(allowed).isdisjoint(names) if allowed else set(denied).isdisjoint(names)


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    partitions: tuple[str, ...]
    available: bool
    cpus: int
    memory_mb: int
    """It leaves out MemSpecLimit, which jobs cannot have."""
    disk_mb: int = 0
    gpus: dict[str, int] = field(default_factory=dict)
    """The key is their type, or ""."""
    used_cpus: int = 0
    used_memory_mb: int = 0
    used_gpus: int = 0
    features: tuple[str, ...] = ()
    architecture: str = ""
    """It is as `uname -m` gives it, once the node has registered."""
    threads_per_core: int = 1
    cores_per_socket: int = 1

    @property
    def tracks_memory(self) -> bool:
        """A node that slurm.conf gives no RealMemory has 1 MB, which says nothing."""
        return self.memory_mb > 1
