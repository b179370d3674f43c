"""Packed sweeps of tasks that do nothing, from the submit to the reported end. Each is timed once."""

import os
from pathlib import Path

from benchmarks.speed.bench import Bench, Command, Figure, gateway, peer
from benchmarks.speed.report import Report, seconds

AT_ONCE = len(os.sched_getaffinity(0))


def _run(bench: Bench, image: str, tasks: int, *, pack: bool = True) -> tuple[Figure, Path]:
    fields = {"name": "sweep", "image": image, "command": ["true"], "matrix": {"N": {"range": [0, tasks]}}}
    file, home = bench.write("packed.yaml", fields | {"pack": pack, "max_parallel": AT_ONCE}), f"{image}-{tasks}-{pack}"
    figure = bench.run(gateway("submit", file, "--wait", home=home))
    return figure, bench.home(home) / "jobs" / figure.output.strip()


def _plain_loop(bench: Bench, image: str, tasks: int) -> Figure:
    loop = f"seq {tasks} | xargs -P {AT_ONCE} -I _ apptainer exec {image} true"
    return bench.run(Command(("srun", f"--cpus-per-task={AT_ONCE}", "sh", "-c", loop)))


def pack(bench: Bench, report: Report) -> None:
    image = bench.run(gateway("image", "pull", "busybox")).output.strip()
    packed, folder = _run(bench, "busybox", 2000)
    report.ratio("2,000 packed container tasks", packed, 1.5, "`xargs -P`", _plain_loop(bench, image, 2000))
    report.at_most("", sum(1 for _ in folder.glob("tasks/**/*")) / 2000, 2, "inodes for each")
    few = {
        "packed": _run(bench, "busybox", 100)[0],
        "not packed": _run(bench, "busybox", 100, pack=False)[0],
        "a submitit array": bench.run(peer("submitit", "array", image, 100, AT_ONCE)),
        "`xargs -P`": _plain_loop(bench, image, 100),
    }
    report.sweeps += [(name, seconds(figure)) for name, figure in few.items()]


def pack_growth(bench: Bench, report: Report) -> None:
    """Without a container, whose cost is the same for each task and would hide the gateway's."""
    tenth, whole = (_run(bench, "none", tasks)[0] for tasks in (10_000, 100_000))
    report.ratio("100,000 packed tasks", whole, 11, "10,000", tenth)
    report.at_most("", whole.megabytes / tenth.megabytes, 10, "times the memory")
    report.growth.append(
        ("100,000 packed tasks", *(f"{seconds(each)}, {each.megabytes:.0f} MB" for each in (tenth, whole)))
    )
