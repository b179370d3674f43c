"""The faults that strike the whole cluster, one at a time."""

import random
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.chaos.plan import GRACE_QUEUE
from benchmarks.chaos.workspace import SMALL_DISK, Workspace, as_root

SLURM_CONF = Path("/etc/slurm/slurm.conf")


@contextmanager
def unfriendly(submit_limit: int) -> Iterator[None]:
    """With a queue that has a grace period, and a limit on alice's jobs."""
    original = SLURM_CONF.read_text()

    def change(text: str, limit: int) -> None:
        as_root("sacctmgr", "--immediate", "modify", "user", "alice", "set", f"MaxSubmitJobs={limit}")
        as_root("clusterctl", "stop", "slurmctld")
        SLURM_CONF.write_text(text)
        as_root("clusterctl", "start", "slurmctld")

    change(f"{original}PartitionName={GRACE_QUEUE} Nodes=ALL PriorityTier=1 GraceTime=10\n", submit_limit)
    try:
        yield
    finally:
        change(original, -1)
        as_root("scancel", "--partition=urgent")
        # Slurm drains a node on which it could not end a job.
        for node in as_root(
            "sinfo", "--noheader", "--Node", "--partition=batch", "--states=drain", "--format=%N"
        ).split():
            as_root("scontrol", "update", f"NodeName={node}", "State=RESUME")


class ClusterFaults:
    def __init__(self, workspace: Workspace, seed: int) -> None:
        self._workspace, self._random = workspace, random.Random(seed)
        self._preempted: set[str] = set()
        self.kinds: dict[str, Callable[[], None]] = {
            "node_kill": self._kill_node,
            "preemption": lambda: self._preempt("batch"),
            "preemption_with_grace": lambda: self._preempt(GRACE_QUEUE),
            "controller_restart": lambda: self._stop("slurmctld", self._random.uniform(1, 4)),
            "accounting_outage": lambda: self._stop("slurmdbd", self._random.uniform(3, 8)),
            "full_disk": self._fill_disk,
            "bad_node": self._spoil_node,
        }

    def strike(self, go_on: Callable[[], bool], pause: float) -> None:
        """In rounds that hold each kind once."""
        self._node_with_a_job(GRACE_QUEUE)
        while True:
            for kind in self._random.sample(list(self.kinds), len(self.kinds)):
                self.kinds[kind]()
                self._workspace.log_hit(kind)
                time.sleep(pause)
            if not go_on():
                return

    def _stop(self, daemon: str, seconds: float) -> None:
        try:
            as_root("clusterctl", "stop", daemon)
            time.sleep(seconds)
        finally:
            as_root("clusterctl", "start", daemon)

    def _kill_node(self) -> None:
        node = self._node_with_a_job(f"batch,{GRACE_QUEUE}")
        try:
            as_root("clusterctl", "kill", node)
        finally:
            as_root("clusterctl", "start", node)

    def _spoil_node(self) -> None:
        notice = self._workspace.write("bad-node", self._node_with_a_job(f"batch,{GRACE_QUEUE}"))
        try:
            time.sleep(self._random.uniform(4, 10))
        finally:
            notice.unlink()

    def _preempt(self, queue: str) -> None:
        # The first is aimed at a job that cannot end before it strikes.
        node = self._node_with_a_job(queue, "" if queue in self._preempted else f"stays-{queue}")
        self._preempted.add(queue)
        whole_node = ("--partition=urgent", f"--nodelist={node}", "--cpus-per-task=8", "--output=/dev/null")
        as_root("sbatch", *whole_node, "--wrap=true")
        time.sleep(3)

    def _fill_disk(self) -> None:
        filler, notice = SMALL_DISK / "filler", self._workspace.write("disk-is-full", "")
        try:
            time.sleep(1)  # A call that did not see the notice has stored its result by then.
            subprocess.run(["dd", "if=/dev/zero", f"of={filler}", "bs=1M"], capture_output=True, check=False)
            time.sleep(self._random.uniform(2, 5))
        finally:
            filler.unlink()
            notice.unlink()

    def _node_with_a_job(self, queues: str, name: str = "") -> str:
        """Any node, if the faults so far have left no job running."""
        for _ in range(60):
            running = ("--user=alice", "--states=RUNNING", f"--partition={queues}")
            rows = map(str.split, as_root("squeue", "--noheader", *running, "--format=%j %N").splitlines())
            if nodes := [node for job, node in rows if job.startswith(name)]:
                return self._random.choice(nodes)
            time.sleep(0.5)
        return "n1"
