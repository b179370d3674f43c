"""What Slurm says of the cluster and the user. It changes slowly, so it is kept for a while."""

import json
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TypeVar

from gateway.context import Context
from gateway.errors import InputError, SlurmUnavailableError, suggest
from gateway.plan.draft import ClusterView
from gateway.site.clusters import LOCAL, read_clusters
from gateway.slurm.accounts import Association
from gateway.slurm.qos import Qos, QosAccess, cluster_names
from gateway.slurm.rows import Node, Partition
from gateway.util.files import write_whole
from gateway.util.programs import user_name

T = TypeVar("T")


_TTL = 60
_LONG_TTL = 600


def or_else(ask: Callable[[], T], fallback: T) -> T:
    try:
        return ask()
    except SlurmUnavailableError:
        return fallback


def require_cluster(context: Context) -> None:
    """Refuses a route that Slurm's database does not know. While that is down, it is taken on trust."""
    with suppress(SlurmUnavailableError):
        if context.route and context.route not in (known := cluster_names(context.tools)):
            mine = read_clusters(context.config.personal_file).over_ssh if context.config.personal_file else {}
            raise InputError(f'"{context.route}" is not a cluster. {suggest(context.route, [*known, *mine, LOCAL])}')


def live_view(context: Context) -> ClusterView:
    """Returns the cluster as it is now, with what is in use. Raises `SlurmUnavailableError`."""
    slurm, facts = context.slurm(), Facts(context, fresh=True)
    return replace(facts.view(slurm.partitions()), ask_for_nodes=lambda: or_else(slurm.nodes, []))


class Facts:
    """While Slurm gives no answer, the last one stands, unless they are to be `fresh`."""

    def __init__(self, context: Context, *, fresh: bool = False) -> None:
        self._context, self._slurm, self._fresh = context, context.slurm(), fresh
        self._controller_is_down = False
        self.any_kept = False

    def view(self, partitions: list[Partition] | None = None) -> ClusterView:
        if partitions is None:
            ttl = 0 if self.has_budget() else _TTL  # A budget is held against today's rates.
            partitions = [Partition(**each) for each in self._get("partitions", self._slurm.partitions, ttl)]
        if not partitions:
            return ClusterView()
        return ClusterView(
            partitions,
            ask_for_nodes=self._nodes,
            ask_for_settings=lambda: dict(self._get("settings", lambda: [*self._slurm.settings().items()], _LONG_TTL)),
            ask_for_qos=lambda: [Qos(**each) for each in self._get("qos", self._slurm.qos, of_controller=False)],
            ask_for_access=self._access,
            ask_for_associations=self.associations,
            is_wrapped=self._slurm.is_wrapped,
        )

    def associations(self) -> list[Association]:
        """Returns the user's associations. An answer with a budget in it is never used twice, since that runs down."""
        ttl = 0 if self.has_budget() else _TTL
        found = self._get("associations", lambda: self._slurm.associations(user_name()), ttl)
        return [Association(**each | {"at_once": tuple(map(tuple, each.get("at_once", ())))}) for each in found]

    def has_budget(self) -> bool:
        """Goes by the answer that was kept."""
        return any(each["limit"] is not None for each in self._kept("associations")[1])

    def _access(self) -> list[QosAccess]:
        def ask() -> list[QosAccess]:
            return self._slurm.qos_access(self._cluster, user_name())

        return [QosAccess(**each) for each in self._get("access", ask, of_controller=False)]

    def _nodes(self) -> list[Node]:
        """Thousands of nodes are of a few kinds, and only those are kept."""

        def kinds() -> list[tuple[str, int]]:
            idle = {"name": "", "used_cpus": 0, "used_memory_mb": 0, "used_gpus": 0}
            return list(Counter(json.dumps(asdict(node) | idle) for node in self._slurm.nodes()).items())

        found = self._get("nodes", kinds, _LONG_TTL)
        return [node for text, count in found for node in [Node(**json.loads(text))] * count]

    def _get(
        self, kind: str, ask: Callable[[], list[Any]], ttl: float = _TTL, *, of_controller: bool = True
    ) -> list[Any]:
        asked_at, kept = (0, []) if self._fresh else self._kept(kind)
        if not (0 <= time.time() - asked_at < ttl or self._controller_is_down):
            try:
                text = json.dumps([time.time(), ask()], default=asdict)
            except SlurmUnavailableError:
                self._controller_is_down |= of_controller
            else:
                with suppress(OSError, SlurmUnavailableError):
                    (file := self._file(kind)).parent.mkdir(mode=0o700, exist_ok=True)
                    write_whole(file, text)
                return list(json.loads(text)[1])
        self.any_kept |= bool(kept)
        return kept

    def _kept(self, kind: str) -> tuple[float, list[Any]]:
        with suppress(OSError, ValueError, SlurmUnavailableError):
            asked_at, facts = json.loads(self._file(kind).read_text())
            return asked_at, facts
        return 0, []

    def _file(self, kind: str) -> Path:
        return self._context.config.home / "hosts" / f"{self._cluster}.{kind}"

    @property
    def _cluster(self) -> str:
        return self._context.route or self._context.cluster
