"""What planning works on: a job with the problems found so far, and what is known of the cluster."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from gateway.errors import Problem
from gateway.site.queues import Queue
from gateway.slurm.rows import Node, Partition
from gateway.spec.document import KeyPath
from gateway.spec.job import JobSpec
from gateway.spec.layers import Layer, blame
from gateway.spec.request import JobRequest


@dataclass
class ClusterView:
    """What Slurm says that it has. Empty when it was not asked, or gave no answer: all is then taken on trust."""

    partitions: Sequence[Partition] = ()
    ask_for_nodes: Callable[[], Sequence[Node]] = tuple
    ask_for_settings: Callable[[], Mapping[str, str]] = dict
    find_jobs: Callable[[str], list[str]] | None = None
    """The ids of the recorded jobs that a reference means."""
    for_real: bool = False
    """The job is about to be submitted, so what it refers to has to exist by now."""

    @cached_property
    def nodes(self) -> Sequence[Node]:
        return self.ask_for_nodes()

    @cached_property
    def settings(self) -> Mapping[str, str]:
        return self.ask_for_settings()

    def partition(self, name: str | None) -> Partition | None:
        return next((each for each in self.partitions if each.name == name), None)

    def nodes_of(self, partitions: str) -> list[Node]:
        return [node for node in self.nodes if set(partitions.split(",")) & set(node.partitions)]


@dataclass
class Draft:
    request: JobRequest
    layers: list[Layer]
    """Weakest first."""
    spec: JobSpec = field(init=False)
    queue_name: str | None = None
    queue: Queue = field(default_factory=Queue.empty)
    partition: Partition | None = None
    """None when Slurm was not asked."""
    earlier: dict[str, list[str]] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def base(self) -> Path:
        return self.request.base

    @property
    def shown_queue(self) -> str | None:
        return self.queue_name or (self.partition.name if self.partition else None)

    def refuse(self, path: KeyPath, message: str) -> None:
        """Says nothing about a field that was set aside as broken, whose own error has been noted."""
        if not self.is_broken(str(path[0])) or (len(path) > 1 and path[0] == "resources"):
            self.problems.append(blame(self.layers, self._as_written(path), message, self.request.own))

    def _as_written(self, path: KeyPath) -> KeyPath:
        """An amount that came from a shape is the shape's fault, and that is what the user can change."""
        source = next((layer for layer in reversed(self.layers) if layer.sets(path)), None)
        return ("resources", "shape") if source and source.at[:1] == ("shapes",) else path

    def is_broken(self, name: str) -> bool:
        return any(name in layer.broken for layer in self.layers)
