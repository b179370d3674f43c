"""Runs whole pipelines with the real runtime. An input shows in the variable that names its mount."""

import json
from pathlib import Path

from gateway import Gateway
from gateway.maintenance.prune import prune
from tests.unit.runtime.harness import Job, lines

OUTPUT = '"$GATEWAY_JOB_OUTPUT_DIR/out"'


def step(name, command, publish=None, **fields):
    """It notes in ../ran that it has run, and its output is what it prints."""
    output = {"name": "out", "path": "/gateway/output/out", **({"publish": publish} if publish else {})}
    command = f"echo {name} $SAMPLE $LANE >> ../ran; {{ {command}; }} > {OUTPUT}"
    return {"name": name, "command": command, "outputs": [output], "reuse": {"watch": []}, **fields}


def reading(parent, **pairing):
    fields = {"inputs": [{"job": parent, "output": "out", "mount": "/in"}], "environment": {"IN": "/in"}}
    return fields | ({"depends_on": [{"job": parent, **pairing}]} if pairing else {})


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


class Lab:
    def __init__(self, cluster):
        self.cluster, self.gateway = cluster, Gateway()
        cluster.slurm._start = self._run
        write(cluster.root / "image.sif", "hsqs".ljust(200))

    def describe(self, *jobs, **defaults):
        defaults = {"image": str(self.cluster.root / "image.sif"), "max_parallel": 1, **defaults}
        write("seq.yaml", json.dumps({"name": "seq", "defaults": defaults, "jobs": jobs}))

    def sheet(self, *rows):
        """Each row is like "a1", for lane 1 of the sample a."""
        write("sheet.csv", "SAMPLE,LANE,READS\n" + "".join(f"{row[0]},{row[1]},raw/{row}.fq\n" for row in rows))
        for row in rows:
            if not Path(f"raw/{row}.fq").exists():
                write(f"raw/{row}.fq", f"{row}\n")

    def night(self, **options):
        """Returns what has run."""
        self.jobs = {job.name: job for job in self.gateway.submit("seq.yaml", **options)}
        return self.finish()

    def _run(self, job, task):
        task.state, task.start = "RUNNING", self.cluster.slurm.now()
        status = Job(self.cluster, job).run(task.index)
        self.cluster.slurm._end(task, "FAILED" if status else "COMPLETED", status)

    def finish(self):
        slurm = self.cluster.slurm
        for _ in slurm.queue:  # Each round lets at least the children of the last one start.
            slurm.schedule()
        slurm.advance(1)
        self.gateway.sync()
        ran = sorted(lines("../ran"))
        Path("../ran").unlink(missing_ok=True)
        return ran

    def prune(self):
        """The clock of the Slurm in memory is ahead."""
        return prune(self.gateway._context, -1e9, dry_run=False)

    def why(self):
        return {each.name: each.why_it_runs for each in self.gateway.dry_run("seq.yaml")}


def published(folder="results"):
    return {str(file.relative_to(folder)): file.read_text() for file in Path(folder).rglob("*") if file.is_file()}
