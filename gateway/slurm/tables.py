"""The columns that we ask Slurm's commands for, and how their output becomes rows.

`--json` changes shape between releases, so this reads text. A job's name may hold any character, so cells end in a
random mark. The header carries the mark too, which tells an empty table from output that is no table.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gateway.errors import SlurmUnavailableError
from gateway.slurm import values
from gateway.slurm.rows import AccountingRow, Node, Partition, QueueRow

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
VISITING_STEP = "gateway-exec"
"""What becomes of such a step says nothing about the job."""
_UNUSABLE_NODE = re.compile(r"\bDOWN|DRAIN|FAIL|NOT_RESPONDING|MAINT|FUTURE|INVAL|UNKNOWN|RESERVED")


def cells(output: str, mark: str, columns: Sequence[str], command: str) -> Iterator[dict[str, str]]:
    if mark not in output:
        raise SlurmUnavailableError(f"{command} printed something that is not its table. Try it by hand.")
    # A line that ends inside a name has too few cells, and is passed over.
    lines = (line.split(mark) for line in output.split("\n") if mark in line)
    next(lines)
    # squeue ends its last cell in a mark too. sacct does not, but its last cell is empty for a job that never ran.
    return (dict(zip(columns, map(str.strip, line), strict=False)) for line in lines if len(line) >= len(columns))


def queue_rows(output: str, mark: str) -> list[QueueRow]:
    return [_queue_row(cell) for cell in cells(output, mark, QUEUE_COLUMNS, "squeue")]


def queue_rows_by_user(output: str, mark: str) -> dict[int, list[QueueRow]]:
    rows: dict[int, list[QueueRow]] = defaultdict(list)
    for cell in cells(output, mark, OWNED_QUEUE_COLUMNS, "squeue"):
        if (uid := values.number(cell["UserID"])) is not None:
            rows[uid].append(_queue_row(cell))
    return rows


def _queue_row(cell: dict[str, str]) -> QueueRow:
    exit_code, signal = values.exit_status(cell["exit_code"])
    conditions = (cell["Dependency"] not in ("", "(null)"), values.moment(cell["EligibleTime"]))
    return QueueRow(
        slurm_id=cell["ArrayJobID"],
        name=cell["Name"],
        state=cell["State"],
        reason=values.reason(cell["State"], cell["Reason"], *conditions),
        restarts=values.number(cell["RestartCnt"]) or 0,
        partition=cell["Partition"] or None,
        nodes=values.hostnames(cell["NodeList"]),
        start=values.moment(cell["StartTime"]),
        end=values.moment(cell["EndTime"]),
        exit_code=exit_code,
        signal=signal,
        tasks=values.indexes(cell["ArrayTaskID"]),
        qos=cell["QOS"].replace("(null)", ""),
        account=cell["Account"].replace("(null)", ""),
        time_limit=int(values.seconds(cell["TimeLimit"]) or 0) or None,
        resources=values.resources(cell["tres-alloc"]),
    )


def accounting_rows(output: str, mark: str, uid: int) -> list[AccountingRow]:
    """Returns the rows of user `uid` alone, since Slurm reuses job ids."""
    return accounting_rows_by_user(output, mark).get(uid, [])


def accounting_rows_by_user(output: str, mark: str) -> dict[int, list[AccountingRow]]:
    by_user: dict[int, list[AccountingRow]] = defaultdict(list)
    rows: list[AccountingRow] = []
    current = None
    for cell in cells(output, mark, ACCOUNTING_COLUMNS, "sacct"):
        job, is_step, _ = cell["JobID"].partition(".")
        if not is_step:
            uid = values.number(cell["UID"])
            current, rows = job, [] if uid is None else by_user[uid]
            rows.append(_accounting_row(cell))
        elif job == current:
            rows[-1] = _with_step(rows[-1], cell)
    return by_user


def _accounting_row(cell: dict[str, str]) -> AccountingRow:
    slurm_id, _, tasks = cell["JobID"].partition("_")
    state, _, by = cell["State"].partition(" by ")
    exit_code, signal = values.exit_status(cell["ExitCode"])
    return AccountingRow(
        slurm_id=slurm_id,
        name=cell["JobName"],
        state=state,
        cancelled_by=values.number(by),
        nodes=values.hostnames(cell["NodeList"]),
        submit=values.moment(cell["Submit"]),
        start=values.moment(cell["Start"]),
        end=values.moment(cell["End"]),
        elapsed=values.number(cell["ElapsedRaw"]),
        exit_code=exit_code,
        signal=signal,
        cpu_seconds=values.seconds(cell["TotalCPU"]),
        allocated=values.resources(cell["AllocTRES"]),
        tasks=values.indexes(tasks),
    )


def _with_step(row: AccountingRow, cell: dict[str, str]) -> AccountingRow:
    peak = max(row.peak_memory_mb or 0, values.megabytes(cell["MaxRSS"]) or 0) or None
    out_of_memory = row.step_out_of_memory or (
        cell["State"].startswith("OUT_OF_ME") and cell["JobName"] != VISITING_STEP
    )
    return replace(row, peak_memory_mb=peak, step_out_of_memory=out_of_memory)


def _records(output: str, first_key: str) -> Iterator[dict[str, str]]:
    for line in output.splitlines():
        if line.startswith(f"{first_key}="):
            # Reversed, so that free text near the end of the line cannot replace a field.
            yield dict(reversed(re.findall(r"(\w+)=(\S*)", line)))


def partitions(output: str) -> list[Partition]:
    return [
        Partition(
            name=record["PartitionName"],
            default=record.get("Default") == "YES",
            state=record.get("State", "UP"),
            max_seconds=int(values.seconds(record.get("MaxTime", "")) or 0) or None,
            default_seconds=int(values.seconds(record.get("DefaultTime", "")) or 0) or None,
            min_nodes=values.number(record.get("MinNodes", "")) or 0,
            max_nodes=values.number(record.get("MaxNodes", "")),
            billing_weights=values.billing_weights(record.get("TRESBillingWeights", "")),
            default_memory_per_cpu=values.number(record.get("DefMemPerCPU", "")),
            default_memory_per_node=values.number(record.get("DefMemPerNode", "")),
            whole_nodes=record.get("OverSubscribe") == "EXCLUSIVE" or record.get("Exclusive") == "NODE",
            allowed_groups=() if record.get("AllowGroups") == "ALL" else _names(record.get("AllowGroups", "")),
            qos=None if record.get("QoS") == "N/A" else record.get("QoS"),
            allowed_accounts=_listed(record, "AllowAccounts"),
            denied_accounts=_listed(record, "DenyAccounts"),
            allowed_qos=_listed(record, "AllowQos"),
            denied_qos=_listed(record, "DenyQos"),
            root_only=record.get("RootOnly") == "YES",
            needs_reservation=record.get("ReqResv") == "YES",
            max_cpus=values.number(record.get("MaxCPUsPerNode", "")) or None,
            max_memory_mb=values.number(record.get("MaxMemPerNode", "")) or None,
            max_memory_per_cpu=values.number(record.get("MaxMemPerCPU", "")) or None,
            job_defaults=values.resources(record.get("JobDefaults", "")),
            select_parameters=record.get("SelectTypeParameters", "").replace("NONE", ""),
        )
        for record in _records(output, "PartitionName")
    ]


def node_is_usable(state: str) -> bool:
    """Slurm wakes a node that is powered down, which does not respond until then."""
    return not _UNUSABLE_NODE.search(state.replace("NOT_RESPONDING", "") if "POWER" in state else state)


def nodes(output: str) -> list[Node]:
    return [
        Node(
            name=record["NodeName"],
            partitions=_names(record.get("Partitions", "")),
            available=node_is_usable(record.get("State", "")),
            cpus=values.number(record.get("CPUEfctv") or record.get("CPUTot", "")) or 0,
            memory_mb=(values.number(record.get("RealMemory", "")) or 0) - int(record.get("MemSpecLimit", 0)),
            disk_mb=values.number(record.get("TmpDisk", "")) or 0,
            gpus=values.gpus(record.get("Gres", "")),
            used_cpus=values.number(record.get("CPUAlloc", "")) or 0,
            used_memory_mb=values.number(record.get("AllocMem", "")) or 0,
            used_gpus=sum(values.gpus(record.get("GresUsed", "")).values()),
            features=_names(record.get("AvailableFeatures", "")),
            architecture=record.get("Arch", ""),
            threads_per_core=values.number(record.get("ThreadsPerCore", "")) or 1,
            cores_per_socket=values.number(record.get("CoresPerSocket", "")) or 1,
        )
        for record in _records(output, "NodeName")
    ]


def _names(text: str) -> tuple[str, ...]:
    return tuple(name for name in text.split(",") if name not in ("", "(null)"))


def _listed(record: dict[str, str], key: str) -> tuple[str, ...]:
    return tuple(name for name in _names(record.get(key, "").lower()) if name != "all")


def settings(output: str) -> dict[str, str]:
    """Reads what `scontrol show config` prints."""
    return dict(re.findall(r"^(\w+) *= *(.*?) *$", output, re.MULTILINE))
