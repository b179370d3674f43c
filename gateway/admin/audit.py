"""What the checks of a site file share: the file, the cluster, and the findings so far."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from gateway.admin.inventory import Inventory
from gateway.errors import Problem
from gateway.site.config import Config
from gateway.site.model import Queue, Site
from gateway.slurm.rows import Node, Partition
from gateway.slurm.values import satisfies
from gateway.spec.document import KeyPath

Severity = Literal["mismatch", "warning"]


@dataclass(frozen=True)
class Finding(Problem):
    severity: Severity
    """A warning is about what the login node cannot know for sure, or what breaks nothing yet."""


@dataclass(frozen=True)
class PlacedQueue:
    name: str
    queue: Queue
    partition_names: list[str]
    """A queue that leaves the choice to Slurm has none."""
    partitions: list[Partition]
    all_nodes: list[Node]
    inventory: Inventory

    @property
    def path(self) -> KeyPath:
        return "queues", self.name

    @property
    def named_partitions(self) -> list[Partition]:
        return self.partitions if self.partition_names else []

    def setting(self, name: str) -> dict[KeyPath, str]:
        """Returns an account, QOS or constraint, which may be a field of the queue or one of its sbatch options."""
        given = {(name,): getattr(self.queue, name), ("slurm", name): self.queue.slurm.get(name)}
        return {(*self.path, *keys): value for keys, value in given.items() if value}

    @cached_property
    def matching_nodes(self) -> list[Node]:
        constraints = self.setting("constraint").values()
        return [node for node in self.all_nodes if all(satisfies(node.features, each) for each in constraints)]

    @property
    def nodes(self) -> list[Node]:
        """A constraint that leaves none is a finding of its own, and should hide no other."""
        return self.matching_nodes or self.all_nodes


@dataclass
class Audit:
    config: Config
    inventory: Inventory
    findings: list[Finding] = field(default_factory=list)

    @property
    def site(self) -> Site:
        return self.config.site

    def mismatch(self, path: KeyPath, message: str) -> None:
        self.note("mismatch", path, message)

    def warn(self, path: KeyPath, message: str) -> None:
        self.note("warning", path, message)

    def note(self, severity: Severity, path: KeyPath, message: str) -> None:
        problem = self.config.site_document.problem(path, message)
        self.findings.append(Finding(**vars(problem), severity=severity))

    @cached_property
    def queues(self) -> dict[str, PlacedQueue]:
        """These are the file's queues, or else one for each partition."""
        inventory, placed = self.inventory, {}
        anywhere = [each for each in inventory.partitions if each.default or inventory.has_filter]
        for name, queue in (self.site.queues or {each.name: Queue() for each in inventory.partitions}).items():
            named = inventory.partition_of(name, queue)
            names = named.split(",") if named else []
            partitions = list(filter(None, map(inventory.partition, names))) if names else anywhere
            nodes = [node for partition in partitions for node in inventory.nodes_in(partition)]
            placed[name] = PlacedQueue(name, queue, names, partitions, nodes, inventory)
        return placed

    @property
    def listed_queues(self) -> list[PlacedQueue]:
        return list(self.queues.values()) if self.site.queues else []

    @property
    def charged_accounts(self) -> dict[KeyPath, str]:
        found = {path: name for queue in self.listed_queues for path, name in queue.setting("account").items()}
        for name, project in self.site.projects.items():
            if project.account:
                found["projects", name, "account"] = project.account
        return found
