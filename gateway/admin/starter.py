"""Writes a first site file for a cluster, from the template `site.yaml.j2`."""

from functools import partial

import jinja2

from gateway.admin import spelling
from gateway.admin.inventory import Inventory, features_of, for_cluster, gpu_types, group_exists, take_inventory
from gateway.admin.proposal import ProposedQueue, default_of, fit_queues, propose_queues, why_unusable
from gateway.errors import InputError
from gateway.plan.allocation import slurm_tariff
from gateway.site.config import Config
from gateway.util.files import gateway_home
from gateway.util.units import count_of

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("gateway.admin", "."),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(text=spelling.text, amounts=spelling.amounts, mapping=spelling.mapping)
_templates.globals.update(count_of=count_of, default_of=default_of, features_of=features_of)
_templates.tests.update(group=group_exists)


def starter_site_file(cluster: str | None) -> str:
    # The present file only says where Slurm is, and a missing or broken one is a reason to be here.
    try:
        config = Config.load(personal=False)
    except InputError:
        config = Config(gateway_home())
    return starter_file(take_inventory(for_cluster(config, cluster)), config.site.slurm.bin_dir)


def starter_file(inventory: Inventory, bin_dir: str | None = None) -> str:
    proposed, jobs_dir = fit_queues(propose_queues(inventory), inventory)
    accounts = {each.account for each in inventory.associations if each.user}
    return _templates.get_template("site.yaml.j2").render(
        cluster=inventory.settings.get("ClusterName", ""),
        queues=[queue for queue in proposed if not queue.refusal],
        refused=[queue for queue in proposed if queue.refusal],
        unusable={each.name: why_unusable(each, inventory) for each in inventory.partitions},
        describe_rates=partial(_describe_rates, inventory),
        own_accounts=inventory.own_accounts,
        other_accounts=sorted(accounts - {"root", *inventory.own_accounts}),
        jobs_dir=jobs_dir,
        bin_dir=bin_dir,
    )


def _describe_rates(inventory: Inventory, queue: ProposedQueue) -> str:
    tariff = slurm_tariff(queue.partition, inventory)
    types = gpu_types(queue.nodes, queue.settings.get("gpu_type"))
    rates = {spelling.rates(tariff.rates(kind)) for kind in types or [""]}
    if tariff.largest_only or len(rates) > 1:
        how = "only a job's dearest resource (MAX_TRES)" if tariff.largest_only else "each type of GPU differently"
        return f"Slurm bills {how}, which rates cannot say. Leave them out."
    return f"rates: {rates.pop()}"
