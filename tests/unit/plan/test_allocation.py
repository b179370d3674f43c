"""What Slurm will allocate, and so the most that a job costs."""

from dataclasses import replace

import pytest

from gateway import InputError
from gateway.plan.allocation import usage_factor
from gateway.plan.draft import ClusterView
from gateway.plan.planner import plan_run
from gateway.site.config import Config
from gateway.slurm.accounts import Qos, QosAccess
from gateway.slurm.rows import Node, Partition
from gateway.spec.request import read_request

NODE = Node("n1", ("p",), True, 16, 32000, gpus={"": 4}, threads_per_core=2, cores_per_socket=4)


def plan(fields, node=NODE, settings=(), **partition):
    partitions, qos = [Partition("p", default=True, **partition)], [Qos("dear", usage_factor=3)]
    cluster = ClusterView(partitions, [node], dict(settings), {each.name: each for each in qos})
    job = {"name": "job", "image": "none", "command": "true", "timeout": "1h", **fields}
    return plan_run(read_request(None, job), Config.load(), cluster)[0]


@pytest.mark.parametrize(
    ("resources", "cluster", "tokens"),
    [
        ({"cpu": 3}, {"node": replace(NODE, threads_per_core=1)}, 3),
        ({"cpu": 3}, {}, 4),
        ({"cpu": 1}, {"settings": {"SelectTypeParameters": "CR_SOCKET"}}, 8),
        ({"cpu": 1}, {"settings": {"SelectType": "select/linear"}}, 16),
        ({"cpu": 1}, {"whole_nodes": True}, 16),
        ({"exclusive": True}, {}, 16),
        ({"cpu": 1, "memory": "9000M"}, {"max_memory_per_cpu": 2000}, 6),
        ({"gpu": 2}, {"job_defaults": {"DefCpuPerGPU": 5}}, 10),
        ({"memory": "all"}, {"billing_weights": {"mem": 0.001}}, 32),
    ],
)
def test_the_estimate_is_for_what_slurm_gives(resources, cluster, tokens):
    assert plan({"resources": resources}, **cluster).price.at_most() == tokens


def test_a_qos_multiplies_the_price():
    assert plan({"slurm": {"qos": "dear"}}).price.at_most() == 6


def test_only_what_was_asked_for_is_sent():
    assert plan({}).directives.keys().isdisjoint({"partition", "cpus-per-task", "mem"})
    assert plan({"resources": {"memory": "all"}}).directives["mem"] == "0"
    assert "mem" not in plan({"resources": {"memory": "64G"}}, replace(NODE, memory_mb=1)).directives


def test_gpus_that_come_with_the_queue_and_shards_get_the_driver(site_file):
    shard = plan({"slurm": {"gres": "shard:1"}})
    assert (shard.directives["gres"], shard.gpu_flag) == ("shard:1", "--nv")
    site_file.write_text("queues: {p: {gpu_style: none}}")
    given = plan({"resources": {"gpu": 1}}, replace(NODE, gpus={}))
    assert ("gres" in given.directives, given.gpu_flag) == (False, "--nv")


def test_a_whole_node_comes_with_its_gpus():
    assert plan({"resources": {"exclusive": True}}).directives["gres"] == "gpu:4"


def test_the_sites_default_cpus_stay_within_its_limit(site_file):
    site_file.write_text("queues: {p: {limits: {cpu: 2}}}")
    assert plan({"resources": {"gpu": 2}}, job_defaults={"DefCpuPerGPU": 4}).directives["cpus-per-task"] == 2


def test_a_job_that_is_too_small_for_its_partition_is_refused():
    with pytest.raises(InputError, match=r'only jobs of 2 nodes or more\. Set "workers: 2"'):
        plan({}, min_nodes=2)


@pytest.mark.parametrize("account", ["ml", "ML"])
def test_a_job_that_names_no_qos_is_priced_by_the_default_of_its_account(account):
    cluster = ClusterView(qos={"dear": Qos("dear", usage_factor=3)}, access=[QosAccess("ml", ("dear",), "")])
    assert usage_factor(None, account, cluster) == 3
