"""Runs the job.sbatch of a submitted job on this host, against the commands in `stand_ins`.

The gateway submits to the Slurm in memory, so the job's folder is a real one. The test then plays slurmd.
"""

import json
import os
import re
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from gateway import Gateway
from gateway.lifecycle.evidence import parse_record

STAND_INS = Path(__file__).with_name("stand_ins")
PATIENCE = 120
UNTIL_GO = "echo >> up; until [ -e go ]; do sleep 0.02 & wait; done"
SUCCEEDED = (None, 0)


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def lines(path):
    return Path(path).read_text().splitlines() if Path(path).exists() else []


def until_up(programs=1):
    """Waits until so many programs have come to `UNTIL_GO`."""
    eventually(lambda: len(lines("up")) >= programs)


def go():
    Path("go").touch()


class Cluster:
    def __init__(self, root, slurm):
        self.root, self.slurm = root, slurm
        self.attempts = []
        for name in ("bin", "scratch", "box/bin"):
            (root / name).mkdir(parents=True)
        (root / "box/bin/sh").touch()

    def submit(self, command=None, *, contained=False, **fields):
        spec = {"name": "job", "image": str(self.root / "box") if contained else "none", **fields}
        Path("job.yaml").write_text(json.dumps(spec | ({"command": command} if command else {})))
        (submitted,) = Gateway().submit("job.yaml")
        return Job(self, next(job for job in self.slurm.queue.values() if job.name == submitted.id))

    def set_up(self, *lines):
        """Gives every job these setup lines of a site's, which may change the runtime's own constants."""
        site = Path(os.environ["GATEWAY_SITE_CONFIG"])
        lines = (f"PATH={self.root / 'bin'}:{STAND_INS}:$PATH", *lines)  # They come after /etc/profile.
        site.write_text(f"{site.read_text()}\napptainer: {json.dumps({'setup': lines})}\n")

    def submit_script(self, body, **fields):
        Path("script.sh").write_text(f"#!/bin/bash\n{body}\n")
        return self.submit(script="script.sh", **fields)

    def wrap(self, command, body):
        """Puts shell lines in front of a command on the nodes. They find the command itself in `$real`."""
        wrapper = self.root / "bin" / command
        wrapper.write_text(f'#!/bin/bash\nreal=$(PATH=${{PATH#*:}} command -v {command})\n{body}\nexec "$real" "$@"\n')
        wrapper.chmod(0o755)


class Job:
    def __init__(self, cluster, in_slurm):
        self.cluster, self.slurm_id, self.options = cluster, in_slurm.slurm_id, in_slurm.options
        self.folder = in_slurm.script.parent
        self.calls = []
        """What its attempts have asked of srun, Apptainer, scontrol and scancel."""

    def start(self, index=None, **options):
        """Starts the job, or the array task or the packer with this index."""
        self.cluster.attempts.append(Attempt(self, index, **options))
        return self.cluster.attempts[-1]

    def run(self, index=None, restarts=0, **options):
        """Runs attempts until one does not requeue the job, and returns the exit code of that one."""
        attempt = self.start(index, restarts=restarts, **options)
        status = attempt.wait()
        return self.run(index, restarts + 1, **options) if attempt.requeued else status

    def here(self, task=None):
        return self.folder if task is None else self.folder / f"tasks/{task}"

    def entries(self, kind, task=None):
        """Returns the last entry of this kind from each attempt that has one."""
        record = parse_record("".join(f"{line}\n" for line in lines(self.here(task) / "record")))
        return [entry for attempt in record.values() if (entry := attempt.last(kind))]

    def ends(self, task=None):
        """Returns the reason and the exit code of each attempt that has ended."""
        return [(entry.fields.get("reason"), entry.number("exit")) for entry in self.entries("ended", task)]

    def log(self, name="1.0.out", task=None):
        return (self.here(task) / name).read_text()


class Attempt:
    """One run of the batch script. The stand-ins read its state from the folder `controller`."""

    def __init__(self, job, index, *, restarts=0, seconds_left=3600, **variables):
        self.job, root = job, job.cluster.root
        self.controller = Path(tempfile.mkdtemp(dir=root))
        (self.controller / "tasks").mkdir()
        self._set("state", "RUNNING N/A")
        self.leave(seconds_left)
        script = job.folder / "job.sbatch"
        nodes = re.search(r"^#SBATCH --nodes=(\d+)", script.read_text(), re.MULTILINE)
        environment = {
            "PATH": f"{root / 'bin'}:{STAND_INS}:/usr/bin:/bin",
            "HOME": os.environ["HOME"],
            "TMPDIR": str(root / "scratch"),
            "CONTROLLER": str(self.controller),
            "SLURM_JOB_ID": job.slurm_id,
            "SLURM_JOB_NAME": job.folder.name,
            "SLURM_JOB_NODELIST": ",".join(f"n{number + 1}" for number in range(int(nodes[1]) if nodes else 1)),
            "SLURM_JOB_PARTITION": "batch",
            "SLURM_CPUS_ON_NODE": "1",
            "SLURM_MEM_PER_NODE": "100",
            "SLURM_RESTART_COUNT": str(restarts),
            "SLURMD_NODENAME": "n1",
            **dict(re.findall(r"(GATEWAY_\w+)=(\d+)", job.options)),
        }
        self.log = job.folder / "slurm.log"
        if index is not None:
            environment |= {"SLURM_ARRAY_JOB_ID": job.slurm_id, "SLURM_ARRAY_TASK_ID": str(index)}
            environment["SLURM_JOB_ID"] = f"{job.slurm_id}0{index}"
            self.log = job.folder / f"slurm-logs/0.{index}.log"
        with self.log.open("a") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            command = ["env", "--default-signal", "bash", script]  # Pytest may have been started with INT ignored.
            self.process = subprocess.Popen(
                command, cwd=job.folder, env=environment | variables, start_new_session=True, **streams
            )

    @property
    def requeued(self):
        return (self.controller / "requeued").exists()

    def wait(self):
        status = self.process.wait(PATIENCE)
        self.kill()
        self.job.calls += lines(self.controller / "calls")
        return status

    def leave(self, seconds):
        """Moves the clock, so that this much is left of a time limit of an hour."""
        end = int(time.time()) + seconds
        self._set("clock", f"{end - 3600} {end} N/A")

    def preempt(self):
        """Begins a grace period, of which only the tasks of steps hear."""
        self._set("state", f"RUNNING {int(time.time())}")
        self._signal_tasks()

    def stop(self, why=""):
        """Ends the attempt as Slurm does at a cancel, or else for a reason such as "DUE TO TIME LIMIT"."""
        self._set("state", "COMPLETING N/A")
        with self.log.open("a") as log:
            log.write(f"slurmstepd: error: *** JOB {self.job.slurm_id} ON n1 CANCELLED AT noon {why} ***\n")
        self.process.terminate()
        self._signal_tasks()

    def kill(self):
        """Kills what is left of the attempt's session, as Slurm clears a job's cgroup."""
        for number in (signal.SIGSTOP, signal.SIGKILL):  # No process may live to record the death of another.
            for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
                with suppress(ProcessLookupError):
                    if os.getsid(pid) == self.process.pid:
                        os.kill(pid, number)
        self.process.wait()

    def kill_a_step(self):
        """Kills the first process of one step, which then has no last word."""
        os.kill(int(next((self.controller / "tasks").iterdir()).name), signal.SIGKILL)

    def _signal_tasks(self):
        for task in (self.controller / "tasks").iterdir():
            with suppress(ProcessLookupError):
                os.kill(int(task.name), signal.SIGTERM)

    def _set(self, name, text):
        (self.controller / "new").write_text(f"{text}\n")
        (self.controller / "new").replace(self.controller / name)
