"""Writes a first site file for a cluster."""

from collections.abc import Iterator

from gateway.admin import spelling
from gateway.admin.inventory import Inventory, gpu_types
from gateway.admin.proposal import ProposedQueue, propose_queues, why_unusable
from gateway.admin.spelling import text
from gateway.util.units import count_of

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

_EXAMPLES = """\
# A job's project chooses the Slurm account that it charges. "gateway admin budget" sets an account's tokens.
# projects:
#   ml-training: {account: ml, description: Model training}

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
    queues = propose_queues(inventory)
    yield _HEADER.format(cluster=text(inventory.settings.get("ClusterName", "")))
    if queues:
        default = min(queues, key=lambda queue: (not queue.partition.default, bool(queue.partition.allowed_groups)))
        yield "# The queue of a job that names none."
        yield f"default_queue: {text(default.name)}\n"
    yield _QUEUES
    for queue in queues:
        yield from _queue_lines(queue, inventory)
    for partition in inventory.partitions.values():
        if reason := why_unusable(partition, inventory):
            yield f"  # The partition {text(partition.name)} is left out: {reason}."
    yield '\n# Sizes of worker, as fractions of a node. "resources: {shape: NAME}" alone picks the queue too.\nshapes:'
    for queue in queues:
        for name, size in queue.shapes.items():
            yield f"  {text(name)}: {spelling.mapping({'queue': text(queue.name), **spelling.amounts(size)})}"
    yield f"\n{_EXAMPLES}"
    yield f"slurm: {{bin_dir: {text(bin_dir)}}}" if bin_dir else "# slurm: {bin_dir: /opt/slurm/bin}"


def _queue_lines(queue: ProposedQueue, inventory: Inventory) -> Iterator[str]:
    partition = queue.partition
    state = "" if partition.state == "UP" else f", {partition.state} at present"
    yield f"  {text(queue.name)}:"
    yield f"    partition: {text(partition.name)}  # {count_of(len(queue.nodes), 'node')}{state}"
    if queue.gpu_type:
        yield f"    gpu_type: {text(queue.gpu_type)}"
    if queue.groups:
        yield f"    groups: [{', '.join(map(text, queue.groups))}]"
    if unknown := [group for group in partition.allowed_groups if group not in queue.groups]:
        yield f"    # AllowGroups has groups that this host does not know: {', '.join(map(text, unknown))}"
    yield f"    defaults: {spelling.mapping(spelling.amounts(queue.defaults))}"
    yield f"    limits: {spelling.mapping(spelling.amounts(queue.limits))}"
    tariff = inventory.tariff_of(partition)
    types = [queue.gpu_type] if queue.gpu_type else gpu_types(queue.nodes) or [""]
    rates = {spelling.rates(tariff.rates(kind)) for kind in types}
    if tariff.largest_only or len(rates) > 1:
        how = "only a job's dearest resource (MAX_TRES)" if tariff.largest_only else "each type of GPU differently"
        yield f"    # Slurm bills {how}, which rates cannot say. Leave them out."
    else:
        yield f"    # rates: {rates.pop()}"
