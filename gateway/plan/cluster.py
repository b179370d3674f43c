"""What planning knows of the cluster."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from gateway.slurm.rows import Node, Partition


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
