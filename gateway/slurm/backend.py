"""All that jobs need from Slurm."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from gateway.slurm.accounts import Association, Qos, QosAccess
from gateway.slurm.rows import AccountingRow, Node, Partition, QueueRow
from gateway.slurm.sbatch import Answer, Forecast, Request


class Slurm(Protocol):
    """Each method raises `SlurmUnavailableError` when it gets no answer in time."""

    def cluster_name(self, memory: Path) -> str:
        """An answer that had to come from the controller is kept in the folder `memory`."""

    def submit_held(self, requests: Sequence[Request], at_once: int = 1) -> list[Answer]:
        """Answers in order, and never raises. Once one is not accepted no more begin, so there may be fewer answers."""

    def test_only(self, request: Request) -> Forecast:
        """Says what sbatch would make of the request now, dependencies aside. Submits nothing, and never raises."""

    def excesses(self, slurm_ids: Sequence[str]) -> dict[str, str]:
        """Says which of these waiting jobs are on their own above a limit on what runs at once, and how."""

    def is_wrapped(self) -> bool:
        """Says whether another program stands in for sbatch. It may then print any id."""

    def jobs(self, slurm_id: str | None = None) -> list[QueueRow]:
        """Returns this user's jobs that the controller remembers, or one. An unknown id may count as no answer."""

    def accounting(self, slurm_ids: Sequence[str]) -> list[AccountingRow]:
        """Returns every attempt of this user's jobs with these ids, if the site keeps accounts."""

    def partitions(self) -> list[Partition]: ...

    def nodes(self) -> list[Node]: ...

    def settings(self) -> dict[str, str]:
        """They are named as in `scontrol show config`."""

    def associations(self, user: str | None = None) -> list[Association]:
        """Returns all accounts, if the site keeps any, with the users in them: everyone, or only `user`."""

    def qos(self) -> list[Qos]:
        """Returns nothing where the site keeps no accounts."""

    def qos_access(self, cluster: str, user: str) -> list[QosAccess]: ...

    def cancel(self, slurm_ids: Sequence[str]) -> None:
        """A job that has already ended is no error."""

    def hold(self, slurm_ids: Sequence[str]) -> None:
        """Raises `SlurmRefusedError` when Slurm says no."""

    def release(self, slurm_ids: Sequence[str]) -> None:
        """Raises `SlurmRefusedError` when Slurm says no."""
