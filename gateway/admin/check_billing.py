"""Whether Slurm charges what a site file's rates say, and holds jobs to their budgets."""

import math

from gateway.admin import spelling
from gateway.admin.audit import Audit, PlacedQueue
from gateway.admin.budgets import why_budgets_fail
from gateway.admin.inventory import gpu_types
from gateway.site.queues import Rates
from gateway.slurm.accounts import keeps_accounts
from gateway.slurm.rows import Partition
from gateway.util.units import MB_PER_GB

_SLURM_NAMES = {"cpu": "CPU", "mem": "Mem", "node": "Node"}


def check_rates(audit: Audit) -> None:
    for queue in audit.listed_queues:
        for partition in queue.partitions if queue.partition_names else ():
            if queue.queue.rates and (message := _difference(audit, queue, queue.queue.rates, partition)):
                audit.mismatch((*queue.path, "rates"), message)


def _difference(audit: Audit, queue: PlacedQueue, rates: Rates, partition: Partition) -> str | None:
    tariff, ours = audit.inventory.tariff_of(partition), rates.model_dump()
    types = [queue.queue.gpu_type] if queue.queue.gpu_type else gpu_types(queue.nodes)
    # Where there are no GPUs, their rate charges nobody.
    compared = [name for name in ours if name != "gpu" or types]
    billed = (tariff.rates(kind) for kind in types or [""])
    differing = next((each for each in billed if not all(_same(each[name], ours[name]) for name in compared)), None)
    largest_only = tariff.largest_only and sum(bool(ours[name]) for name in compared) > 1
    if not differing:
        cure = "Remove rates, or that flag."
        only = "Slurm bills only a job's dearest resource (PriorityFlags=MAX_TRES), but rates add up."
        return f"{only} {cure}" if largest_only else None
    weights = _agreeing_weights(audit, queue, rates, partition)
    line = ",".join(_weight(name, weight) for name, weight in weights.items())
    tracked = audit.inventory.settings.get("AccountingStorageTRES", "").lower().split(",")
    untracked = [name for name in weights if name.startswith("gres/") and name not in tracked]
    return (
        f'Slurm bills {spelling.rates(differing)} in partition "{partition.name}", so budgets would not follow '
        f'these costs. Remove rates, or give the partition TRESBillingWeights="{line}"'
        + (f", and add {','.join(untracked)} to AccountingStorageTRES" if untracked else "")
        + (", and take MAX_TRES out of PriorityFlags." if largest_only else ".")
    )


def _same(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=1e-6, abs_tol=1e-9)


def _agreeing_weights(audit: Audit, queue: PlacedQueue, rates: Rates, partition: Partition) -> dict[str, float]:
    """They keep the weights that the queue has no say in: other types of GPU, licences and the like."""
    present = partition.billing_weights
    weights = {"cpu": rates.cpu, "mem": rates.memory_gb / MB_PER_GB, "node": rates.node}
    types = gpu_types(audit.inventory.nodes_of(partition))
    if queue.queue.gpu_type and len(types) > 1 and all(types):
        tariff = audit.inventory.tariff_of(partition)
        for kind in types:
            weights[f"gres/gpu:{kind.lower()}"] = (
                rates.gpu if kind == queue.queue.gpu_type else tariff.rates(kind)["gpu"]
            )
    elif types:
        weights["gres/gpu"] = rates.gpu
    others = {name: weight for name, weight in present.items() if not f"{name}:".startswith("gres/gpu:")}
    weights |= {name: weight for name, weight in others.items() if name not in weights}
    return {name: weight for name, weight in weights.items() if weight or name == "cpu"}


def _weight(name: str, weight: float) -> str:
    value = f"{spelling.number(weight * MB_PER_GB)}G" if name == "mem" else spelling.number(weight)
    return f"{_SLURM_NAMES.get(name, name.replace('gres/', 'GRES/'))}={value}"


def check_budgets(audit: Audit) -> None:
    inventory = audit.inventory
    budgeted = sorted({each.account for each in inventory.associations if each.limit is not None})
    for cause in why_budgets_fail(inventory.settings) if keeps_accounts(inventory.settings) else ():
        charged = [
            (path, account)
            for path, name in audit.accounts.items()
            for account in inventory.lineage(name)
            if account in budgeted
        ]
        if budgeted:
            path, account = charged[0] if charged else ((), budgeted[0])
            audit.mismatch(path, f'account "{account}" has a budget, but {cause}')
        elif audit.accounts:
            audit.warn(next(iter(audit.accounts)), f"a budget would have no effect, since {cause}")
