"""The default backend: Slurm's own commands."""

import contextlib
import os
import re
import socket
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from gateway.errors import SlurmUnavailableError
from gateway.slurm import sbatch, tables, values
from gateway.slurm.accounts import LIMIT_COLUMNS, Association, Limits, Qos, QosAccess, parse_associations, sacctmgr
from gateway.slurm.rows import AccountingRow, Node, Partition, QueueRow
from gateway.slurm.tools import SlurmRefusedError, SlurmTools
from gateway.util.programs import user_name

# Keeps a list of ids within the longest argument that Linux allows.
IDS_PER_CALL = 10_000
JOB_IS_GONE = "Invalid job id|already (completing|finished)"
_USUAL_FILES = ("/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf")


class CommandsBackend:
    def __init__(self, tools: SlurmTools) -> None:
        self._tools = tools

    def cluster_name(self, memory: Path) -> str:
        """Reads slurm.conf if possible, which works with the controller down."""
        configured = os.environ.get("SLURM_CONF")
        # With Slurm in a folder of its own, the usual file may belong to another installation.
        standard = os.path.dirname(os.path.realpath(self._tools.locate("sbatch"))) in ("/usr/bin", "/bin")
        for file in [configured] if configured else _USUAL_FILES if standard else ():
            with contextlib.suppress(OSError):
                text = Path(file).read_text(errors="replace")
                if names := re.findall(r'^\s*ClusterName\s*=\s*"?([^\s#"]+)', text, re.IGNORECASE | re.MULTILINE):
                    return str(names[-1]).lower()
        installation = zlib.crc32(f"{configured} {os.environ.get('SLURM_CONF_SERVER')} {self._tools.bin_dir}".encode())
        note = memory / f"{socket.gethostname()}.{installation:08x}"
        with contextlib.suppress(OSError):
            return os.readlink(note)
        name = self.settings().get("ClusterName", "").lower()
        if not name:
            raise SlurmUnavailableError('"scontrol show config" names no cluster. Try it by hand.')
        with contextlib.suppress(OSError):
            for folder in (memory.parent, memory):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            note.symlink_to(name)
        return name

    def submit_held(self, requests: Sequence[sbatch.Request], at_once: int = 1) -> list[sbatch.Answer]:
        return sbatch.submit_held(self._tools, requests, at_once)

    def test_only(self, request: sbatch.Request) -> sbatch.Forecast:
        return sbatch.test_only(self._tools, request)

    def excesses(self, slurm_ids: Sequence[str]) -> dict[str, str]:
        waiting = self._squeue(LIMIT_COLUMNS, "--states=PENDING", f"--user={os.getuid()}")
        records = self._tools.ask("scontrol", "show", "assoc_mgr", "flags=assoc,qos", f"users={user_name()}")
        known, wanted = Limits(records, self.partitions(), user_name()), set(slurm_ids)
        jobs = (job for job in waiting if job["ArrayJobID"] in wanted)
        return {job["ArrayJobID"]: excess for job in jobs if (excess := known.excess(job))}

    def is_wrapped(self) -> bool:
        return self._tools.is_sbatch_wrapped()

    def jobs(self, slurm_id: str | None = None) -> list[QueueRow]:
        only = [f"--jobs={slurm_id}"] if slurm_id else []
        table = self._squeue(tables.QUEUE_COLUMNS, "--states=all", f"--user={os.getuid()}", *only)
        return list(map(tables.queue_row, table))

    def jobs_of(self, uids: Collection[int]) -> dict[int, list[QueueRow]]:
        """Returns the jobs by uid, as far as the site lets this user see them."""
        if not uids:
            return {}
        found, users = defaultdict(list), ",".join(map(str, sorted(uids)))
        for cell in self._squeue(tables.OWNED_QUEUE_COLUMNS, "--states=all", f"--user={users}"):
            if (uid := values.number(cell["UserID"])) is not None:
                found[uid].append(tables.queue_row(cell))
        return found

    def _squeue(self, columns: Sequence[str], *options: str) -> Iterator[tables.Cells]:
        mark = _random_mark()
        layout = ",".join(f"{column}:{mark}" for column in columns)
        return tables.cells(self._tools.ask("squeue", "--all", *options, f"--Format={layout}"), mark, columns, "squeue")

    def accounting(self, slurm_ids: Sequence[str]) -> list[AccountingRow]:
        return tables.accounting_rows(self._attempts(slurm_ids)).get(os.getuid(), [])

    def accounting_by_user(self, slurm_ids: Sequence[str]) -> dict[int, list[AccountingRow]]:
        return tables.accounting_rows(self._attempts(slurm_ids, "--allusers"))

    def _attempts(self, slurm_ids: Sequence[str], *options: str) -> Iterator[tables.Cells]:
        try:
            for batch in _batches(slurm_ids):
                yield from self.sacct(tables.ACCOUNTING_COLUMNS, *options, f"--jobs={','.join(batch)}")
        except SlurmUnavailableError as error:
            if not re.search("accounting storage is disabled|sacct is not (on|in) ", str(error), re.IGNORECASE):
                raise

    def sacct(self, columns: Sequence[str], *options: str) -> Iterator[tables.Cells]:
        mark = _random_mark()
        layout = ("--parsable2", f"--delimiter={mark}", "--duplicates", "--noconvert", f"--format={','.join(columns)}")
        return tables.cells(self._tools.ask("sacct", *layout, *options), mark, columns, "sacct")

    def partitions(self) -> list[Partition]:
        return tables.partitions(self._tools.ask("scontrol", "--all", "--oneliner", "show", "partition"))

    def nodes(self) -> list[Node]:
        return tables.nodes(self._tools.ask("scontrol", "--all", "--oneliner", "--details", "show", "node"))

    def settings(self) -> dict[str, str]:
        return dict(re.findall(r"(?m)^(\w+) *= *(.*?) *$", self._tools.ask("scontrol", "show", "config")))

    def associations(self, user: str | None = None) -> list[Association]:
        only = [f"users={user}"] if user else []
        return parse_associations(self._tools.ask("scontrol", "show", "assoc_mgr", "flags=assoc", *only))

    def qos(self) -> list[Qos]:
        return list(map(tables.qos_row, sacctmgr(self._tools, tables.QOS_COLUMNS, "qos")))

    def qos_access(self, cluster: str, user: str) -> list[QosAccess]:
        rows = sacctmgr(self._tools, "account,qos,defaultqos", "assoc", f"user={user}", f"cluster={cluster}")
        return [QosAccess(account, tuple(filter(None, names.split(","))), default) for account, names, default in rows]

    def waiting_jobs(self) -> Counter[frozenset[str]]:
        """Counts everyone's pending jobs and tasks, by the partitions that they may start in."""
        counts: Counter[frozenset[str]] = Counter()
        output = self._tools.ask("squeue", "--all", "--noheader", "--states=PENDING", "--format=waits %P %K")
        for partitions, tasks in re.findall(r"^waits (\S+) (\S+)", output, re.MULTILINE):
            counts[frozenset(partitions.split(","))] += len(values.indexes(tasks) or [0])
        return counts

    def cancel(self, slurm_ids: Sequence[str]) -> None:
        for batch in _batches(slurm_ids):
            try:
                self._tools.tell("scancel", *batch)
            except SlurmRefusedError as error:
                if not re.search(JOB_IS_GONE, str(error)):
                    raise

    def hold(self, slurm_ids: Sequence[str]) -> None:
        self._change("uhold", slurm_ids)

    def release(self, slurm_ids: Sequence[str]) -> None:
        self._change("release", slurm_ids)

    def _change(self, action: str, slurm_ids: Sequence[str]) -> None:
        """scontrol fails for an array of which some tasks have ended, though it changes the others."""
        for batch in _batches(slurm_ids):
            try:
                self._tools.tell("scontrol", action, ",".join(batch))
            except SlurmRefusedError as error:
                complaints = str(error).partition(": ")[2].split("; ")
                if not all(re.match(r"\d+_\S+: (Job has already finished|No error)", each) for each in complaints):
                    raise


def _random_mark() -> str:
    return f"|{os.urandom(4).hex()}|"


def _batches(slurm_ids: Sequence[str]) -> Iterator[Sequence[str]]:
    return (slurm_ids[start : start + IDS_PER_CALL] for start in range(0, len(slurm_ids), IDS_PER_CALL))
