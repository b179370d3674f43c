import pytest

from gateway.admin.accounting import add_up, as_prometheus
from gateway.results import SiteUsage
from gateway.slurm.sbatch import comment_for, read_comment


def row(job_id="1", **cells):
    return {
        "JobID": job_id,
        "User": "ana",
        "Account": "ml",
        "Partition": "batch",
        "QOS": "normal",
        "State": "COMPLETED",
        "ElapsedRaw": "1800",
        "AllocTRES": "billing=10,cpu=4,gres/gpu=2",
        "JobName": "train-a8m2kq4w",
        "WorkDir": "/jobs/train-a8m2kq4w",
        "Comment": comment_for("gpu", None, "sha256:" + "ab" * 32),
    } | cells


ROWS = [
    row(State="REQUEUED"),
    row(),
    row("2", User="ben", QOS="premium", State="CANCELLED by 7", Comment="their own"),
    row("3_[0-9]", State="PENDING", ElapsedRaw="0", AllocTRES=""),
    row("4", JobName="plain", WorkDir="/home/ana", Comment=""),
]


def test_attempts_add_up_and_plain_sbatch_is_left_out():
    assert add_up(ROWS, "user", {"premium": 4}) == [SiteUsage("ben", 1, 1, 2, 1, 20), SiteUsage("ana", 11, 1, 4, 2, 10)]


@pytest.mark.parametrize(
    ("by", "jobs"),
    [
        ("account", {"ml": 12}),
        ("queue", {"gpu": 11, "batch": 1}),
        ("image", {"ab" * 6: 11, None: 1}),
        ("state", {"succeeded": 1, "cancelled": 1, "queued": 10}),
    ],
)
def test_groups(by, jobs):
    assert {each.group: each.jobs for each in add_up(ROWS, by, {})} == jobs


def test_names_stay_text():
    assert read_comment(comment_for("a,b=c", "é &|\n", None)).items() >= {"queue": "a,b=c", "project": "é &|\n"}.items()
    assert r'gateway_jobs{queue="a\"\\\n"} 1' in as_prometheus("queue", [SiteUsage('a"\\\n', 1, 1, 0, 0, 0)])
