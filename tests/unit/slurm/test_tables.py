from collections import defaultdict
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.errors import SlurmUnavailableError
from gateway.slurm import commands
from gateway.slurm.rows import AccountingRow, Node, Partition, QueueRow
from tests.unit.properties import examples

MARK = "|0a1b2c3d|"


def squeue(*rows):
    return "".join(MARK.join(row) + f"{MARK}\n" for row in (commands.QUEUE_COLUMNS, *rows))


def queue_rows(output):
    return [commands.queue_row(cell) for cell in commands.cells(output, MARK, commands.QUEUE_COLUMNS, "squeue")]


def queued(slurm_id, name, state="PENDING", reason="None", eligible="N/A", dependency="(null)"):
    placement = ("(null)", "(null)", "UNLIMITED", "")
    return (slurm_id, "N/A", name, state, reason, "1", "cpu", "", "N/A", "N/A", "0:0", eligible, dependency, *placement)


def sacct(*lines):
    rows = (commands.ACCOUNTING_COLUMNS, *(line.split("|") for line in lines))
    output = "".join(MARK.join(row) + "\n" for row in rows)
    return commands.accounting_rows(commands.cells(output, MARK, commands.ACCOUNTING_COLUMNS, "sacct"))[1001]


@examples(80)
@given(st.text("a7|\n\r \x0b\u2028"))
def test_no_name_disturbs_the_next_row(name):
    rows = queue_rows("Welcome 2026\n" + squeue(queued("6", name), queued("7", "job")))
    assert [row.slurm_id for row in rows] == (["7"] if "\n" in name else ["6", "7"])
    assert rows[-1] == QueueRow("7", "job", "PENDING", restarts=1, partition="cpu", exit_code=0)


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        ({"eligible": "4102444800"}, "BeginTime"),
        ({"eligible": "4102444800", "dependency": "afterok:6(unfulfilled)"}, "Dependency"),
        ({"eligible": "1700000000"}, ""),
        ({"eligible": "4102444800", "reason": "JobHeldUser"}, "JobHeldUser"),
        ({"dependency": "afterok:6(unfulfilled)", "state": "CANCELLED"}, ""),
    ],
)
def test_a_job_that_the_scheduler_has_not_seen_yet_has_its_reason(cells, reason):
    (row,) = queue_rows(squeue(queued("7", "job", **cells)))
    assert row.reason == reason


def test_an_empty_table_is_told_from_no_table():
    assert queue_rows(squeue()) == []
    with pytest.raises(SlurmUnavailableError, match="squeue printed something that is not its table"):
        queue_rows("")


def test_a_job_that_never_ran_has_an_empty_last_cell():
    assert sacct("7_[4-5%2]|1001|job|CANCELLED by 0|None assigned|10|None|20|0|0:0|00:00:00||") == [
        AccountingRow("7", "job", "CANCELLED", 0, (), 10, None, 20, 0, 0, cpu_seconds=0, tasks=(4, 5))
    ]


def test_steps_fold_into_their_own_attempt_and_a_reused_id_is_left_out():
    rows = sacct(
        "7|1001|job|REQUEUED|n1|10|11|12|1|0:0|00:01||cpu=1",
        "7.0||bash|OUT_OF_MEMORY|n1|10|11|12|1|0:125|00:01|2097152|cpu=1",
        "7|1001|job|COMPLETED|n1|13|14|15|1|0:0|00:01||cpu=1",
        "7.batch||batch|COMPLETED|n1|13|14|15|1|0:0|00:01|1024K|cpu=1",
        "7|1002|job|FAILED|n1|1|2|3|1|1:0|00:01||cpu=1",
        "7.0||bash|OUT_OF_MEMORY|n1|1|2|3|1|0:125|00:01|9G|cpu=1",
    )
    assert [(row.state, row.step_out_of_memory, row.peak_memory_mb) for row in rows] == [
        ("REQUEUED", True, 2),
        ("COMPLETED", False, 1),
    ]


def test_partitions_and_nodes():
    text = (
        "PartitionName=cpu Default=YES DefaultTime=NONE MaxNodes=UNLIMITED MaxTime=1-00:00:00 State=UP\n"
        "NodeName=n1 CPUTot=4 RealMemory=100 State=IDLE+DRAIN Partitions=cpu Gres=(null) Reason=was State=IDLE\n"
    )
    slurm = commands.CommandsBackend(Mock(ask=lambda *arguments: text))
    assert slurm.partitions() == [Partition("cpu", default=True, max_seconds=86400)]
    assert slurm.nodes() == [Node("n1", ("cpu",), available=False, cpus=4, memory_mb=100)]


@pytest.mark.parametrize(
    ("state", "slurmd_started", "available"),
    [("MIXED", "1798900000", True), ("MIXED", "None", False), ("IDLE+CLOUD+POWERED_DOWN", "None", True)],
)
def test_a_node_of_which_the_controller_has_not_heard_is_not_available(state, slurmd_started, available):
    node = commands._node(defaultdict(str, State=state, SlurmdStartTime=slurmd_started))
    assert node.available == available
