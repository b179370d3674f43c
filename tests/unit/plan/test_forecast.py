"""What Slurm's answer to `sbatch --test-only` changes in a plan."""

from types import SimpleNamespace

import pytest

from gateway import InputError
from gateway.plan.draft import ClusterView
from gateway.plan.planner import plan_run
from gateway.site.config import Config
from gateway.slurm.accounts import Qos
from gateway.slurm.rows import Partition
from gateway.slurm.sbatch import WouldStart
from gateway.spec.request import read_request


def planned(forecast):
    partitions = [Partition("usual", default=True), Partition("dear", billing_weights={"cpu": 10}, qos="brief")]
    cluster = ClusterView(partitions, qos={"brief": Qos("brief", max_seconds=600)})
    config, job = Config.load(), {"name": "a", "image": "busybox", "resources": {"timeout": "1h"}}
    (plan,) = plan_run(read_request(job), config, cluster, SimpleNamespace(forecast=lambda trial: forecast))
    return plan


def test_without_a_forecast_the_job_stays_where_it_was_planned():
    plan = planned(None)
    assert (plan.queue, plan.partition, plan.most_cost, plan.warnings) == ("usual", "usual", 1, ())


def test_a_routed_job_gets_the_price_and_the_limit_of_where_it_would_go():
    plan = planned(WouldStart(partition="dear", cpus=2))
    assert (plan.queue, plan.partition, plan.most_cost, plan.billed.at_most()) == ("dear", "dear", 20, 20)
    assert plan.warnings == ('the QOS "brief" allows 10m, so the job may never start. Lower the timeout.',)


def test_slurm_is_not_asked_about_a_run_with_a_fault():
    asked = []
    jobs = [{"name": "sound", "image": "busybox"}, {"name": "faulty", "image": "busybox", "keep_alive": True}]
    with pytest.raises(InputError, match="for ever"):
        plan_run(read_request({"jobs": jobs}), Config.load(), lookup=SimpleNamespace(forecast=asked.append))
    assert asked == []
