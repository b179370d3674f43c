"""How many packers a sweep gets, and how large they are. A packer runs one task in each of its slots.

The runtime counts the slots from what Slurm really gave, so sbatch's command line may still change a size.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median_low
from typing import Any, NamedTuple

from gateway.plan.allocation import (
    Allocation,
    as_sent,
    constraint_of,
    fits,
    gpus_of,
    is_exclusive,
    queue_tariff,
    slurm_tariff,
    total_memory,
)
from gateway.plan.quotas import Quota
from gateway.plan.sweep import largest_array
from gateway.site.tariff import Price
from gateway.slurm.rows import Node
from gateway.spec.job import Amounts, JobSpec, Resources

_AT_ONCE_FOR_UNKNOWN_TASKS = 16


class Packers(NamedTuple):
    """A sweep has `number` packers, each with `slots`. `spec` is the job's, with the resources of a packer."""

    number: int
    slots: int
    spec: JobSpec

    @property
    def at_once(self) -> int:
        return min(self.number * self.slots, self.spec.max_parallel or self.number * self.slots)

    def sharing(self, price: Price) -> Price:
        """Takes the price of one packer, and lets the tasks share it."""
        return replace(price, packers=self.number, at_once=self.at_once)


@dataclass(frozen=True)
class Sizer:
    """`task` is what one task would get as a job of its own, and `requested` has the fields that the user gave."""

    task: Allocation
    quota: Quota
    requested: Mapping[str, Any]

    def packers(self, tasks: int | None, most: int | None = None) -> Packers:
        """Makes the smallest packers that leave nothing idle, and larger ones if there may be too few of those."""
        wanted = self._wanted_at_once(tasks)
        limits = (most, self.quota.running_jobs, self._largest_array, self._takes_all_memory and len(self.nodes))
        number = min([math.ceil(wanted / self._unit), *filter(None, limits)])
        if self.fills_nodes:
            return Packers(number, self._largest, self._with(self._whole_node()))
        slots = min(math.ceil(wanted / number / self._unit) * self._unit, self._largest)
        number = min(number, math.ceil(wanted / slots))
        slots = min(slots, math.ceil(wanted / number))
        return Packers(number, slots, self._with(self._size(slots)))

    def of_one_slot(self, tasks: int | None) -> Packers:
        """These ask for just what a task does."""
        return Packers(min(self._wanted_at_once(tasks), self._largest_array), 1, self.task.spec)

    @property
    def most_slots(self) -> int | None:
        """No packer runs more tasks at once, whatever Slurm gives it."""
        return 1 if self._runs_alone else max(map(self._slots_on, self._kinds), default=None)

    @cached_property
    def task_memory_mb(self) -> int | None:
        """A task needs what it names, or else Slurm's default. With None, the slots share all that there is."""
        task, resources = self.task, self._resources
        if resources.memory or resources.shm:
            return total_memory(resources)
        smallest = min((node.memory_mb for node in self.nodes if node.tracks_memory), default=0)
        # On a whole node a default for each CPU adds up to the node's, which the slots then share.
        default = task.default_memory_for(0 if task.takes_whole_nodes else task.cpus)
        if task.default_memory_of_gpus:
            default //= self._per_gpu
        is_a_node = default >= smallest or (task.takes_whole_nodes and 2 * default > smallest)
        return None if is_a_node else default or None

    @property
    def _keeps_node(self) -> bool:
        """The job wants a node for each task. What a queue gives by default says nothing of that."""
        own, defaults = self.requested.get("resources", {}), self.task.queue.defaults
        resources, named = self._resources, {"exclusive", "memory"} if "shape" in own else own
        exclusive = is_exclusive(self.task.spec) and ("exclusive" in named or not defaults.exclusive)
        all_memory = resources.memory == "all" and ("memory" in named or defaults.memory != "all")
        return not (resources.cpu or resources.tasks_per_gpu) and (exclusive or all_memory)

    @property
    def _runs_alone(self) -> bool:
        """What a task asks of Slurm by itself, such as a licence or a shard, is not ours to share out."""
        return self._keeps_node or any(map(self.task.spec.slurm.get, ("gres", "licenses")))

    @property
    def _resources(self) -> Resources:
        return self.task.spec.resources

    @property
    def _per_gpu(self) -> int:
        return self._resources.tasks_per_gpu or 1

    @property
    def fills_nodes(self) -> bool:
        return self.task.takes_whole_nodes and bool(self.nodes) and not self._runs_alone

    @property
    def _takes_all_memory(self) -> bool:
        """No second packer fits on its node then."""
        is_shared_out = "MEMORY" in self.task.cluster.settings.get("SelectTypeParameters", "").upper()
        return is_shared_out and not self.task_memory_mb and any(node.tracks_memory for node in self.nodes)

    @property
    def _largest_array(self) -> int:
        return largest_array(self.task.cluster.settings)

    @cached_property
    def nodes(self) -> list[Node]:
        """If the job fits no node of its partition, a filter will send it to another."""
        task, resources = self.task, as_sent(self._resources, self.task.queue)
        anywhere = task.nodes or task.cluster.nodes_of(None, constraint_of(task.spec, task.queue))
        return [node for node in anywhere if fits(node, resources)]

    @cached_property
    def _kinds(self) -> list[Node]:
        return list({_kind(node): node for node in self.nodes}.values())

    @cached_property
    def _largest(self) -> int:
        """The largest packer fits a usual node, and does not wait for one of a few large ones."""
        if self._runs_alone:
            return 1
        if not self.nodes:
            return self._slots_on(None)
        slots = {_kind(node): self._slots_on(node) for node in self._kinds}
        if self.fills_nodes and (self._resources.gpu or not self._takes_any_node):
            return min(slots.values())
        return median_low(slots[_kind(node)] for node in self.nodes)

    @cached_property
    def _unit(self) -> int:
        """So many tasks fit in what Slurm bills for the smallest packer."""
        if self.fills_nodes:
            return self._largest
        least = min(self._per_gpu, self._largest)

        def billed(slots: int) -> tuple[int, int]:
            packer = self._allocation(slots)
            return max(map(packer.cpus_needed, self._kinds), default=slots), packer.spec.resources.gpus

        return least + bisect_left(range(least + 1, self._largest + 1), True, key=lambda n: billed(n) > billed(least))

    def _wanted_at_once(self, tasks: int | None) -> int:
        if wanted := self.task.spec.max_parallel:
            return min(wanted, tasks or wanted)
        if not (tasks and self.nodes):
            return min(tasks or _AT_ONCE_FOR_UNKNOWN_TASKS, _AT_ONCE_FOR_UNKNOWN_TASKS)
        # More than can run at once would only wait in the queue.
        counts = Counter(map(_kind, self.nodes))
        if self.task.takes_whole_nodes or self._keeps_node:
            room = len(self.nodes) * self._largest
        else:
            room = sum(counts[_kind(node)] * self._room_on(node) for node in self._kinds)
        room = min(tasks, room, self._largest_array * self._unit)
        return self._most_within(room, None, self.quota.in_all)

    def _room_on(self, node: Node) -> int:
        """So many tasks run on a shared node in the smallest packers, each of which is rounded up."""
        packers = node.cpus // self._allocation(self._unit).cpus_needed(node)
        return min(self._slots_on(node, {}), max(packers, 1) * self._unit)

    def _slots_on(self, node: Node | None, limits: Mapping[str, int] | None = None) -> int:
        """Without a node, it is taken on trust that the tasks of one GPU fit."""
        most = node.cpus if node else self._per_gpu
        return self._most_within(most, node, self.quota.per_job if limits is None else limits)

    def _most_within(self, most: int, node: Node | None, limits: Mapping[str, int]) -> int:
        """A limit that one task exceeds is evidently lifted, or else the job is refused anyway."""
        alone = self._needs(1, node)
        limits = {name: limit for name, limit in limits.items() if alone[name] <= limit}

        def too_many(slots: int) -> bool:
            needs = self._needs(slots, node)
            supply = self._supply(node, slots).items() if node else ()
            return any(needs[name] > amount for name, amount in (*limits.items(), *supply))

        return 1 + bisect_left(range(2, most + 1), True, key=too_many)

    def _needs(self, slots: int, node: Node | None) -> dict[str, int]:
        packer = self._allocation(slots)
        size = packer.spec.resources
        cpus, memory = packer.cpus_needed(node) if node else packer.least_cpus, total_memory(size) or 0
        if packer.queue.memory_style == "mem-per-cpu":
            memory = math.ceil(memory / packer.least_cpus) * cpus
        return {"cpu": cpus, "memory": memory, "gpu": size.gpus, "disk": size.disk or 0}

    def _supply(self, node: Node, slots: int) -> dict[str, int]:
        """Returns what a packer can get of the node. It leaves out what Slurm does not count."""
        task, memory = self.task, node.memory_mb if node.tracks_memory else 0
        gpus = gpus_of(node, self._resources.gpu_type)
        if task.queue.gpu_style == "none" and not (gpus and task.takes_whole_nodes):
            gpus = self._resources.gpus
        if task.queue.memory_style == "none":
            packer = self._allocation(slots)
            cpus = node.cpus if task.takes_whole_nodes else packer.cpus_needed(node)
            memory = min(memory, packer.default_memory_for(cpus) or memory)
        supply = {"cpu": node.cpus, "memory": memory, "gpu": gpus, "disk": node.disk_mb}
        return {name: amount for name, amount in supply.items() if amount}

    def _size(self, slots: int) -> Resources:
        resources = self._resources
        gpus = math.ceil(slots / self._per_gpu) * resources.gpus
        if self._keeps_node:
            return resources.model_copy(update={"gpu": gpus})
        # The tasks of a GPU share the CPUs that it brings by default.
        by_gpus = math.ceil(slots / self._per_gpu) * self.task.least_cpus
        size = {
            "cpu": slots * resources.cpu if resources.cpu else max(slots, by_gpus),
            "memory": slots * self.task_memory_mb if self.task_memory_mb else resources.memory,
            "shm": None,
            "gpu": gpus,
            "disk": resources.disk and slots * resources.disk,
        }
        return resources.model_copy(update=size)

    @cached_property
    def _takes_any_node(self) -> bool:
        """Where nodes differ, a packer names no size and fills the node that it gets, if every one will do."""
        with_gpus = Amounts(gpu=self._resources.gpu, gpu_type=self._resources.gpu_type)
        offered = sum(fits(node, as_sent(with_gpus, self.task.queue)) for node in self.task.offered)
        is_allowed = all(self._usable(node) == (node.cpus, node.memory_mb) for node in self._kinds)
        return len(self._kinds) > 1 and offered == len(self.nodes) and is_allowed

    def _usable(self, node: Node) -> tuple[int, int]:
        """Returns the CPUs and the memory of the node that a job may ask for."""
        cpus = min(node.cpus, self.quota.per_job.get("cpu") or node.cpus)
        limits = (node.memory_mb, self.quota.per_job.get("memory"), self.task.most_memory_per_cpu * cpus)
        return max(cpus // self.task.threads_per_cpu(node), 1), min(filter(None, limits), default=0)

    def _whole_node(self) -> Resources:
        """It asks for no more than the smallest node has, so that it can start on any."""
        task, size = self.task, self._size(min(map(self._slots_on, self._kinds)))
        if self._takes_any_node:
            return size.model_copy(update={"cpu": None, "memory": "all"})
        cpus, memory = map(min, zip(*map(self._usable, self._kinds), strict=True))
        cpus = max(cpus, self._resources.cpu or 1)
        memory -= memory % ({"mem-per-cpu": cpus, "mem-per-gpu": size.gpus}.get(task.queue.memory_style) or 1)
        tariffs = (slurm_tariff(task.partition, task.cluster), queue_tariff(task.queue, task.partition, task.cluster))
        if self.task_memory_mb and any(each.weights.get("mem") for each in tariffs):
            memory = 0  # What no task uses would cost tokens.
        return size.model_copy(update={"cpu": cpus, "memory": max(memory, total_memory(size) or 0) or None})

    def _with(self, resources: Resources) -> JobSpec:
        return self.task.spec.model_copy(update={"resources": resources})

    def _allocation(self, slots: int) -> Allocation:
        return replace(self.task, spec=self._with(self._size(slots)))


def _kind(node: Node) -> tuple[int, ...]:
    return node.cpus, node.memory_mb, node.disk_mb, node.threads_per_core, node.cores_per_socket, *node.gpus.values()
