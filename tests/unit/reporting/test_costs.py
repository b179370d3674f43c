import time
from dataclasses import asdict

import pytest

from gateway.lifecycle.evidence import Outcome
from gateway.lifecycle.states import State
from gateway.reporting.costs import allocations, cost_of, usage_of
from gateway.site.tariff import Price, Tariff
from gateway.store.tables import JobRow
from gateway.views.usage import shares_by_day

PRICE = Price(Tariff.of_site(1, 0.25, 40, 0), {"cpu": 4, "mem": 8192, "gres/gpu": 2, "node": 2}, 3600)
PER_HOUR = 86


def cost(state, *attempts, tasks=None):
    job = JobRow(state=state, tasks=tasks, price=asdict(PRICE))
    found = cost_of(job, allocations(job, attempts, None))
    return found.spent, found.estimated_total


def ran(state, seconds, **more):
    return Outcome(1, state, started_at=1, elapsed=seconds, **more)


def test_an_earlier_attempt_adds_to_the_estimate():
    assert cost("queued") == (0, PER_HOUR)
    assert cost("running", ran(State.FAILED, 1800), ran(State.RUNNING, 900)) == (0.75 * PER_HOUR, 1.5 * PER_HOUR)


def test_what_was_allocated_counts_and_not_what_was_asked():
    assert cost("succeeded", ran(State.SUCCEEDED, 3600, memory_mb=8192)) == (88, 88)
    assert cost("succeeded", ran(State.SUCCEEDED, 3600, allocated={"cpu": 64, "billing": 1})) == (146, 146)


def test_a_sweep_estimates_each_task_that_has_not_ended():
    attempts = ran(State.SUCCEEDED, 1800), ran(State.RUNNING, 1800)
    tasks = {"succeeded": 1, "running": 1, "queued": 2}
    assert cost("running", *attempts, tasks=tasks) == (PER_HOUR, 3.5 * PER_HOUR)


def test_a_lost_job_has_no_known_cost():
    assert cost("lost", ran(State.LOST, None)) == (None, None)


def test_slurm_bills_whole_tokens_or_only_the_dearest_resource():
    weights, held = {"cpu": 1.5, "gres/gpu:a100": 10}, {"cpu": 3, "gres/gpu:a100": 1}
    assert [Tariff(weights, "slurm", largest).per_hour(held) for largest in (False, True)] == [14, 10]


def test_a_span_is_split_at_midnight_and_cut_at_since():
    midnight = time.mktime((2030, 1, 2, 0, 0, 0, 0, 0, -1))
    shares = dict(shares_by_day(midnight - 200, midnight + 200, midnight - 100))
    assert shares == pytest.approx({"2030-01-01": 0.25, "2030-01-02": 0.5})


def test_a_retry_that_has_grown_uses_no_more_than_it_held():
    grown = ran(State.SUCCEEDED, 60, peak_memory_mb=8800, allocated={"mem": 8192})
    assert usage_of([grown], allocations(JobRow(price=asdict(PRICE)), [grown], None)).memory_efficiency == 100
