"""What resources cost. A token is one of Slurm's billing units for an hour."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from gateway.util.units import MB_PER_GB

Resources = Mapping[str, float]
"""These are amounts over all workers, by Slurm's names: cpu, mem (in MB), node, gres/gpu and gres/gpu:TYPE."""


@dataclass(frozen=True)
class Tariff:
    weights: Resources
    """One of each resource costs this many tokens per hour. It is empty when Slurm could not be asked."""
    source: Literal["site", "slurm"]
    largest_only: bool = False
    """Under Slurm's MAX_TRES, the dearest resource alone is billed."""
    usage_factor: float = 1  # The job's QOS sets it.

    @classmethod
    def of_site(cls, cpu: float, memory_gb: float, gpu: float, node: float) -> Self:
        return cls({"cpu": cpu, "mem": memory_gb / MB_PER_GB, "gres/gpu": gpu, "node": node}, "site")

    def rates(self, gpu_type: str | None) -> dict[str, float]:
        """Returns the weights as the site file spells them."""
        weight = self.weights.get
        return {
            "cpu": weight("cpu", 0),
            "memory_gb": weight("mem", 0) * MB_PER_GB,
            "gpu": weight("gres/gpu", 0) + weight(f"gres/gpu:{gpu_type}".lower(), 0),
            "node": weight("node", 0),
        }

    def per_hour(self, held: Resources) -> float | None:
        if self.source == "slurm" and "billing" in held:
            return held["billing"] * self.usage_factor
        if not self.weights:
            return None
        parts = [weight * held.get(name, 0) for name, weight in self.weights.items()]
        # Slurm drops the fraction.
        units = sum(parts) if self.source == "site" else math.floor(max(parts) if self.largest_only else sum(parts))
        return units * self.usage_factor


@dataclass(frozen=True)
class Price:
    """A job keeps its terms, so that a later change of rates does not rewrite its cost."""

    tariff: Tariff
    request: Resources
    time_limit: int | None
    packers: int = 0
    at_once: int = 0
    """In a packed sweep `request` is a packer's, and its packers together run so many tasks at once."""

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        packing = {name: data.get(name, 0) for name in ("packers", "at_once")}
        return cls(Tariff(**data["tariff"]), data["request"], data["time_limit"], **packing)

    @property
    def slots(self) -> int:
        """At least so many tasks share the request."""
        return self.at_once // self.packers if self.packers else 1

    def with_at_least(self, resources: Resources) -> Self:
        """Raises the request to what Slurm says that it will allocate."""
        more = {name: amount for name, amount in resources.items() if amount > self.request.get(name, 0)}
        return replace(self, request={**self.request, **more})

    def at_most(self, tasks: int = 1) -> float | None:
        """Returns the cost of one attempt of each task that runs to its time limit."""
        per_hour = self.tariff.per_hour(self.request)
        # At worst each packer is held for one last task, while its other slots are idle.
        rounds = min(tasks, self.packers + (tasks - self.packers) // self.slots)
        return None if per_hour is None or self.time_limit is None else per_hour * self.time_limit / 3600 * rounds
