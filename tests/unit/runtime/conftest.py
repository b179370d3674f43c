import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from gateway.context import Context
from tests.unit.model.slurm import MemorySlurm
from tests.unit.runtime.harness import Cluster
from tests.unit.runtime.pipelines import Lab


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    slurm = MemorySlurm()
    (node,) = (replace(each, gpus={"a100": 2}) for each in slurm.nodes())
    monkeypatch.setattr(slurm, "nodes", lambda: [node, replace(node, name="n2")])
    monkeypatch.setattr(Context, "slurm", lambda context: slurm)
    cluster = Cluster(tmp_path, slurm)
    yield cluster
    for attempt in cluster.attempts:
        if attempt.process.returncode is None:
            attempt.kill()
    # A killed attempt leaves its scratch space, part of which lies outside the test's folder.
    for scratch in (tmp_path / "scratch").glob("gateway.*"):
        shutil.rmtree(Path("/dev/shm", scratch.name), ignore_errors=True)
        if (scratch / "short").is_symlink():
            (scratch / "short").readlink().unlink(missing_ok=True)


@pytest.fixture
def lab(cluster, monkeypatch):
    Path("project").mkdir()
    monkeypatch.chdir("project")
    return Lab(cluster)
