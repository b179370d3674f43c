"""The default backend: Slurm's own commands, and how their output becomes rows.

`--json` changes shape between releases, so this reads text. A job's name may hold any character, so cells end in a
random mark. The header carries the mark too, which tells an empty table from output that is no table.
"""

import os
import re
import socket
import tempfile
import zlib
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gateway.errors import SlurmUnavailableError
from gateway.slurm import values
from gateway.slurm.accounts import LIMIT_COLUMNS, Association, Limits, Qos, QosAccess, parse_associations, sacctmgr
from gateway.slurm.rows import AccountingRow, Node, Partition, QueueRow
from gateway.slurm.sbatch import Accepted, Answer, Doubtful, Forecast, Request, WouldStart, read_answer, read_failure
from gateway.slurm.tools import SlurmRefusedError, SlurmTools
from gateway.slurm.values import gpus, hostnames, indexes, moment, number, resources, time_limit
from gateway.util.programs import Program, user_name

Cells = dict[str, str]

QUEUE_COLUMNS = (
    *("ArrayJobID", "ArrayTaskID", "Name", "State", "Reason", "RestartCnt"),
    *("Partition", "NodeList", "StartTime", "EndTime", "exit_code", "EligibleTime", "Dependency"),
    *("QOS", "Account", "TimeLimit", "tres-alloc"),
)
OWNED_QUEUE_COLUMNS = (*QUEUE_COLUMNS, "UserID")
ACCOUNTING_COLUMNS = (
    *("JobID", "UID", "JobName", "State", "NodeList", "Submit", "Start", "End"),
    *("ElapsedRaw", "ExitCode", "TotalCPU", "MaxRSS", "AllocTRES"),
)
_QOS_COLUMNS = "name,usagefactor,flags,maxwall,maxtres,maxtrespernode,maxtrespu,maxjobspu,maxsubmitpu,grptresmins"
VISITING_STEP = "gateway-exec"
"""What becomes of such a step says nothing about the job."""
_UNUSABLE_NODE = r"\bDOWN|DRAIN|FAIL|NOT_RESPONDING|MAINT|FUTURE|INVAL|UNKNOWN|RESERVED"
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
        usual = _USUAL_FILES if standard else ()
        for file in [configured] if configured else usual:
            with suppress(OSError):
                text = Path(file).read_text(errors="replace")
                if names := re.findall(r'^\s*ClusterName\s*=\s*"?([^\s#"]+)', text, re.IGNORECASE | re.MULTILINE):
                    return str(names[-1]).lower()
        installation = zlib.crc32(f"{configured} {os.environ.get('SLURM_CONF_SERVER')} {self._tools.bin_dir}".encode())
        note = memory / f"{socket.gethostname()}.{installation:08x}"
        with suppress(OSError):
            return os.readlink(note)
        name = self.settings().get("ClusterName", "").lower()
        if not name:
            raise SlurmUnavailableError('"scontrol show config" names no cluster. Try it by hand.')
        with suppress(OSError):
            for folder in (memory.parent, memory):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            note.symlink_to(name)
        return name

    def submit_held(self, requests: Sequence[Request], at_once: int = 1) -> list[Answer]:
        answers: list[Answer] = []
        running: deque[Program | Doubtful] = deque()
        waiting = deque(requests)
        try:
            while waiting or running:
                while waiting and len(running) < at_once:
                    running.append(self._start(waiting.popleft()))
                answers.append(self._finish(running.popleft()))
                if not isinstance(answers[-1], Accepted):
                    waiting.clear()
        finally:
            for each in running:
                if isinstance(each, Program):
                    each.close()
        return answers

    def _start(self, request: Request) -> Program | Doubtful:
        arguments = request.arguments(wrapped=bool(request.exports) and self.is_wrapped())
        try:
            return self._tools.start("sbatch", *arguments, variables=request.variables)
        except SlurmUnavailableError as error:
            return Doubtful(str(error).rstrip("."))

    def _finish(self, started: Program | Doubtful) -> Answer:
        if isinstance(started, Doubtful):
            return started
        try:
            return read_answer(self._tools.finish("sbatch", started))
        except SlurmUnavailableError as error:
            return Doubtful(str(error).rstrip("."))

    def test_only(self, request: Request) -> Forecast:
        arguments = ("--test-only", *request.options, str(request.script))
        try:
            result = self._tools.run("sbatch", *arguments, variables=request.variables)
        except SlurmUnavailableError as error:
            return Doubtful(str(error).rstrip("."))
        if result.returncode:
            return read_failure(result)
        found = re.search(r"using (\d+) processors on nodes \S+ in partition (\S+)", result.stderr)
        return WouldStart(found[2], int(found[1])) if found else WouldStart()

    def excesses(self, slurm_ids: Sequence[str]) -> dict[str, str]:
        waiting = self._squeue(LIMIT_COLUMNS, "--states=PENDING", f"--user={os.getuid()}")
        records = self._tools.ask("scontrol", "show", "assoc_mgr", "flags=assoc,qos", f"users={user_name()}")
        known, wanted = Limits(records, self.partitions(), user_name()), set(slurm_ids)
        jobs = (job for job in waiting if job["ArrayJobID"] in wanted)
        return {job["ArrayJobID"]: excess for job in jobs if (excess := known.excess(job))}

    def is_wrapped(self) -> bool:
        """Slurm's own is compiled, and names a variable that it sets. A compiled wrapper has no cause to."""
        try:
            program = Path(self._tools.locate("sbatch")).read_bytes()
        except (OSError, SlurmUnavailableError):
            return True
        return not (program.startswith(b"\x7fELF") and b"SLURM_GET_USER_ENV" in program)

    def jobs(self, slurm_id: str | None = None) -> list[QueueRow]:
        only = [f"--jobs={slurm_id}"] if slurm_id else []
        table = self._squeue(QUEUE_COLUMNS, "--states=all", f"--user={os.getuid()}", *only)
        return list(map(queue_row, table))

    def jobs_of(self, uids: Collection[int]) -> dict[int, list[QueueRow]]:
        """Returns the jobs by uid, as far as the site lets this user see them."""
        if not uids:
            return {}
        found, users = defaultdict(list), ",".join(map(str, sorted(uids)))
        for cell in self._squeue(OWNED_QUEUE_COLUMNS, "--states=all", f"--user={users}"):
            if (uid := number(cell["UserID"])) is not None:
                found[uid].append(queue_row(cell))
        return found

    def _squeue(self, columns: Sequence[str], *options: str) -> Iterator[Cells]:
        mark = _random_mark()
        layout = ",".join(f"{column}:{mark}" for column in columns)
        output = self._tools.ask("squeue", "--all", *options, f"--Format={layout}")
        return cells(output, mark, columns, "squeue")

    def accounting(self, slurm_ids: Sequence[str]) -> list[AccountingRow]:
        return accounting_rows(self._attempts(slurm_ids)).get(os.getuid(), [])

    def accounting_by_user(self, slurm_ids: Sequence[str]) -> dict[int, list[AccountingRow]]:
        return accounting_rows(self._attempts(slurm_ids, "--allusers"))

    def _attempts(self, slurm_ids: Sequence[str], *options: str) -> Iterator[Cells]:
        try:
            for batch in _batches(slurm_ids):
                yield from self.sacct(ACCOUNTING_COLUMNS, *options, f"--jobs={','.join(batch)}")
        except SlurmUnavailableError as error:
            if not re.search("accounting storage is disabled|sacct is not (on|in) ", str(error), re.IGNORECASE):
                raise

    def sacct(self, columns: Sequence[str], *options: str) -> Iterator[Cells]:
        mark = _random_mark()
        return cells(self._tools.ask("sacct", *_sacct_layout(columns, mark), *options), mark, columns, "sacct")

    def long_sacct(self, columns: Sequence[str], *options: str) -> Iterator[Cells]:
        """The answer passes through a file, so it takes no memory."""
        mark = _random_mark()
        with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace", newline="\n") as file:
            self._tools.ask("sacct", *_sacct_layout(columns, mark), *options, into=file)
            file.seek(0)
            yield from _cells_in(file, mark, columns, "sacct")

    def partitions(self) -> list[Partition]:
        return list(map(_partition, self._show("partition")))

    def nodes(self) -> list[Node]:
        return list(map(_node, self._show("node", "--details")))

    def _show(self, kind: str, *options: str) -> Iterator[Cells]:
        """A field that a release does not print reads as empty."""
        for line in self._tools.ask("scontrol", "--all", "--oneliner", *options, "show", kind).splitlines():
            if line.startswith(f"{kind.title()}Name="):
                # Reversed, so that free text near the end of the line cannot replace a field.
                yield defaultdict(str, reversed(re.findall(r"(\w+)=(\S*)", line)))

    def settings(self) -> dict[str, str]:
        return dict(re.findall(r"(?m)^(\w+) *= *(.*?) *$", self._tools.ask("scontrol", "show", "config")))

    def associations(self, user: str | None = None) -> list[Association]:
        only = [f"users={user}"] if user else []
        return parse_associations(self._tools.ask("scontrol", "show", "assoc_mgr", "flags=assoc", *only))

    def qos(self) -> list[Qos]:
        return list(map(_qos, sacctmgr(self._tools, _QOS_COLUMNS, "qos")))

    def qos_access(self, cluster: str, user: str) -> list[QosAccess]:
        rows = sacctmgr(self._tools, "account,qos,defaultqos", "assoc", f"user={user}", f"cluster={cluster}")
        return [QosAccess(account, tuple(filter(None, names.split(","))), default) for account, names, default in rows]

    def waiting_jobs(self) -> Counter[frozenset[str]]:
        """Counts everyone's pending jobs and tasks, by the partitions that they may start in."""
        counts: Counter[frozenset[str]] = Counter()
        output = self._tools.ask("squeue", "--all", "--noheader", "--states=PENDING", "--format=waits %P %K")
        for partitions, tasks in re.findall(r"^waits (\S+) (\S+)", output, re.MULTILINE):
            counts[frozenset(partitions.split(","))] += len(indexes(tasks) or [0])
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


def _sacct_layout(columns: Sequence[str], mark: str) -> tuple[str, ...]:
    return "--parsable2", f"--delimiter={mark}", "--duplicates", "--noconvert", f"--format={','.join(columns)}"


def _batches(slurm_ids: Sequence[str]) -> Iterator[Sequence[str]]:
    return (slurm_ids[start : start + IDS_PER_CALL] for start in range(0, len(slurm_ids), IDS_PER_CALL))


def cells(output: str, mark: str, columns: Sequence[str], command: str) -> Iterator[Cells]:
    return _cells_in(output.split("\n"), mark, columns, command)


def _cells_in(output: Iterable[str], mark: str, columns: Sequence[str], command: str) -> Iterator[Cells]:
    # A line that ends inside a name has too few cells, and is passed over.
    lines = (line.split(mark) for line in output if mark in line)
    if next(lines, None) is None:
        raise SlurmUnavailableError(f"{command} printed something that is not its table. Try it by hand.")
    # squeue ends its last cell in a mark too. sacct does not, but its last cell is empty for a job that never ran.
    return (dict(zip(columns, map(str.strip, line), strict=False)) for line in lines if len(line) >= len(columns))


def queue_row(cell: Cells) -> QueueRow:
    exit_code, signal = values.exit_status(cell["exit_code"])
    conditions = (cell["Dependency"] not in ("", "(null)"), moment(cell["EligibleTime"]))
    return QueueRow(
        slurm_id=cell["ArrayJobID"],
        name=cell["Name"],
        state=cell["State"],
        reason=values.reason(cell["State"], cell["Reason"], *conditions),
        restarts=number(cell["RestartCnt"]) or 0,
        partition=cell["Partition"] or None,
        nodes=hostnames(cell["NodeList"]),
        start=moment(cell["StartTime"]),
        end=moment(cell["EndTime"]),
        exit_code=exit_code,
        signal=signal,
        tasks=indexes(cell["ArrayTaskID"]),
        qos=cell["QOS"].replace("(null)", ""),
        account=cell["Account"].replace("(null)", ""),
        time_limit=time_limit(cell["TimeLimit"]),
        resources=resources(cell["tres-alloc"]),
    )


def accounting_rows(table: Iterable[Cells]) -> dict[int, list[AccountingRow]]:
    """Returns them by uid, since Slurm reuses job ids."""
    by_user: dict[int, list[AccountingRow]] = defaultdict(list)
    rows: list[AccountingRow] = []
    current = None
    for cell in table:
        job, is_step, _ = cell["JobID"].partition(".")
        if not is_step:
            uid = number(cell["UID"])
            current, rows = job, [] if uid is None else by_user[uid]
            rows.append(_accounting_row(cell))
        elif job == current:
            peak = max(rows[-1].peak_memory_mb or 0, values.megabytes(cell["MaxRSS"]) or 0) or None
            rows[-1] = replace(rows[-1], peak_memory_mb=peak)
            if cell["State"].startswith("OUT_OF_ME") and cell["JobName"] != VISITING_STEP:
                rows[-1] = replace(rows[-1], step_out_of_memory=True)
    return by_user


def _accounting_row(cell: Cells) -> AccountingRow:
    slurm_id, _, tasks = cell["JobID"].partition("_")
    state, _, by = cell["State"].partition(" by ")
    exit_code, signal = values.exit_status(cell["ExitCode"])
    return AccountingRow(
        slurm_id=slurm_id,
        name=cell["JobName"],
        state=state,
        cancelled_by=number(by),
        nodes=hostnames(cell["NodeList"]),
        submit=moment(cell["Submit"]),
        start=moment(cell["Start"]),
        end=moment(cell["End"]),
        elapsed=number(cell["ElapsedRaw"]),
        exit_code=exit_code,
        signal=signal,
        cpu_seconds=values.seconds(cell["TotalCPU"]),
        allocated=resources(cell["AllocTRES"]),
        tasks=indexes(tasks),
    )


def _qos(row: Sequence[str]) -> Qos:
    name, factor, flags, wall, job, node, user, running, queued, minutes = row
    return Qos(
        name=name,
        usage_factor=float(factor or 1),
        flags=flags,
        max_seconds=time_limit(wall),
        per_job=resources(job),
        per_node=resources(node),
        per_user=resources(user),
        max_running=number(running),
        max_queued=number(queued),
        budget=resources(minutes).get("billing"),
    )


def _partition(record: Cells) -> Partition:
    return Partition(
        name=record["PartitionName"],
        default=record["Default"] == "YES",
        state=record.get("State", "UP"),
        max_seconds=time_limit(record["MaxTime"]),
        default_seconds=time_limit(record["DefaultTime"]),
        min_nodes=number(record["MinNodes"]) or 0,
        max_nodes=number(record["MaxNodes"]),
        billing_weights=values.billing_weights(record["TRESBillingWeights"]),
        default_memory_per_cpu=number(record["DefMemPerCPU"]),
        default_memory_per_node=number(record["DefMemPerNode"]),
        whole_nodes=record["OverSubscribe"] == "EXCLUSIVE" or record["Exclusive"] == "NODE",
        allowed_groups=() if record["AllowGroups"] == "ALL" else _names(record["AllowGroups"]),
        qos=None if record["QoS"] in ("", "N/A") else record["QoS"],
        allowed_accounts=_listed(record["AllowAccounts"]),
        denied_accounts=_listed(record["DenyAccounts"]),
        allowed_qos=_listed(record["AllowQos"]),
        denied_qos=_listed(record["DenyQos"]),
        root_only=record["RootOnly"] == "YES",
        needs_reservation=record["ReqResv"] == "YES",
        max_cpus=number(record["MaxCPUsPerNode"]) or None,
        max_memory_mb=number(record["MaxMemPerNode"]) or None,
        max_memory_per_cpu=number(record["MaxMemPerCPU"]) or None,
        job_defaults=resources(record["JobDefaults"]),
        select_parameters=record["SelectTypeParameters"].replace("NONE", ""),
    )


def _node(record: Cells) -> Node:
    state = record["State"]
    if "POWER" in state:
        # Slurm wakes a node that is powered down, which does not respond until then.
        state = state.replace("NOT_RESPONDING", "")
    elif record["SlurmdStartTime"] == "None":
        state = "UNKNOWN"  # A controller that has just started shows a busy node as busy before it has heard from it.
    return Node(
        name=record["NodeName"],
        partitions=_names(record["Partitions"]),
        available=not re.search(_UNUSABLE_NODE, state),
        cpus=number(record["CPUEfctv"] or record["CPUTot"]) or 0,
        memory_mb=(number(record["RealMemory"]) or 0) - int(record["MemSpecLimit"] or 0),
        disk_mb=number(record["TmpDisk"]) or 0,
        gpus=gpus(record["Gres"]),
        used_cpus=number(record["CPUAlloc"]) or 0,
        used_memory_mb=number(record["AllocMem"]) or 0,
        used_gpus=sum(gpus(record["GresUsed"]).values()),
        features=_names(record["AvailableFeatures"]),
        architecture=record["Arch"],
        threads_per_core=number(record["ThreadsPerCore"]) or 1,
        cores_per_socket=number(record["CoresPerSocket"]) or 1,
    )


def _names(text: str) -> tuple[str, ...]:
    return tuple(name for name in text.split(",") if name not in ("", "(null)"))


def _listed(text: str) -> tuple[str, ...]:
    return tuple(name for name in _names(text.lower()) if name != "all")
