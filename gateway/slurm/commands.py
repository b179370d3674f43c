"""The default backend: Slurm's own commands."""

import os
import re
from collections.abc import Collection, Iterator, Sequence

from gateway.errors import SlurmUnavailableError
from gateway.slurm import tables
from gateway.slurm.rows import AccountingRow, Node, Partition, QueueRow
from gateway.slurm.tools import SlurmRefusedError, SlurmTools

# Keeps a list of ids within the longest argument that Linux allows.
IDS_PER_CALL = 10_000


class CommandsBackend:
    def __init__(self, tools: SlurmTools) -> None:
        self._tools = tools

    def jobs(self, slurm_id: str | None = None) -> list[QueueRow]:
        mark = _random_mark()
        columns = ",".join(f"{column}:{mark}" for column in tables.QUEUE_COLUMNS)
        only = [f"--user={os.getuid()}", *([f"--jobs={slurm_id}"] if slurm_id else [])]
        output = self._tools.ask("squeue", "--all", "--states=all", *only, f"--Format={columns}")
        return tables.queue_rows(output, mark)

    def jobs_of(self, uids: Collection[int]) -> dict[int, list[QueueRow]]:
        """By uid, as far as the site lets this user see them."""
        if not uids:
            return {}
        mark, users = _random_mark(), ",".join(map(str, sorted(uids)))
        columns = ",".join(f"{column}:{mark}" for column in tables.OWNED_QUEUE_COLUMNS)
        output = self._tools.ask("squeue", "--all", "--states=all", f"--user={users}", f"--Format={columns}")
        return tables.queue_rows_by_user(output, mark)

    def accounting(self, slurm_ids: Sequence[str]) -> list[AccountingRow]:
        mark = _random_mark()
        outputs = self._sacct(slurm_ids, mark)
        return [row for output in outputs for row in tables.accounting_rows(output, mark, os.getuid())]

    def accounting_by_user(self, slurm_ids: Sequence[str]) -> dict[int, list[AccountingRow]]:
        mark = _random_mark()
        found: dict[int, list[AccountingRow]] = {}
        for output in self._sacct(slurm_ids, mark, "--allusers"):
            for uid, rows in tables.accounting_rows_by_user(output, mark).items():
                found.setdefault(uid, []).extend(rows)
        return found

    def _sacct(self, slurm_ids: Sequence[str], mark: str, *more: str) -> Iterator[str]:
        options = ("--parsable2", f"--delimiter={mark}", "--duplicates", "--noconvert", *more)
        columns = f"--format={','.join(tables.ACCOUNTING_COLUMNS)}"
        for batch in _batches(slurm_ids):
            try:
                yield self._tools.ask("sacct", *options, columns, f"--jobs={','.join(batch)}")
            except SlurmUnavailableError as error:
                if re.search("accounting storage is disabled|sacct is not (on|in) ", str(error), re.IGNORECASE):
                    return
                raise

    def partitions(self) -> list[Partition]:
        return tables.partitions(self._tools.ask("scontrol", "--all", "--oneliner", "show", "partition"))

    def nodes(self) -> list[Node]:
        return tables.nodes(self._tools.ask("scontrol", "--all", "--oneliner", "--details", "show", "node"))

    def cancel(self, slurm_ids: Sequence[str]) -> None:
        for batch in _batches(slurm_ids):
            try:
                self._tools.tell("scancel", *batch)
            except SlurmRefusedError as error:
                if not re.search("Invalid job id|already (completing|finished)", str(error)):
                    raise

    def hold(self, slurm_ids: Sequence[str]) -> None:
        for batch in _batches(slurm_ids):
            self._tools.tell("scontrol", "uhold", ",".join(batch))

    def release(self, slurm_ids: Sequence[str]) -> None:
        for batch in _batches(slurm_ids):
            self._tools.tell("scontrol", "release", ",".join(batch))


def _random_mark() -> str:
    return f"|{os.urandom(4).hex()}|"


def _batches(slurm_ids: Sequence[str]) -> Iterator[Sequence[str]]:
    return (slurm_ids[start : start + IDS_PER_CALL] for start in range(0, len(slurm_ids), IDS_PER_CALL))
