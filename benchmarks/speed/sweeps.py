"""Sweeps whose tasks each note their index in a file, the ledger, which shows that they really ran."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import click

from benchmarks.speed.bench import PYTHON, Bench, Command, peer

AT_ONCE = 2


@dataclass(frozen=True)
class Sweep:
    tasks: int
    ledger: Path

    @classmethod
    def of(cls, bench: Bench, tasks: int) -> Self:
        return cls(tasks, bench.write("ledger", "", 0o666))

    def command(self, work: str = ":") -> list[str]:
        return ["sh", "-c", f'{work} && echo "$N" >>{self.ledger}']

    def job(self, image: str, work: str = ":") -> dict[str, object]:
        mounts = {} if image == "none" else {"mounts": [f"{self.ledger}:{self.ledger}"]}
        packed = {"matrix": {"N": {"range": [0, self.tasks]}}, "pack": True, "max_parallel": AT_ONCE}
        return {"name": "sweep", "image": image, "command": self.command(work), **mounts, **packed}

    def map(self, work: str) -> tuple[object, ...]:
        return PYTHON, Path(__file__).with_name("mapper.py"), AT_ONCE, self.tasks, self.ledger, work

    def in_hyperqueue(self, *arguments: object) -> Command:
        allocation = ("srun", "--ntasks=1", f"--cpus-per-task={AT_ONCE}", "--mem=1G")
        return Command((*allocation, *peer("HyperQueue", AT_ONCE, self.tasks, *arguments).arguments))


@contextmanager
def checked_sweep(bench: Bench, tasks: int) -> Iterator[Sweep]:
    """Fails unless each of its tasks has run once by the end of the block."""
    yield (sweep := Sweep.of(bench, tasks))
    ran = sorted(map(int, sweep.ledger.read_text().split()))
    if ran != list(range(tasks)):
        raise click.ClickException(f"Of {tasks:,} tasks, {len(set(ran)):,} ran, {len(ran):,} times in all.")
