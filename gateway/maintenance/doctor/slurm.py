"""Checks Slurm: its commands, the controller, the queues, accounting and the user's account."""

import re
from collections.abc import Iterator, Mapping

from gateway.context import Context
from gateway.errors import GatewayError, SlurmUnavailableError
from gateway.facts import live_view
from gateway.plan.draft import ClusterView
from gateway.plan.offers import Offer, offers
from gateway.results import Check
from gateway.slurm.accounts import charged, default_account, enforced, keeps_accounts
from gateway.slurm.tools import SlurmTools
from gateway.submission.budgets import budget_of
from gateway.util.programs import user_name
from gateway.util.units import count_of

_COMMANDS = ("sbatch", "squeue", "scontrol", "scancel", "srun")
_OLDEST_RELEASE = (22, 5)
_NEED_THE_CONTROLLER = ("queues", "accounting", "account")
_TELL_ADMIN = "Tell the cluster's admin."


def check_slurm(context: Context) -> Iterator[Check]:
    yield (commands := _check_commands(context.tools))
    if commands.status == "failed":
        yield from _skipped(("controller", *_NEED_THE_CONTROLLER), "Needs Slurm's commands.")
        return
    try:
        configured, slurm = context.slurm().settings(), context.slurm()
        cluster = live_view(context)
        nodes = cluster.nodes
        slurm.jobs()
    except GatewayError as error:
        cure = f'Try "scontrol ping". If it fails too, slurmctld or munge is down, or out of reach. {_TELL_ADMIN}'
        unreachable = isinstance(error, SlurmUnavailableError)
        yield Check("controller", "failed", str(error), cure if unreachable else 'Set slurm.backend to "commands".')
        yield from _skipped(_NEED_THE_CONTROLLER, "Needs the controller.")
        return
    in_service = f"{sum(node.available for node in nodes)} of {count_of(len(nodes), 'node')} in service"
    name, release = configured.get("ClusterName"), configured.get("SLURM_VERSION")
    yield Check("controller", "ok", f'Cluster "{name}", Slurm {release}, {in_service}')
    yield _check_queues(context, cluster)
    yield _check_accounting(context, configured)
    yield _check_account(context, configured)


def _skipped(names: tuple[str, ...], why: str) -> Iterator[Check]:
    return (Check(name, "skipped", why) for name in names)


def _check_commands(tools: SlurmTools) -> Check:
    name = "slurm commands"
    if missing := [command for command in _COMMANDS if not _exists(tools, command)]:
        where = f"in {tools.bin_dir}" if tools.bin_dir else "on PATH"
        cure = "Run this on a login node, load Slurm's module, or set slurm.bin_dir in the site file."
        return Check(name, "failed", f"Not {where}: {', '.join(missing)}.", cure)
    try:
        # Sites wrap sbatch, but seldom scontrol.
        said = tools.ask("scontrol", "--version")
    except SlurmUnavailableError as error:
        return Check(name, "failed", str(error), f"Check that SLURM_CONF is unset or right. Otherwise: {_TELL_ADMIN}")
    release = re.search(r"slurm\S* ((\d+)\.(\d+)\S*)", said)
    detail = f"Slurm {release[1] if release else 'of an unknown release'}, with {tools.locate('sbatch')}"
    if release and (int(release[2]), int(release[3])) < _OLDEST_RELEASE:
        return Check(name, "warning", f"{detail}. The gateway is untested before 22.05.", "Upgrade Slurm.")
    return Check(name, "ok", detail)


def _exists(tools: SlurmTools, command: str) -> bool:
    try:
        return bool(tools.locate(command))
    except SlurmUnavailableError:
        return False


def _check_queues(context: Context, cluster: ClusterView) -> Check:
    mine = [offer for offer in offers(context.config, cluster) if offer.allowed]
    if not mine:
        cure = 'Ask to join one of their groups or accounts. "gateway queues --all" lists the queues.'
        return Check("queues", "failed", "No queue is open to you.", cure)
    closed = [f'"{offer.name}" {why}' for offer in mine if (why := _why_closed(offer, cluster))]
    if closed:
        cure = f'{_TELL_ADMIN} "sinfo -R" and "gateway admin check" say more.'
        return Check("queues", "failed" if len(closed) == len(mine) else "warning", f"{'; '.join(closed)}.", cure)
    return Check("queues", "ok", ", ".join(offer.name for offer in mine))


def _why_closed(offer: Offer, cluster: ClusterView) -> str | None:
    partitions = [cluster.partition(name) for name in offer.partitions.split(",")] if offer.partitions else []
    if not all(partitions):
        return "names a partition that does not exist"
    if partitions and not any(partition and partition.state == "UP" for partition in partitions):
        return "has a partition that is not up"
    return None if any(node.available for node in offer.nodes(cluster)) else "has no node in service"


def _check_accounting(context: Context, configured: Mapping[str, str]) -> Check:
    name, without = "accounting", "Jobs run, but their use of CPU and memory is not known afterwards."
    if not keeps_accounts(configured):
        return Check(name, "warning", f"Slurm keeps no accounts. {without}", "Ask the admin to set up slurmdbd.")
    if not _exists(context.tools, "sacct"):
        return Check(name, "warning", f"sacct is missing. {without}", "Ask the admin to install it beside sbatch.")
    try:
        context.slurm().accounting(["1"])
    except GatewayError as error:
        return Check(name, "failed", str(error), f"slurmdbd is down or out of reach. Jobs still run. {_TELL_ADMIN}")
    return Check(name, "ok", "slurmdbd answers")


def _check_account(context: Context, configured: Mapping[str, str]) -> Check:
    name, user = "account", user_name()
    if not keeps_accounts(configured):
        return Check(name, "skipped", "Needs accounting.")
    try:
        known = context.slurm().associations(user)
    except SlurmUnavailableError as error:
        return Check(name, "warning", str(error), f'Try "scontrol show assoc_mgr". If it fails too: {_TELL_ADMIN}')
    if not (mine := sorted({each.account for each in known if each.user == user})):
        if "associations" not in enforced(configured):
            return Check(name, "ok", f"{user} is in no account, and Slurm asks for none")
        cure = f"Ask the admin to run: sacctmgr add user {user} account=ACCOUNT"
        return Check(name, "failed", f"{user} is in no Slurm account, so Slurm refuses every job.", cure)
    default = default_account(known, user)
    for association in charged(known, user, default or "", None):
        if budget_of(association, context.config.site).balance == 0:
            cure = 'Choose another project, or ask the admin for more. "gateway balance" shows the figures.'
            return Check(name, "warning", f'The budget of account "{association.account}" is used up.', cure)
    return Check(name, "ok", ", ".join(f"{each} (default)" if each == default else each for each in mine))
