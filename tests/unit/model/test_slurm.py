"""The Slurm in memory keeps the contract of the real backends, and does on demand what they do only by chance."""

import os
from contextlib import contextmanager

import pytest

from gateway.slurm.backend import Slurm
from gateway.slurm.sbatch import Doubtful
from tests.slurm_contract import SlurmContract, listed, request, submit, until_listed
from tests.unit.model.slurm import LANDING_DELAY, MIN_JOB_AGE, Fault, MemorySlurm


class MemoryCluster:
    def __init__(self, folder):
        self.slurm, self.uid, self._folder = MemorySlurm(), os.getuid(), folder

    def script(self, exit_code):
        path = self._folder / f"{exit_code}.sh"
        path.write_text("" if exit_code is None else str(exit_code))
        return path

    def until(self, condition):
        for _ in range(10):
            self.slurm.schedule()
            for job, task in self.slurm.running():
                if exit_code := job.script.read_text():
                    self.slurm.finish(job, task, int(exit_code))
            self.slurm.advance(1)
            if condition():
                return
        pytest.fail("The condition never held.")

    @contextmanager
    def limited(self, count):
        self.slurm.submit_limit = count
        yield
        self.slurm.submit_limit = None

    @contextmanager
    def unreachable(self):
        self.slurm.answers_left = 0
        yield
        self.slurm.answers_left = None


@pytest.fixture
def cluster(tmp_path):
    return MemoryCluster(tmp_path)


class TestContract(SlurmContract):
    pass


def test_it_has_every_method_of_the_protocol():
    assert {name for name in vars(Slurm) if not name.startswith("_")} <= set(vars(MemorySlurm))


@pytest.mark.parametrize(
    ("fault", "at_once", "later"), [(Fault.TIMEOUT_BEFORE, 0, 0), (Fault.TIMEOUT_AFTER, 1, 1), (Fault.LATE, 0, 1)]
)
def test_a_timeout_does_not_say_whether_the_job_arrived(cluster, fault, at_once, later):
    cluster.slurm.faults.append(fault)
    assert [type(each) for each in cluster.slurm.submit_held([request(cluster)])] == [Doubtful]
    assert len(cluster.slurm.jobs()) == at_once
    cluster.slurm.advance(LANDING_DELAY)
    assert len(cluster.slurm.jobs()) == later


def test_the_id_of_a_forgotten_job_is_reused(cluster):
    ended, running = submit(cluster, exit_code=0, name="old"), submit(cluster)
    until_listed(cluster, ended, state="COMPLETED")
    cluster.slurm.advance(MIN_JOB_AGE)
    assert listed(cluster, ended, "state") == []
    cluster.slurm.reuse_ids()
    assert submit(cluster, name="new") == ended
    assert submit(cluster) != running
    assert [row.name for row in cluster.slurm.accounting([ended])] == ["old", "new"]
