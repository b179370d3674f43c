"""What the queue, the partition, the QOS and the account let a user's jobs hold."""

from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from gateway.plan.allocation import Allocation
from gateway.plan.queues import ceilings
from gateway.site.model import Group
from gateway.slurm.accounts import charged, default_account, enforced, qos_in_force
from gateway.util.programs import user_name


@dataclass(frozen=True)
class Quota:
    """Its amounts are named as under `resources`. What has no known limit is left out."""

    per_job: Mapping[str, int] = field(default_factory=dict)
    """They hold for a job on one node."""
    in_all: Mapping[str, int] = field(default_factory=dict)
    """They hold for all jobs that run at once."""
    running_jobs: int | None = None


def quota_of(job: Allocation, groups: Mapping[str, Group], qos: str | None, account: str | None) -> Quota:
    """`qos` and `account` are those that the job names."""
    cluster, partition, gpu_type = job.cluster, job.partition, job.spec.resources.gpu_type
    own = [(name, most) for name, (most, _) in ceilings(job.queue, None, groups).items()]
    per_job = [*own, ("cpu", partition.max_cpus), ("memory", partition.max_memory_mb)] if partition else own
    if "limits" not in enforced(cluster.settings):
        return Quota(_lowest(per_job, gpu_type))
    in_force = qos_in_force(cluster.qos, qos or cluster.usual_qos(account), partition)
    account = account.lower() if account else default_account(cluster.associations, user_name())
    shares = list(charged(cluster.associations, user_name(), account or "", partition.name if partition else None))
    # For each kind of limit, the first QOS that sets one overrides the other, and the account.
    of_job = ChainMap[str, float](
        *(each.per_job for each in in_force), *(dict[str, float](each.per_job) for each in shares)
    )
    of_node = ChainMap(*(each.per_node for each in in_force))
    of_user = ChainMap(*(each.per_user for each in in_force))
    in_all = [*of_user.items(), *(pair for each in shares for pair in each.at_once)]
    running = min(filter(None, (each.running_limit for each in shares)), default=None)
    running = next((each.max_running for each in in_force if each.max_running), running)
    return Quota(
        _lowest([*per_job, *of_job.items(), *of_node.items(), *in_all], gpu_type), _lowest(in_all, gpu_type), running
    )


def _lowest(limits: Iterable[tuple[str, float | None]], gpu_type: str | None) -> dict[str, int]:
    ours = {"mem": "memory", "gres/gpu": "gpu", f"gres/gpu:{gpu_type}".lower(): "gpu"}
    named = ((ours.get(name, name), int(most)) for name, most in limits if most is not None)
    return {name: most for name, most in sorted(named, reverse=True) if name in ("cpu", "memory", "gpu", "disk")}
