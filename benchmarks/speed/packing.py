"""Packed sweeps of tasks that do nothing, from the submit to the reported end. Each is timed once."""

import os
from pathlib import Path

from benchmarks.speed.bench import PYTHON, Bench, Command, Figure, full_cluster, gateway, peer
from benchmarks.speed.report import Report, seconds

AT_ONCE = len(os.sched_getaffinity(0))
_CALLS, _MAP_WIDTH = 1000, 16


def _file(bench: Bench, image: str, tasks: int, *, pack: bool = True) -> Path:
    fields = {"name": "sweep", "image": image, "command": ["true"], "matrix": {"N": {"range": [0, tasks]}}}
    return bench.write("packed.yaml", fields | {"pack": pack, "max_parallel": AT_ONCE})


def _run(bench: Bench, image: str, tasks: int, *, pack: bool = True) -> tuple[Figure, Path]:
    file, home = _file(bench, image, tasks, pack=pack), f"{image}-{tasks}-{pack}"
    figure = bench.run(gateway("submit", file, "--wait", home=home))
    return figure, bench.home(home) / "jobs" / figure.output.strip()


def _plain_loop(bench: Bench, image: str, tasks: int) -> Figure:
    loop = f"seq {tasks} | xargs -P {AT_ONCE} -I % apptainer exec {image} true"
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
    """The last 500 tasks of a sweep really run. Those before them get copies of a real task's record."""
    record = (_run(bench, "none", 1)[1] / "tasks/0/record").read_bytes()
    ran, looked = [], []
    for tasks in (10_000, 100_000):
        home = f"growth-{tasks}"
        with full_cluster(cancel_others=False):
            job = bench.run(gateway("submit", _file(bench, "none", tasks), home=home)).output.strip()
            for index in range(tasks - 500):
                (folder := bench.home(home) / f"jobs/{job}/tasks/{index}").mkdir()
                (folder / "record").write_bytes(record)
        ran.append(bench.run(gateway("wait", job, home=home)))
        looked.append(bench.run(gateway("status", job, home=home)))
    report.grows("Run the last 500 of 100,000 packed tasks, and `wait`", *ran)
    report.grows("`status` of 100,000 packed tasks that have ended", *looked)


def pack_map(bench: Bench, report: Report) -> None:
    program = (
        f"import gateway; print(sum(gateway.Executor(pack=True, max_parallel={_MAP_WIDTH}).map(abs, range({_CALLS}))))"
    )
    ours, theirs = bench.run(Command((PYTHON, "-c", program))), bench.run(peer("submitit", "map", _CALLS, _MAP_WIDTH))
    assert int(ours.output) == int(theirs.output) == sum(range(_CALLS))
    report.ratio(f"`Executor.map` of {_CALLS:,} calls", ours, 1, "submitit's `map_array`", theirs)
