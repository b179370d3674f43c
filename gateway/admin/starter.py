"""Writes a first site file for a cluster."""

from collections.abc import Iterable, Iterator

from gateway.admin import spelling
from gateway.admin.inventory import Inventory, gpu_types, group_exists
from gateway.admin.proposal import ProposedQueue, default_of, fit_queues, propose_queues, why_unusable
from gateway.admin.spelling import text
from gateway.util.units import count_of

_MOST_ACCOUNTS = 50

_HEADER = """\
# The site file of the cluster {cluster}, as "gateway admin init" proposed it. It belongs in /etc/gateway/site.yaml;
# files in site.d beside it are laid over it. After each edit, run "gateway admin check".
"""

_QUEUES = """\
# What users pick with "queue:". Amounts are per worker, and a request above a limit is refused, never reduced.
# A queue may also have: description, account, qos, constraint, groups, gpu_vendor, memory_style, gpu_style, mpi,
# slurm, container, and priorities like {low: {nice: 1000}, high: {qos: urgent}}.
# Rates are tokens per hour. They default to what Slurm bills, which the commented lines show.
queues:"""

_PROJECTS = """
# A job's project chooses the Slurm account that it charges. "gateway admin budget" sets an account's tokens."""

_EXAMPLES = """\
# Defaults and further limits for the members of a Unix group.
# groups:
#   students: {limits: {gpu: 1, timeout: 4h}, own_registries: false}

# Data that jobs mount by name.
# datasets:
#   corpus: {path: /datasets/corpus, mode: ro}

# Images that users pick by name.
# images:
#   python: {image: "python:3.12", description: Plain Python}

# Where a bare image name is looked up, in order.
# registries:
#   - {name: local, host: registry.example.org}

# For login nodes that may not convert large images.
# pulls: {as_job: true, resources: {cpu: 2, memory: 4G, timeout: 30m}}

# What every container gets.
# container:
#   mounts: ["/datasets:/datasets:ro"]
#   environment: {NCCL_SOCKET_IFNAME: ib0}

# Compute nodes must see all of these but scratch, which is their own. public needs mode 1777.
# paths:
#   jobs: /scratch/$USER/gateway/jobs
#   images: /scratch/$USER/gateway/images
#   shared_images: /sw/images
#   public: /shared/gateway
#   scratch: /local

# Whether jobs' output is kept, and for how long.
# logs: {collect: true, retention: 90d}

# For an Apptainer that is not on PATH.
# apptainer: {setup: [module load apptainer]}

# For Slurm commands that are not on every PATH, such as cron's."""


def starter_file(inventory: Inventory, bin_dir: str | None = None) -> str:
    return "\n".join(_lines(inventory, bin_dir)) + "\n"


def _lines(inventory: Inventory, bin_dir: str | None) -> Iterator[str]:
    proposed, jobs = fit_queues(propose_queues(inventory), inventory)
    queues = [queue for queue in proposed if not queue.refusal]
    yield _HEADER.format(cluster=text(inventory.settings.get("ClusterName", "")))
    if queues:
        yield "# The queue of a job that names none."
        yield f"default_queue: {text(default_of(queues).name)}\n"
    yield _QUEUES
    for queue in queues:
        yield from _queue_lines(queue, inventory)
    for queue in proposed:
        if queue.refusal:
            yield f"  # The queue {text(queue.name)} is left out, since Slurm refuses its jobs: {text(queue.refusal)}"
    for partition in inventory.partitions.values():
        if reason := why_unusable(partition, inventory):
            yield f"  # The partition {text(partition.name)} is left out: {reason}."
    yield '\n# Sizes of worker, as fractions of a node. "resources: {shape: NAME}" alone picks the queue too.\nshapes:'
    for queue in queues:
        for name, size in queue.shapes.items():
            yield f"  {text(name)}: {spelling.mapping({'queue': text(queue.name), **spelling.amounts(size)})}"
    yield _PROJECTS
    yield from _project_lines(inventory)
    if jobs:
        yield f"\n# Slurm refuses jobs from the usual folder.\npaths: {{jobs: {text(jobs)}}}"
    yield f"\n{_EXAMPLES}"
    yield f"slurm: {{bin_dir: {text(bin_dir)}}}" if bin_dir else "# slurm: {bin_dir: /opt/slurm/bin}"


def _project_lines(inventory: Inventory) -> Iterator[str]:
    """Lists the caller's accounts, and as comments the first of the others."""
    own = inventory.own_accounts
    others = sorted({each.account for each in inventory.associations if each.user} - {"root", *own})
    yield "projects:" if own else "# projects:"
    yield from (f"  {text(name)}: {{account: {text(name)}}}" for name in own)
    yield from (f"#   {text(name)}: {{account: {text(name)}}}" for name in (others or ["ml-training"])[:_MOST_ACCOUNTS])


def _queue_lines(queue: ProposedQueue, inventory: Inventory) -> Iterator[str]:
    partition = queue.partition
    state = "" if partition.state == "UP" else f", {partition.state} at present"
    yield f"  {text(queue.name)}:"
    for key, value in queue.settings.items():
        line = f"    {key}: {text(value)}"
        if key == "partition":
            line += f"  # {text(partition.name)} has {count_of(len(queue.nodes), 'node')}{state}"
        yield line
    if features := sorted({feature for node in queue.nodes for feature in node.features}):
        yield f"    # Features for a constraint: {_listed(features[:20])}"
    if partition.allowed_accounts:
        yield f"    # Only for the accounts {_listed(partition.allowed_accounts[:20])}"
    if groups := list(filter(group_exists, partition.allowed_groups)):
        yield f"    groups: [{_listed(groups)}]"
    if unknown := [group for group in partition.allowed_groups if group not in groups]:
        yield f"    # AllowGroups has groups that this host does not know: {_listed(unknown)}"
    yield f"    defaults: {spelling.mapping(spelling.amounts(queue.defaults))}"
    yield f"    limits: {spelling.mapping(spelling.amounts(queue.limits))}"
    tariff = inventory.tariff_of(partition)
    types = [queue.settings["gpu_type"]] if "gpu_type" in queue.settings else gpu_types(queue.nodes) or [""]
    rates = {spelling.rates(tariff.rates(kind)) for kind in types}
    if tariff.largest_only or len(rates) > 1:
        how = "only a job's dearest resource (MAX_TRES)" if tariff.largest_only else "each type of GPU differently"
        yield f"    # Slurm bills {how}, which rates cannot say. Leave them out."
    else:
        yield f"    # rates: {rates.pop()}"


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(text, names))
