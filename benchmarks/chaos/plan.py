"""What is submitted, and which fault each submission meets."""

import random
import sys
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any

GRACE_QUEUE = "grace"
SHAPES = ("job", "container", "self_retry", "sweep", "packed", "pipeline", "samples", "slots", "tiny", "map", "hang")
# Each gives a packer several slots.
SLOTS: list[dict[str, Any]] = [
    {"resources": {"gpu": 0.25, "timeout": "2h"}},
    {"resources": {"cpu": 1, "timeout": "2h"}, "slurm": {"exclusive": True}},
]
# A function needs an image with its own version of Python.
PYTHON_IMAGE = "python:3" if sys.version_info[:2] == (3, 13) else "none"
# A line in effects/NAME.TASK for each run that came to its end: the job's id, the attempt, and the exit code.
# Until the file "mended" exists, the tasks in $FAILS exit with 3. A job in $PARENT must have succeeded before.
# All exit with 9 on the node that the file "bad-node" names. With $HANGS, task 0 hangs until it has spent a retry.
COMMAND = """
for parent in $PARENT ${SAME_TASK_OF:+$SAME_TASK_OF.$TASK}; do
  grep -q ' 0$' "effects/$parent" || echo "$GATEWAY_JOB_ID" >>too-early
done
sleep "$SECONDS_OF_WORK"
while [ -n "$STAYS" ] && [ ! -e calm ]; do sleep 1; done
while [ "$HANGS${TASK:-0}$GATEWAY_JOB_FAILURE_COUNT" = yes00 ]; do sleep 1; done
code=0
case " $FAILS " in *" ${TASK:-0} "*) [ -e mended ] || code=3 ;; esac
[ -z "$FLAKY" ] || [ "$GATEWAY_JOB_FAILURE_COUNT" != 0 ] || code=75
[ "$(cat bad-node 2>/dev/null)" != "$(hostname)" ] || code=9
trap '' TERM
echo "$GATEWAY_JOB_ID $GATEWAY_JOB_ATTEMPT $code" >>"effects/$GATEWAY_JOB_NAME.${TASK:-0}"
exit $code
"""


class Fault(StrEnum):
    KILL_AT_RANDOM = auto()
    KILL_IN_TRANSACTION = auto()
    KILL_AFTER_SBATCH = auto()
    KILL_BEFORE_RELEASE = auto()
    KILL_AFTER_RELEASE = auto()
    TIMEOUT_AFTER_ACCEPTANCE = auto()
    LATE_LANDING = auto()
    GARBLED_OUTPUT = auto()


@dataclass(frozen=True)
class Submission:
    name: str
    jobs: list[dict[str, Any]]
    faults: tuple[tuple[Fault, int], ...]
    """Each with a number below 1000 that picks its moment or its variant."""
    is_map: bool = False
    """Its one job is an `Executor.map`. It has no key to repeat it by, so it meets only the cluster's faults."""

    @property
    def units(self) -> list[tuple[str, int]]:
        """The name and the task of all that must run."""
        return [(job["name"], task) for job in self.jobs for task in job.get("matrix", {"TASK": [0]})["TASK"]]


def plan(seed: int, count: int, largest_sweep: int) -> list[Submission]:
    """Half meet a fault, dealt from a deck so that a short run has every kind. A quarter of those meet a second.

    The first four run for as long as faults strike the cluster, so that each fault finds a job.
    """
    rng = random.Random(seed)
    submissions = [
        Submission(f"stays-{queue}", [_job(rng, f"stays-{queue}", STAYS="yes", FAILS="") | {"queue": queue}], ())
        for queue in ("batch", GRACE_QUEUE)
    ]
    in_slots = {"queue": GRACE_QUEUE, "matrix": {"TASK": [0, 1, 2]}, "pack": True, "max_parallel": 2} | SLOTS[0]
    for name in ("stays-packed", "stays-map"):
        submissions.append(Submission(name, [_job(rng, name, STAYS="yes", FAILS="") | in_slots], (), "map" in name))
    deck: list[Fault | None] = []
    for number in range(count):
        name, shape = f"chaos-{number}", SHAPES[number % len(SHAPES)]
        jobs = _jobs(rng, name, shape, rng.randint(2, largest_sweep))
        if shape == "map":
            submissions.append(Submission(name, jobs, (), is_map=True))
            continue
        deck = deck or rng.sample([*Fault, *[None] * len(Fault)], 2 * len(Fault))
        faults = [first] if (first := deck.pop()) else []
        if faults and rng.random() < 0.25:
            faults.append(rng.choice(list(Fault)))
        submissions.append(Submission(name, jobs, tuple((each, rng.randrange(1000)) for each in faults)))
    return submissions


def _jobs(rng: random.Random, name: str, shape: str, tasks: int) -> list[dict[str, Any]]:
    sweep: dict[str, Any] = {"matrix": {"TASK": list(range(tasks))}}
    packed: dict[str, Any] = {"pack": True, "max_parallel": rng.choice([1, 2, 4])}
    in_slots = {"pack": True, "max_parallel": rng.choice([3, 6])} | rng.choice(SLOTS)
    packed |= rng.choice([{}, {"retries": {"job": 1, "exit_codes": [9]}}])
    match shape:
        case "container":
            return [_job(rng, name) | {"image": "busybox"}]
        case "self_retry":
            return [_job(rng, name, FLAKY="yes") | {"retries": {"job": 1, "exit_codes": [75]}}]
        case "hang":
            hangs = _job(rng, name, HANGS="yes") | {"stall_timeout": "20s", "retries": 1}
            return [hangs | rng.choice([{}, sweep, sweep | packed]) | rng.choice([{}, {"image": "busybox"}])]
        case "sweep":
            return [_job(rng, name) | sweep | rng.choice([{}, {}, {"max_parallel": 4}, {"image": "busybox"}])]
        case "packed":
            return [_job(rng, name) | sweep | packed | rng.choice([{}, {"image": "busybox"}])]
        case "slots":
            return [_job(rng, name) | sweep | in_slots | rng.choice([{}, {"image": "busybox"}])]
        case "tiny":
            return [_tiny(rng, name, 10 * tasks) | in_slots | rng.choice([{}, {"image": "busybox"}])]
        case "map":
            return [
                _tiny(rng, name, 5 * tasks) | rng.choice([{}, in_slots]) | rng.choice([{}, {"image": PYTHON_IMAGE}])
            ]
        case "samples":
            each = {"depends_on": [{"job": f"{name}-a", "each": True}], "max_parallel": 2}
            return [
                _job(rng, f"{name}-a") | sweep | packed,
                _job(rng, f"{name}-b", SAME_TASK_OF=f"{name}-a") | sweep | each,
            ]
        case "pipeline":
            every_task = " ".join(f"{name}-b.{task}" for task in range(tasks))
            return [
                _job(rng, f"{name}-a"),
                _job(rng, f"{name}-b", PARENT=f"{name}-a.0")
                | sweep
                | rng.choice([{}, packed])
                | {"depends_on": [f"{name}-a"]},
                _job(rng, f"{name}-c", PARENT=every_task) | {"depends_on": [f"{name}-b"], "image": "busybox"},
            ]
    return [_job(rng, name)]


def _tiny(rng: random.Random, name: str, tasks: int) -> dict[str, Any]:
    """Tasks so short that a slot claims several at once. Three in a row fail, which for calls is one in each way."""
    first = rng.randrange(tasks - 2)
    variables = {"SECONDS_OF_WORK": str(rng.choice([0, 0.02, 0.2])), "FAILS": f"{first} {first + 1} {first + 2}"}
    return _job(rng, name, **variables) | {"matrix": {"TASK": list(range(tasks))}, "max_parallel": 4}


def _job(rng: random.Random, name: str, **variables: str) -> dict[str, Any]:
    usual = {"SECONDS_OF_WORK": str(rng.choice([0, 0, 1, 3])), "FAILS": rng.choice(["", "", "", "0", "1"])}
    return {
        "name": name,
        "image": "none",
        "queue": rng.choice(["batch", GRACE_QUEUE]),
        "command": COMMAND,
        "environment": usual | variables,
        "resources": {"timeout": "2h"},
    }
