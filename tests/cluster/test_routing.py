"""A site's sbatch may send jobs to another cluster. Here the partition `short` stands in for that one."""

import pytest

from tests.cluster import faults
from tests.cluster.faults import COUNTED, IN_AN_HOUR, SUCCEEDED, copies, recorded, starts, submit, wide
from tests.cluster.harness import outcome

ROUTE = 'id=$("$real" --partition=short "$@") || exit; echo "$id;far"'


@pytest.fixture(autouse=True)
def _two_clusters(alice):
    alice.wrap("sbatch", ROUTE)
    alice.wrap("squeue", 'seen=batch; [ "$1" != --clusters=far ] || { seen=short; shift; }; exec $real -p $seen "$@"')
    for command in ("sacct", "scancel", "scontrol"):
        alice.wrap(command, '[ "$1" != --clusters=far ] || shift; exec $real "$@"')


def test_a_routed_job_is_followed_and_cancelled_there(alice):
    ran, waiting = submit(alice, command=COUNTED), submit(alice, **IN_AN_HOUR)
    assert (outcome(alice.wait(ran)), starts(alice)) == (SUCCEEDED, [ran])
    assert outcome(alice.json("cancel", waiting)[0]) == ("cancelled", "by_user", None)


def test_a_wrapper_that_would_mix_up_overlapping_calls_loses_no_job(alice):
    alice.wrap("sbatch", f"({ROUTE}) >$0.out; sleep 0.1; cat $0.out")
    alice.gateway("submit", wide(alice), "--wait")
    faults.until_slurm_is_done(alice)
    assert sorted(starts(alice)) == recorded(alice)


def test_a_rejected_run_leaves_no_copy_there(alice):
    alice.gateway("submit", wide(alice, slurm={"account": "no"}), expect=2)
    assert (set(copies(alice)), starts(alice)) == ({"CANCELLED"}, [])
