import re
from dataclasses import replace

import pytest

from gateway.admin.check import check_site
from gateway.admin.starter import starter_file
from gateway.site.config import Config
from gateway.slurm.rows import Node, Partition
from tests.unit.admin.clusters import MIXED, OWN_GROUP, configured


@pytest.fixture
def start(site_file):
    """The proposed site, once it has loaded and passed the check."""

    def load(inventory, edit=str):
        site_file.write_text(edit(starter_file(inventory)), encoding="utf-8")
        config = Config.load()
        assert check_site(config, inventory) == []
        return config.site

    return load


def given(model):
    return model.model_dump(exclude_none=True)


def test_queues_follow_partitions_and_gpu_types(start):
    site = start(MIXED)
    assert (site.default_queue, list(site.queues)) == ("cpu", ["cpu", "gpu", "gpu-a100", "gpu-v100", "capped"])
    assert given(site.queues["cpu"].limits) == {
        "cpu": 64,
        "memory": 1_000_000,
        "gpu": 0,
        "workers": 2,
        "timeout": 90_060,
    }
    assert given(site.queues["capped"].limits) == {"cpu": 16, "memory": 32768, "gpu": 0, "workers": 3}
    v100 = site.queues["gpu-v100"]
    assert (v100.partition, v100.gpu_type, v100.groups, v100.rates) == ("gpu", "v100", [OWN_GROUP], None)
    assert (v100.limits.cpu, v100.limits.gpu, v100.defaults.gpu) == (24, 3, 1)


def test_shapes_are_fractions_of_the_commonest_node(start):
    shapes = start(MIXED).shapes
    assert given(shapes["cpu.half"]) == {"queue": "cpu", "cpu": 32, "memory": 122 * 1024}
    assert [(shape.gpu, shape.cpu) for shape in shapes.values() if shape.queue == "gpu-v100"] == [
        (1, 8),
        (2, 16),
        (3, 24),
    ]


def test_the_commented_rates_are_slurms(start):
    queues = start(MIXED, lambda text: text.replace("# rates:", "rates:")).queues
    assert given(queues["gpu-a100"].rates) == {"cpu": 1, "memory_gb": 0.25, "gpu": 40, "node": 0}
    assert queues["gpu"].rates is None
    assert "(MAX_TRES)" in starter_file(configured(PriorityFlags="MAX_TRES"))


def test_the_commented_examples_load(site_file):
    site_file.write_text(re.sub(r"(?m)^# (?=[a-z]+:|  )", "", starter_file(MIXED)))
    site = Config.load().site
    assert all((site.projects, site.groups, site.datasets, site.images, site.registries, site.paths.public))


def test_odd_names(start):
    names = ["null", "007", "a:b", "a/b", "a-b", "-x", "#1", "<<", "~", "größe", 'q"{', "x-y", "p" * 300, "a,b"]
    nodes = [Node("n1", tuple(names), True, 1, 1, gpus={"": 1, "1g.5gb": 7, "odd/type": 1})]
    partitions = [Partition(name, default=name == "null") for name in names]
    site = start(replace(MIXED, partitions=partitions, nodes=nodes))
    assert {queue.partition for queue in site.queues.values()} == set(names) - {"a,b"}
    assert (site.default_queue, site.queues["a-b"].partition) == ("null", "a-b")


def test_a_cluster_with_no_partition(start):
    assert start(replace(MIXED, partitions=[], nodes=[])).queues == {}


@pytest.mark.parametrize(
    ("partition", "threads", "cpus"),
    [(Partition("p"), 1, [1, 3, 6]), (Partition("p"), 2, [2, 4, 6]), (Partition("p", whole_nodes=True), 2, [6])],
)
def test_no_shape_is_smaller_than_what_slurm_bills(start, partition, threads, cpus):
    nodes = [Node("n1", ("p",), True, 6, 6000, threads_per_core=threads)]
    shapes = start(replace(MIXED, partitions=[replace(partition, default=True)], nodes=nodes)).shapes
    assert [shape.cpu for shape in shapes.values()] == cpus
