"""Collects figures, and prints them as the tables of docs/performance.md."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from benchmarks.speed.bench import PEERS, Figure

Rows = list[Sequence[str]]


@dataclass
class Report:
    targets: Rows = field(default_factory=list)
    peers: Rows = field(default_factory=list)
    growth: Rows = field(default_factory=list)
    fronts: Rows = field(default_factory=list)
    files: Rows = field(default_factory=list)
    misses: int = 0

    def hold(self, work: str, measured: str, target: str, holds: bool) -> None:
        self.misses += not holds
        self.targets.append((work, measured, target, "yes" if holds else "**no**"))

    def ratio(self, work: str, ours: Figure, most: float, baseline: str, theirs: Figure) -> None:
        ratio = ours.seconds / theirs.seconds
        measured = f"{seconds(ours)}, {ratio:.2f} \N{MULTIPLICATION SIGN}"
        self.hold(work, measured, f"{most:g} \N{MULTIPLICATION SIGN} {baseline} ({seconds(theirs)})", ratio <= most)

    def at_most(self, work: str, amount: float, most: float, unit: str) -> None:
        self.hold(work, f"{amount:.3g} {unit}", f"{most:g} {unit}", amount <= most)

    def beside_peers(self, work: str, figures: Mapping[str, Figure]) -> None:
        found = (figures.get(name) for name in ("gateway", *PEERS))
        self.peers.append((work, *(f"{each.seconds:.3f} [{each.calls.total()}]" if each else "" for each in found)))

    def grows(self, work: str, tenth: Figure, whole: Figure) -> None:
        self.misses += whole.seconds > 10 * tenth.seconds or whole.megabytes > 10 * tenth.megabytes
        self.growth.append((work, time_and_memory(tenth), time_and_memory(whole)))

    def __str__(self) -> str:
        tables = {
            ("Work", "Measured", "At most", "Holds"): self.targets,
            ("Seconds [Slurm calls]", "gateway", *PEERS): self.peers,
            ("Work", "At a tenth", "In full"): self.growth,
            ("Work", "Command line", "Python", "Over ssh"): self.fronts,
            ("Files, folders and links", "Queued", "Ended"): self.files,
        }
        return "\n".join(
            "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))
            for header, rows in tables.items()
            if rows
        )


def seconds(figure: Figure) -> str:
    return f"{figure.seconds:.3f} s"


def time_and_memory(figure: Figure) -> str:
    return f"{seconds(figure)}, {figure.megabytes:.0f} MB"
