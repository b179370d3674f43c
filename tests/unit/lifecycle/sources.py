"""Short ways to write evidence."""

from gateway.lifecycle.evidence import Evidence, Missing, parse_record
from gateway.slurm.rows import AccountingRow, QueueRow

ME, NOW = 1001, 2000
GONE, DOWN = Missing.ABSENT, Missing.UNAVAILABLE
RAN = ("1 started nodes=n1 cpus=1 memory_mb=100 time_limit=60", "1 running")


def live(state, **fields):
    return QueueRow("7", "job", state, **fields)


def account(state, **fields):
    return AccountingRow("7", "job", state, **fields)


def seen(controller, accounting=DOWN, lines=(), *, cancel=False, now=NOW):
    record = parse_record("".join(f"@ 1000 {line}\n" for line in lines))
    return Evidence(now, ME, controller, accounting, record, cancel)
