"""Checks that a site file agrees with Slurm's configuration: in its names, its sizes and its rates."""

import math
import shlex
from collections.abc import Mapping
from functools import partial
from typing import Any

from gateway.admin import spelling
from gateway.admin.accounting import why_budgets_fail
from gateway.admin.audit import Audit, PlacedQueue
from gateway.admin.inventory import features_of, gpu_types, group_exists, may_hide_accounts
from gateway.errors import suggest
from gateway.plan.allocation import fits, largest, slurm_tariff, total_memory
from gateway.site.model import Limits, Rates
from gateway.slurm.accounts import keeps_accounts, lineage, wall_limiting
from gateway.slurm.rows import Partition
from gateway.slurm.values import features_in
from gateway.spec.document import KeyPath
from gateway.spec.fields import Model
from gateway.spec.job import Amounts
from gateway.util.units import MB_PER_GB

_NO_ACCOUNTS = "has no effect, since Slurm keeps no accounts here. Set up slurmdbd, or remove it."
Bounds = dict[str, tuple[int, str]]
"""Each amount has its most, and the words for what sets that."""
Faults = dict[KeyPath, str]
_SLURM_NAMES = {"cpu": "CPU", "mem": "Mem", "node": "Node"}


def check_names(audit: Audit) -> None:
    for queue in audit.listed_queues:
        _check_partitions(audit, queue)
        _check_hardware(audit, queue)
        _check_qos(audit, queue)
        _check_account_access(audit, queue)
    _check_accounts(audit)
    _check_groups(audit)
    _check_queue_references(audit)


def _check_partitions(audit: Audit, queue: PlacedQueue) -> None:
    known = {each.name: each for each in audit.inventory.partitions}
    path = (*queue.path, "partition")
    for name in queue.partition_names:
        if name not in known:
            implied = "" if queue.queue.partition else ", and a queue's own name is its default"
            audit.mismatch(path, f'Slurm has no partition "{name}"{implied}. {suggest(name, known)}')
        elif not audit.inventory.nodes_in(known[name]):
            audit.warn(path, f'partition "{name}" has no nodes, so no job starts there. Add some, or remove the queue.')


def _check_hardware(audit: Audit, queue: PlacedQueue) -> None:
    if not queue.all_nodes:
        return
    where = f'partition "{",".join(queue.partition_names)}"' if queue.partition_names else "the cluster"
    features = features_of(queue.all_nodes)
    for path, constraint in queue.setting("constraint").items():
        missing = [name for name in features_in(constraint) if name not in features]
        for name in missing:
            cure = suggest(name, features) if features else "Set Features on its nodes in slurm.conf, or remove this."
            audit.mismatch(path, f'no node of {where} has the feature "{name}". {cure}')
        if not missing and not queue.matching_nodes:
            audit.mismatch(path, f"no node of {where} has these features together. Ask for fewer.")
    types = list(filter(None, gpu_types(queue.nodes)))
    if (wanted := queue.queue.gpu_type) and wanted not in types:
        cure = suggest(wanted, types) if types else "Slurm gives none of them a type of GPU, so remove this."
        audit.mismatch((*queue.path, "gpu_type"), f'no node of this queue has "{wanted}" GPUs. {cure}')


def _check_qos(audit: Audit, queue: PlacedQueue) -> None:
    inventory, named = audit.inventory, queue.setting("qos")
    for priority, settings in queue.queue.priorities.items():
        if settings.qos:
            named[*queue.path, "priorities", priority, "qos"] = settings.qos
    for path, name in named.items():
        if not keeps_accounts(inventory.settings):
            audit.warn(path, _NO_ACCOUNTS)
        elif name.lower() not in {each.lower() for each in inventory.qos}:
            cure = f"{suggest(name, inventory.qos)} To create it: sacctmgr add qos {shlex.quote(name)}"
            audit.mismatch(path, f'Slurm has no QOS "{name}". {cure}')
        else:
            for partition in queue.named_partitions:
                if not partition.admits_qos(name):
                    cure = "Choose another, or change its AllowQos or DenyQos."
                    audit.mismatch(path, f'partition "{partition.name}" does not take the QOS "{name}". {cure}')


def _check_account_access(audit: Audit, queue: PlacedQueue) -> None:
    inventory = audit.inventory
    # A user's share does not say which accounts are above it.
    known = {each.account for each in inventory.associations if each.user is None}
    for path, name in queue.setting("account").items():
        for partition in queue.named_partitions if name.lower() in known else ():
            if not partition.admits_account(lineage(inventory.associations, name)):
                cure = "Choose another, or change its AllowAccounts or DenyAccounts."
                audit.mismatch(path, f'partition "{partition.name}" does not take the account "{name}". {cure}')


def _check_accounts(audit: Audit) -> None:
    settings = audit.inventory.settings
    known = {each.account for each in audit.inventory.associations}
    for path, name in audit.charged_accounts.items():
        if name.lower() in known:
            continue
        if not keeps_accounts(settings):
            audit.warn(path, _NO_ACCOUNTS)
        elif may_hide_accounts(settings):
            audit.warn(path, f'Slurm shows you no account "{name}", but PrivateData may hide it. Check as root.')
        else:
            cure = f"{suggest(name, known - {'root'})} To create it: sacctmgr add account {shlex.quote(name)}"
            audit.mismatch(path, f'Slurm has no account "{name}". {cure}')


def _check_groups(audit: Audit) -> None:
    named: dict[KeyPath, str] = {("groups", name): name for name in audit.site.groups}
    for queue in audit.listed_queues:
        named |= {(*queue.path, "groups", index): name for index, name in enumerate(queue.queue.groups)}
    for path, name in named.items():
        if not group_exists(name):
            audit.mismatch(path, f'"{name}" is not a Unix group on this host. Correct the name, or create the group.')


def _check_queue_references(audit: Audit) -> None:
    """In a file with no queues these name partitions, which reading the file cannot check."""
    site = audit.site
    named: dict[KeyPath, str | None] = {("default_queue",): site.default_queue, ("pulls", "queue"): site.pulls.queue}
    named |= {("shapes", name, "queue"): shape.queue for name, shape in site.shapes.items()}
    named |= {("groups", name, "default_queue"): group.default_queue for name, group in site.groups.items()}
    for path, name in named.items():
        if name and name not in audit.queues:
            audit.mismatch(path, f'Slurm has no partition "{name}". {suggest(name, audit.queues)}')


def check_sizes(audit: Audit) -> None:
    site = audit.site
    for queue in audit.listed_queues:
        limits = _given(queue.queue.limits)
        _report(audit, (*queue.path, "limits"), _above(limits, _of_cluster(queue, queue.queue.gpu_type)))
        _report(audit, (*queue.path, "defaults"), _faults(_given(queue.queue.defaults), queue))
    for name, shape in site.shapes.items():
        if shape.queue is None:
            _check_queueless_shape(audit, name, shape.resources())
        elif shape.queue in audit.queues:
            _report(audit, ("shapes", name), _faults(shape.resources(), audit.queues[shape.queue]))
    for name, group in site.groups.items():
        asked = _given(group.defaults)
        faults = _above(asked, _of_limits(group.limits, f'group "{name}" allows'))
        if queue_of_group := _queue_or_default(audit, group.default_queue):
            faults = faults or _faults(asked, queue_of_group)
        _report(audit, ("groups", name, "defaults"), faults)
    if site.pulls.as_job and (queue_of_pulls := _queue_or_default(audit, site.pulls.queue)):
        _report(audit, ("pulls", "resources"), _faults(_given(site.pulls.resources), queue_of_pulls))


def _given(model: Model) -> dict[str, Any]:
    return model.model_dump(exclude_none=True, exclude={"image", "stall_timeout"})


def _report(audit: Audit, path: KeyPath, faults: Faults) -> None:
    for inner, message in faults.items():
        audit.mismatch((*path, *inner), message)


def _queue_or_default(audit: Audit, name: str | None) -> PlacedQueue | None:
    site = audit.site
    slurms = (each.name for each in audit.inventory.partitions if each.default and not site.queues)
    only = next(iter(site.queues)) if len(site.queues) == 1 else ""
    return audit.queues.get(name or site.default_queue or next(slurms, only))


def _check_queueless_shape(audit: Audit, name: str, asked: Mapping[str, Any]) -> None:
    faults = [_faults(asked, queue) for queue in audit.queues.values() if queue.partitions]
    if faults and all(faults):
        inner, message = next(iter(min(faults, key=len).items()))
        audit.mismatch(("shapes", name, *inner), f"the shape fits no queue. For one, {message}")


def _faults(own: Mapping[str, Any], queue: PlacedQueue) -> Faults:
    """Finds what in `own` stops a job that leaves the rest to the queue."""
    settings = queue.queue
    given = {"gpu_type": settings.gpu_type, **_given(settings.defaults), **own}
    given.pop("timeout", None)
    resources = Amounts.model_validate(given)
    if "gpu_type" in own and (wrong_type := _wrong_gpu_type(own["gpu_type"], queue)):
        return {("gpu_type",): wrong_type}
    asked = dict(own) | ({"memory": total_memory(resources)} if "shm" in own else {})
    cluster = _of_cluster(queue, resources.gpu_type)
    bounds = _of_limits(settings.limits, f'queue "{queue.name}" allows')
    bounds |= {name: bound for name, bound in cluster.items() if name not in bounds or bound[0] < bounds[name][0]}
    if faults := _above(asked, bounds):
        return faults
    # An amount that is too much by itself has been reported where it was written.
    unreported = own and not _above(_given(resources) | {"memory": total_memory(resources) or 0}, cluster)
    if unreported and "gpu" in cluster and not any(fits(node, resources) for node in queue.nodes):
        return {(): f'no node of queue "{queue.name}" has all of this at once. Ask for less.'}
    return {}


def _wrong_gpu_type(wanted: str, queue: PlacedQueue) -> str | None:
    if queue.queue.gpu_type not in (None, wanted):
        return f'queue "{queue.name}" has {queue.queue.gpu_type} GPUs, not {wanted}. Remove this, or change the queue.'
    types = list(filter(None, gpu_types(queue.nodes)))
    if queue.nodes and wanted not in types:
        return f'no node of queue "{queue.name}" has "{wanted}" GPUs. {suggest(wanted, types)}'
    return None


def _above(asked: Mapping[str, Any], bounds: Bounds) -> Faults:
    faults: Faults = {}
    for name, (most, what) in bounds.items():
        if asked.get(name) != "all" and (asked.get(name) or 0) > most:
            amount = spelling.amount(name, asked[name])
            if name == "memory" and "shm" in asked:
                amount += " (with shm)"
            cure = f"({spelling.amount(name, most)}). Lower it to at most that." if most else "(none). Remove it."
            faults[(name,)] = f"{amount} is more than {what} {cure}"
    return faults


def _of_limits(limits: Limits, what: str) -> Bounds:
    return {name: (most, what) for name, most in _given(limits).items()}


def _of_cluster(queue: PlacedQueue, gpu_type: str | None) -> Bounds:
    """Of several partitions, a job starts in one that takes it."""
    candidates = [_of_partition(queue, each, gpu_type) for each in queue.partitions]
    return {
        name: max(bounds[name] for bounds in candidates)
        for name in Limits.model_fields
        if candidates and all(name in bounds for bounds in candidates)
    }


def _of_partition(queue: PlacedQueue, partition: Partition, gpu_type: str | None) -> Bounds:
    bounds: Bounds = {}
    allows = f'of partition "{partition.name}" allows'
    own = queue.inventory.qos.get((queue.queue.qos or "").lower())
    lifted = own and own.lifts_partition_limits
    if partition.max_seconds and not lifted:
        bounds["timeout"] = partition.max_seconds, f"MaxTime {allows}"
    qos = wall_limiting(queue.inventory.qos, queue.queue.qos, partition)
    if qos and qos.max_seconds and (not bounds or qos.max_seconds < bounds["timeout"][0]):
        bounds["timeout"] = qos.max_seconds, f'MaxWall of the QOS "{qos.name}" allows'
    if not (nodes := [node for node in queue.nodes if partition.name in node.partitions]):
        return bounds
    sizes = largest(nodes, gpu_type)
    # A type that does not exist is a finding of its own.
    if queue.queue.gpu_style == "none" or gpu_type not in (None, *gpu_types(queue.nodes)):
        del sizes["gpu"]
    bounds |= {name: (most, f'any node of queue "{queue.name}" has') for name, most in sizes.items()}
    bounds["workers"] = len({node.name for node in nodes}), f'the number of nodes in queue "{queue.name}"'
    for name, setting, most in (
        ("cpu", "MaxCPUsPerNode", partition.max_cpus),
        ("memory", "MaxMemPerNode", partition.max_memory_mb),
        ("workers", "MaxNodes", partition.max_nodes),
    ):
        if most is not None and name in bounds and most <= bounds[name][0]:
            bounds[name] = most, f"{setting} {allows}"
    return bounds


def check_rates(audit: Audit) -> None:
    for queue in audit.listed_queues:
        for partition in queue.named_partitions:
            if queue.queue.rates and (message := _difference(queue, queue.queue.rates, partition)):
                audit.mismatch((*queue.path, "rates"), message)


def _difference(queue: PlacedQueue, rates: Rates, partition: Partition) -> str | None:
    tariff, ours = slurm_tariff(partition, queue.inventory), rates.model_dump()
    types = gpu_types(queue.nodes, queue.queue.gpu_type)
    # Where there are no GPUs, their rate charges nobody.
    compared = [name for name in ours if name != "gpu" or types]
    same = partial(math.isclose, rel_tol=1e-6, abs_tol=1e-9)
    billed = (tariff.rates(kind) for kind in types or [""])
    differing = next((each for each in billed if not all(same(each[name], ours[name]) for name in compared)), None)
    largest_only = tariff.largest_only and sum(bool(ours[name]) for name in compared) > 1
    if not differing:
        only = "Slurm bills only a job's dearest resource (PriorityFlags=MAX_TRES), but rates add up."
        return f"{only} Remove rates, or that flag." if largest_only else None
    weights = _agreeing_weights(queue, rates, partition)
    line = ",".join(_weight(name, weight) for name, weight in weights.items())
    tracked = queue.inventory.settings.get("AccountingStorageTRES", "").lower().split(",")
    untracked = [name for name in weights if name.startswith("gres/") and name not in tracked]
    cures = [f'give the partition TRESBillingWeights="{line}"']
    if untracked:
        cures.append(f"add {','.join(untracked)} to AccountingStorageTRES")
    if largest_only:
        cures.append("take MAX_TRES out of PriorityFlags")
    return (
        f'Slurm bills {spelling.rates(differing)} in partition "{partition.name}", so budgets would not follow '
        f"these costs. Remove rates, or {', and '.join(cures)}."
    )


def _agreeing_weights(queue: PlacedQueue, rates: Rates, partition: Partition) -> dict[str, float]:
    """They keep the weights that the queue has no say in: other types of GPU, licences and the like."""
    weights = {"cpu": rates.cpu, "mem": rates.memory_gb / MB_PER_GB, "node": rates.node}
    types = gpu_types(queue.inventory.nodes_in(partition))
    if queue.queue.gpu_type and len(types) > 1 and all(types):
        tariff = slurm_tariff(partition, queue.inventory)
        for kind in types:
            is_ours = kind == queue.queue.gpu_type
            weights[f"gres/gpu:{kind.lower()}"] = rates.gpu if is_ours else tariff.rates(kind)["gpu"]
    elif types:
        weights["gres/gpu"] = rates.gpu
    for name, weight in partition.billing_weights.items():
        if not f"{name}:".startswith("gres/gpu:"):
            weights.setdefault(name, weight)
    return {name: weight for name, weight in weights.items() if weight or name == "cpu"}


def _weight(name: str, weight: float) -> str:
    value = f"{spelling.number(weight * MB_PER_GB)}G" if name == "mem" else spelling.number(weight)
    return f"{_SLURM_NAMES.get(name, name.replace('gres/', 'GRES/'))}={value}"


def check_budgets(audit: Audit) -> None:
    inventory, accounts = audit.inventory, audit.charged_accounts
    if not keeps_accounts(inventory.settings):
        return
    budgeted = {each.account for each in inventory.associations if each.limit is not None}
    above = [(path, each) for path, name in accounts.items() for each in lineage(inventory.associations, name)]
    charged = [(path, account) for path, account in above if account in budgeted]
    for cause in why_budgets_fail(inventory.settings):
        if budgeted:
            path, account = charged[0] if charged else ((), min(budgeted))
            audit.mismatch(path, f'account "{account}" has a budget, but {cause}')
        elif accounts:
            audit.warn(next(iter(accounts)), f"a budget would have no effect, since {cause}")
