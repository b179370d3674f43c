"""What Slurm says of the cluster and the user. It changes slowly, so it is kept for a while."""

import json
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from gateway.context import Context
from gateway.errors import InputError, SlurmUnavailableError, suggest
from gateway.plan.draft import ClusterView
from gateway.site.clusters import LOCAL, read_clusters
from gateway.slurm.accounts import Association, Qos, QosAccess, cluster_names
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
    vars(facts).update(partitions=slurm.partitions(), nodes=or_else(slurm.nodes, list[Node]()))
    return facts


class Facts(ClusterView):
    """A fact is fetched at its first use. Without an answer the last one stands, unless `fresh`."""

    def __init__(self, context: Context, *, fresh: bool = False) -> None:
        self._context, self._slurm, self._fresh = context, context.slurm(), fresh
        self._controller_is_down = False
        self.any_kept = False

    def view(self) -> ClusterView:
        """Where not even the partitions are known, nothing more is asked."""
        return self if self.partitions else ClusterView()

    @cached_property
    def partitions(self) -> Sequence[Partition]:
        found = self._get("partitions", self._slurm.partitions, self._billing_ttl())
        return [Partition(**each) for each in found]

    @cached_property
    def nodes(self) -> Sequence[Node]:
        """Thousands of nodes are of a few kinds, and only those are kept."""

        def kinds() -> list[tuple[str, int]]:
            idle = {"name": "", "used_cpus": 0, "used_memory_mb": 0, "used_gpus": 0}
            return list(Counter(json.dumps(asdict(node) | idle) for node in self._slurm.nodes()).items())

        found = self._get("nodes", kinds, _LONG_TTL)
        return [node for text, count in found for node in [Node(**json.loads(text))] * count]

    @cached_property
    def settings(self) -> Mapping[str, str]:
        return dict(self._get("settings", lambda: [*self._slurm.settings().items()], _LONG_TTL))

    @cached_property
    def qos(self) -> Mapping[str, Qos]:
        return {each["name"]: Qos(**each) for each in self._get("qos", self._slurm.qos, of_controller=False)}

    @cached_property
    def access(self) -> Sequence[QosAccess]:
        found = self._get("access", lambda: self._slurm.qos_access(self._cluster, user_name()), of_controller=False)
        return [QosAccess(**each) for each in found]

    @cached_property
    def associations(self) -> Sequence[Association]:
        found = self._get("associations", lambda: self._slurm.associations(user_name()), self._billing_ttl())
        pairs = ("at_once", "per_job")
        return [Association(**each | {key: tuple(map(tuple, each.get(key, ()))) for key in pairs}) for each in found]

    @cached_property
    def is_wrapped(self) -> bool:
        return self._slurm.is_wrapped()

    def _billing_ttl(self) -> float:
        """A budget runs down, and is held against today's rates. Where there is one, neither is used twice."""
        _, associations = self._kept("associations")
        return 0 if any(each["limit"] is not None for each in associations) else _TTL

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
