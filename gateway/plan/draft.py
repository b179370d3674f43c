"""A job on its way to a plan, with the problems found so far."""

from dataclasses import dataclass, field
from pathlib import Path

from gateway.errors import Problem
from gateway.site.queues import Queue
from gateway.slurm.rows import Partition
from gateway.spec.document import KeyPath
from gateway.spec.job import JobSpec
from gateway.spec.layers import Layer, blame
from gateway.spec.request import JobRequest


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
