"""What the gateway needs from Slurm, besides sbatch."""

from collections.abc import Sequence
from typing import Protocol

from gateway.slurm.rows import AccountingRow, Node, Partition, QueueRow


class Slurm(Protocol):
    """Each method raises `SlurmUnavailableError` when it gets no answer in time."""

    def jobs(self, slurm_id: str | None = None) -> list[QueueRow]:
        """This user's jobs that the controller remembers: all, or one. An unknown id may count as no answer."""

    def accounting(self, slurm_ids: Sequence[str]) -> list[AccountingRow]:
        """Every attempt of this user's jobs with these ids. Empty where the site keeps no accounts."""

    def partitions(self) -> list[Partition]: ...

    def nodes(self) -> list[Node]: ...

    def cancel(self, slurm_ids: Sequence[str]) -> None:
        """A job that has already ended is no error."""

    def hold(self, slurm_ids: Sequence[str]) -> None:
        """Raises `SlurmRefusedError` when Slurm says no."""

    def release(self, slurm_ids: Sequence[str]) -> None:
        """Raises `SlurmRefusedError` when Slurm says no."""
