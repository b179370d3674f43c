"""Whether what a site file names exists: partitions, GPU types, features, accounts, QOS and Unix groups."""

import shlex

from gateway.admin.audit import Audit, PlacedQueue
from gateway.admin.inventory import gpu_types, group_exists, may_hide_accounts
from gateway.errors import suggest
from gateway.slurm.accounts import keeps_accounts
from gateway.slurm.features import features_in
from gateway.spec.document import KeyPath

_NO_ACCOUNTS = "has no effect, since Slurm keeps no accounts here. Set up slurmdbd, or remove it."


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
    known, path = audit.inventory.partitions, (*queue.path, "partition")
    for name in queue.partition_names:
        if name not in known:
            implied = "" if queue.queue.partition else ", and a queue's own name is its default"
            audit.mismatch(path, f'Slurm has no partition "{name}"{implied}. {suggest(name, known)}')
        elif not audit.inventory.nodes_of(known[name]):
            audit.warn(path, f'partition "{name}" has no nodes, so no job starts there. Add some, or remove the queue.')


def _check_hardware(audit: Audit, queue: PlacedQueue) -> None:
    if not queue.all_nodes:
        return
    where = f'partition "{",".join(queue.partition_names)}"' if queue.partition_names else "the cluster"
    features = {feature for node in queue.all_nodes for feature in node.features}
    for path, constraint in queue.setting("constraint").items():
        missing = [name for name in features_in(constraint) if name not in features]
        for name in missing:
            cure = suggest(name, features) if features else "Set Features on its nodes in slurm.conf, or remove this."
            audit.mismatch(path, f'no node of {where} has the feature "{name}". {cure}')
        if not missing and not queue.matching_nodes:
            audit.mismatch(path, f"no node of {where} has these features together. Ask for fewer.")
    types = [kind for kind in gpu_types(queue.nodes) if kind]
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
            for partition in queue.partitions if queue.partition_names else ():
                if not partition.admits_qos(name):
                    cure = "Choose another, or change its AllowQos or DenyQos."
                    audit.mismatch(path, f'partition "{partition.name}" does not take the QOS "{name}". {cure}')


def _check_account_access(audit: Audit, queue: PlacedQueue) -> None:
    inventory = audit.inventory
    # A user's share does not say which accounts are above it.
    known = {each.account for each in inventory.associations if each.user is None}
    for path, name in queue.setting("account").items():
        for partition in queue.partitions if name.lower() in known and queue.partition_names else ():
            if not partition.admits_account(inventory.lineage(name)):
                cure = "Choose another, or change its AllowAccounts or DenyAccounts."
                audit.mismatch(path, f'partition "{partition.name}" does not take the account "{name}". {cure}')


def _check_accounts(audit: Audit) -> None:
    settings, known = audit.inventory.settings, {each.account for each in audit.inventory.associations}
    for path, name in audit.accounts.items():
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
    named: dict[KeyPath, str] = {("groups", name): name for name in audit.config.site.groups}
    for queue in audit.listed_queues:
        named |= {(*queue.path, "groups", index): name for index, name in enumerate(queue.queue.groups)}
    for path, name in named.items():
        if not group_exists(name):
            audit.mismatch(path, f'"{name}" is not a Unix group on this host. Correct the name, or create the group.')


def _check_queue_references(audit: Audit) -> None:
    """In a file with no queues these name partitions, which reading the file cannot check."""
    site = audit.config.site
    named: dict[KeyPath, str | None] = {("default_queue",): site.default_queue, ("pulls", "queue"): site.pulls.queue}
    named |= {("shapes", name, "queue"): shape.queue for name, shape in site.shapes.items()}
    named |= {("groups", name, "default_queue"): group.default_queue for name, group in site.groups.items()}
    for path, name in named.items():
        if name and name not in audit.queues:
            audit.mismatch(path, f'Slurm has no partition "{name}". {suggest(name, audit.queues)}')
