"""Packers fill what each kind of site bills."""

import pytest

from tests.cluster.faults import SUCCEEDED, with_limit
from tests.cluster.harness import outcome
from tests.cluster.test_gpu_shares import all_at_once, allocated, places
from tests.sites.conftest import PROFILE
from tests.sites.rules import follow_rules

WHOLE_NODES = {"queue": "standard"} if PROFILE == "whole-node-smt" else {}


def run_packed(user, count, **fields):
    """Returns the CPUs of each packer."""
    job = follow_rules(user).settled(user.submit(**all_at_once(count), image="none", pack=True, **fields))
    assert outcome(job) == SUCCEEDED
    return [packer["cpu"] for packer in allocated(job)]


@pytest.mark.site("whole-node-smt", "linear")
@pytest.mark.parametrize("resources", [{}, {"cpu": 1, "memory": "100M"}])
def test_a_packer_fills_a_whole_node(alice, resources):
    assert run_packed(alice, 8, resources=resources, **WHOLE_NODES) == ["8"]


@pytest.mark.site("whole-node-smt")
def test_a_packer_shares_out_all_gpus_of_a_whole_node(alice):
    assert run_packed(alice, 4, resources={"gpu": 0.5}, **WHOLE_NODES) == ["8"]
    assert {gpus: tasks for (_, gpus), tasks in places(alice).items()} == {"0": 2, "1": 2}


@pytest.mark.site("linear")
def test_a_packer_numbers_the_gpus_where_slurm_names_none(alice):
    assert run_packed(alice, 4, resources={"gpu": 0.5}) == ["8"]
    assert {gpus: tasks for (_, gpus), tasks in places(alice).items()} == {"0": 2, "1": 2}


@pytest.mark.site("whole-node-smt")
def test_a_packer_uses_both_threads_of_its_core(alice):
    assert run_packed(alice, 4) == ["2", "2"]


@pytest.mark.site("no-memory")
def test_a_packer_grows_where_memory_is_not_counted(bob):
    assert run_packed(bob, 3, resources={"memory": "1G"}, **with_limit(bob, "MaxJobs=1")) == ["3"]
