import time

import pytest

from gateway.admin.waste import COLUMNS, attempts_in, ended_since, rank
from gateway.results import Waste
from gateway.site.tariff import Tariff

TARIFFS = {"gpu": Tariff({"cpu": 1, "gres/gpu": 10}, "slurm")}


def job(number, *steps, **cells):
    own = {"JobID": str(number), "User": "ana", "Account": "ml", "Partition": "gpu", "ElapsedRaw": "3600"}
    own |= {"TimelimitRaw": "480", "AllocTRES": "billing=28,cpu=8,gres/gpu=2,mem=16384M,node=1", "TotalCPU": "02:00:00"}
    empty = dict.fromkeys(COLUMNS, "")
    usual = {"JobID": f"{number}.0", "Start": "100", "End": "3700", "ElapsedRaw": "3600", "NTasks": "1"}
    return [empty | own | cells, *(empty | usual | step for step in steps)]


def ranked(*jobs, by="user", tariffs=TARIFFS, limit=0):
    return rank(attempts_in(row for rows in jobs for row in rows), by, tariffs, {"premium": 2}, limit)


def test_what_was_used_is_held_against_what_was_billed():
    step = {"MaxRSS": "1024M", "NTasks": "2", "TRESUsageInTot": "cpu=02:00:00,gres/gpuutil=50"}
    asked = {"cpu": 8, "memory": 16384, "gpu": 2, "timeout": 28800}
    fitted = {"cpu": 3, "memory": 3072, "gpu": 1, "timeout": 7200}
    assert ranked(job(7, step)) == [Waste("ana", 1, 28, 21, 25, 12.5, 25, 12.5, "7", asked, fitted)]


def test_what_is_not_measured_is_unknown_and_counts_as_used():
    (found,) = ranked(job(1, {}))
    assert (found.unused_tokens, found.gpu_used, found.memory_used) == (6, None, None)
    assert (found.fitted["gpu"], found.fitted["memory"]) == (2, 16384)
    (found,) = ranked(job(1, TotalCPU="00:00:00", TimelimitRaw="UNLIMITED"))
    assert found == Waste("ana", 1, 28, None, None, None, None, None, None, {}, {})


@pytest.mark.parametrize(("start", "share"), [("200", 25), ("3700", 12.5)])
def test_only_steps_that_overlap_add_their_memory(start, share):
    assert ranked(job(1, {"MaxRSS": "2G"}, {"MaxRSS": "2G", "Start": start, "End": "3800"}))[0].memory_used == share


def test_under_max_tres_only_the_dearest_resource_is_paid_for():
    assert ranked(job(1), tariffs={"gpu": Tariff(TARIFFS["gpu"].weights, "slurm", True)})[0].unused_tokens == 0


def test_groups_are_ranked_and_a_gateway_job_goes_by_its_name():
    jobs = (
        job(1, JobName="train-a8m2kq4w", WorkDir="/jobs/train-a8m2kq4w"),
        job(2, JobName="train-b8m2kq4w.1", WorkDir="/jobs/train-b8m2kq4w", QOS="premium"),
        job(3, JobName="plain-analysis", User="ben"),
        job(4, JobName="never ran", ElapsedRaw="0"),
    )
    found = [(each.group, each.jobs, each.unused_tokens, each.worst_job) for each in ranked(*jobs, by="name")]
    assert found == [("train", 2, 18, "2"), ("plain-analysis", 1, 6, "3")]
    assert [each.group for each in ranked(*jobs, limit=1)] == ["ana"]


def test_a_steps_own_total_of_memory_beats_its_largest_task():
    step = {"MaxRSS": "2G", "NTasks": "8", "TRESUsageInTot": f"cpu=00:01:00,mem={4 << 30},vmem=9G"}
    assert ranked(job(1, step))[0].memory_used == 25


@pytest.mark.parametrize(("state", "lacking"), [("OUT_OF_MEMORY", "memory"), ("TIMEOUT", "timeout")])
def test_what_a_job_ran_out_of_is_not_said_to_fit(state, lacking):
    (found,) = ranked(job(1, {"MaxRSS": "1G"}, State=state))
    assert found.asked.keys() - found.fitted.keys() == {lacking}


def test_an_array_with_no_time_limit_has_no_share_of_one():
    assert ranked(job("1_0", TimelimitRaw="525600"))[0].time_used is None


class Accounting:
    """Like sacct, it leaves out the steps that lie outside the period."""

    def __init__(self, *jobs):
        self.rows = [row for rows in jobs for row in rows]

    def long_sacct(self, _, *options):
        asked = dict(option.split("=") for option in options if "=" in option)
        if "--jobs" in asked:
            return [row for row in self.rows if row["JobID"].partition(".")[0] in asked["--jobs"].split(",")]
        start, end = (int(asked[name].removeprefix("uts")) for name in ("--starttime", "--endtime"))
        return [row for row in self.rows if int(row["Start"]) <= end and int(row["End"]) >= start]


def test_a_job_of_several_days_counts_once_with_all_its_steps():
    def days_ago(first, last):
        return {"Start": str(int(time.time() - first * 86400)), "End": str(int(time.time() - last * 86400))}

    long = job(1, days_ago(4.5, 4.2), days_ago(0.6, 0.5), **days_ago(4.5, 0.5))
    slurm = Accounting(long, job(2, days_ago(2.3, 2.2), **days_ago(2.3, 2.2)))
    found = [(each.row["JobID"], len(each.steps)) for each in ended_since(slurm, time.time() - 9 * 86400)]
    assert found == [("1", 2), ("2", 1)]
