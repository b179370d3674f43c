import pytest

from gateway.slurm.accounts import LIMIT_COLUMNS, Limits
from gateway.slurm.rows import Partition

RECORDS = """
ClusterName=test Account=lab UserName= Partition= ID=3
    GrpTRES=cpu=N(0),gres/gpu=8(2)
ClusterName=test Account=lab UserName=ana(7) Partition= ID=4
    GrpTRES=cpu=N(0),mem=4096(0)
QOS=small(1)
    GrpTRES=cpu=N(0)
    User Limits
        MaxTRESPU=cpu=4(4),mem=N(0)
QOS=large(2)
        MaxTRESPU=cpu=16(0),mem=N(0)
"""


@pytest.mark.parametrize(
    ("job", "excess"),
    [
        ("QOSMaxCpuPerUserLimit small plain lab cpu=5", "it asks for cpu=5, and its QOS allows cpu=4 at once"),
        ("QOSMaxCpuPerUserLimit small plain lab cpu=4", None),
        ("QOSMaxCpuPerUserLimit small wide lab cpu=5", None),
        ("AssocGrpGRES small plain lab gres/gpu=9", 'account "lab" allows gres/gpu=8'),
        (
            "AssocGrpMemLimit small plain lab cpu=5,mem=5G",
            'mem=5120M, and your share of account "lab" allows mem=4096M',
        ),
    ],
)
def test_only_a_job_that_can_never_fit_has_an_excess(job, excess):
    limits = Limits(RECORDS, [Partition("plain"), Partition("wide", qos="large")], "ana")
    found = limits.excess(dict(zip(LIMIT_COLUMNS, ["1", *job.split()], strict=True)))
    assert excess in found if excess else found is None
