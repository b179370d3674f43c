"""mapper.py AT_ONCE CALLS LEDGER WORK: one `Executor.map` of calls that do "nothing", "print" or "return" 10 kB."""

import sys

from gateway import Executor

at_once, calls, ledger_path, work = sys.argv[1:]


def result_of(index: int) -> bytes:
    return str(index).encode().ljust(10_000 if work == "return" else 0)


def call(index: int) -> bytes:
    with open(ledger_path, "a") as ledger:
        ledger.write(f"{index}\n")
    if work == "print":
        print(index)
    return result_of(index)


with Executor(max_parallel=int(at_once)) as executor:
    indexes = range(int(calls))
    assert list(executor.map(call, indexes)) == list(map(result_of, indexes))
