"""Whether any nodes could ever run a job. Slurm skips this check for a job that is submitted held."""

from collections.abc import Callable

from gateway.errors import suggest
from gateway.plan.cluster import ClusterView
from gateway.plan.draft import Draft
from gateway.plan.resources import total_memory
from gateway.slurm.rows import Node
from gateway.spec.job import Amounts
from gateway.units import MB_PER_GB, count_of, format_size


def gpus_of(node: Node, gpu_type: str | None) -> int:
    return node.gpus.get(gpu_type, 0) if gpu_type else sum(node.gpus.values())


def fits(node: Node, resources: Amounts) -> bool:
    return (
        node.cpus >= (resources.cpu or 1)
        and node.memory_mb >= (total_memory(resources) or 0)
        and gpus_of(node, resources.gpu_type) >= (resources.gpu or 0)
        and (node.disk_mb == 0 or node.disk_mb >= (resources.disk or 0))
    )


def check_fit(draft: Draft, cluster: ClusterView, elsewhere: Callable[[], str | None]) -> list[Node]:
    """Returns the nodes that fit. A job that any node can take costs no call, and gets none."""
    resources, workers = draft.spec.resources, draft.spec.workers
    memory = total_memory(resources) or 0
    modest = (resources.cpu or 1) == workers == 1 and memory <= MB_PER_GB and not (resources.gpu or resources.disk)
    nodes = [] if modest or draft.problems or not draft.partition else cluster.nodes_of(draft.partition.name)
    fitting = [node for node in nodes if fits(node, resources)]
    if not nodes or len(fitting) >= workers:
        return fitting
    queue, cure = f'queue "{draft.shown_queue}"', elsewhere() or "Ask for less."
    types = {kind for node in nodes for kind in node.gpus if kind}
    largest: list[tuple[str, int, int, Callable[[int], str]]] = [
        ("cpu", resources.cpu or 1, max(node.cpus for node in nodes), str),
        ("memory", memory, max(node.memory_mb for node in nodes), format_size),
        ("gpu", resources.gpu or 0, max(gpus_of(node, None) for node in nodes), str),
        ("disk", resources.disk or 0, max(node.disk_mb for node in nodes) or resources.disk or 0, format_size),
    ]
    for name, asked, most, show in largest:
        if asked > most:
            draft.refuse(
                ("resources", name), f"{show(asked)} is more than any node of {queue} has ({show(most)}). {cure}"
            )
    if resources.gpu and resources.gpu_type and resources.gpu_type not in types:
        advice = suggest(resources.gpu_type, types)
        draft.refuse(("resources", "gpu_type"), f'{queue} has no "{resources.gpu_type}" GPUs. {advice}')
    if not draft.problems:
        field = "workers" if fitting else "resources"
        draft.refuse(
            (field,), f"{queue} has {count_of(len(fitting), 'node')} of that size, and the job needs {workers}. {cure}"
        )
    return fitting
