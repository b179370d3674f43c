"""The columns that we ask Slurm's commands for, and how their output becomes rows.

`--json` changes shape between releases, so this reads text. A job's name may hold any character, so cells end in a
random mark. The header carries the mark too, which tells an empty table from output that is no table.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from gateway.errors import SlurmUnavailableError
from gateway.slurm import values
from gateway.slurm.accounts import Qos
from gateway.slurm.rows import AccountingRow, Node, Partition, QueueRow
from gateway.slurm.values import gpus, hostnames, indexes, moment, number, resources, time_limit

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
QOS_COLUMNS = "name,usagefactor,flags,maxwall,maxtres,maxtrespernode,maxtrespu,maxjobspu,maxsubmitpu,grptresmins"
VISITING_STEP = "gateway-exec"
"""What becomes of such a step says nothing about the job."""
_UNUSABLE_NODE = r"\bDOWN|DRAIN|FAIL|NOT_RESPONDING|MAINT|FUTURE|INVAL|UNKNOWN|RESERVED"


def cells(output: str, mark: str, columns: Sequence[str], command: str) -> Iterator[Cells]:
    if mark not in output:
        raise SlurmUnavailableError(f"{command} printed something that is not its table. Try it by hand.")
    # A line that ends inside a name has too few cells, and is passed over.
    lines = (line.split(mark) for line in output.split("\n") if mark in line)
    next(lines)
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
            rows[-1] = _with_step(rows[-1], cell)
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


def _with_step(row: AccountingRow, cell: Cells) -> AccountingRow:
    peak = max(row.peak_memory_mb or 0, values.megabytes(cell["MaxRSS"]) or 0) or None
    out_of_memory = cell["State"].startswith("OUT_OF_ME") and cell["JobName"] != VISITING_STEP
    return replace(row, peak_memory_mb=peak, step_out_of_memory=row.step_out_of_memory or out_of_memory)


def qos_row(row: Sequence[str]) -> Qos:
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


def _records(output: str, first_key: str) -> Iterator[Cells]:
    """A field that a release does not print reads as empty."""
    for line in output.splitlines():
        if line.startswith(f"{first_key}="):
            # Reversed, so that free text near the end of the line cannot replace a field.
            yield defaultdict(str, reversed(re.findall(r"(\w+)=(\S*)", line)))


def partitions(output: str) -> list[Partition]:
    return [
        Partition(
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
        for record in _records(output, "PartitionName")
    ]


def _is_usable(state: str) -> bool:
    """Slurm wakes a node that is powered down, which does not respond until then."""
    return not re.search(_UNUSABLE_NODE, state.replace("NOT_RESPONDING", "") if "POWER" in state else state)


def nodes(output: str) -> list[Node]:
    return [
        Node(
            name=record["NodeName"],
            partitions=_names(record["Partitions"]),
            available=_is_usable(record["State"]),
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
        for record in _records(output, "NodeName")
    ]


def _names(text: str) -> tuple[str, ...]:
    return tuple(name for name in text.split(",") if name not in ("", "(null)"))


def _listed(text: str) -> tuple[str, ...]:
    return tuple(name for name in _names(text.lower()) if name != "all")
