"""Tasks that share a GPU."""

from collections import Counter

import pytest

from tests.cluster.faults import SUCCEEDED, with_limit
from tests.cluster.harness import as_root, outcome


def all_at_once(count):
    """Returns the fields of a sweep that can end only if all of its tasks run at the same time."""
    command = f"""echo "$(hostname) $CUDA_VISIBLE_DEVICES$ROCR_VISIBLE_DEVICES" > place.$N
        until [ "$(ls place.* | wc -l)" = {count} ]; do sleep 0.5; done"""
    return {"command": command, "matrix": {"N": {"range": [0, count]}}, "timeout": "2m"}


def places(user):
    """Counts the tasks by their node and the GPUs that they saw."""
    return Counter(tuple(file.read_text().split()) for file in user.folder.glob("place.*"))


def allocated(job):
    lines = as_root("sacct", "-nPX", "-j", job["slurm_job_id"], "-o", "AllocTRES").split()
    return [dict(pair.split("=") for pair in line.split(",")) for line in lines]


def test_four_tasks_run_on_one_gpu_and_pay_for_one(alice):
    file = alice.job_file(**all_at_once(4), image="busybox", queue="billed", resources={"memory": "100M"})
    said = alice.gateway("submit", file, "--gpu", "0.25").stderr
    assert "packed in at most 1 job, 4 at once, 1 CPU, 100M memory, 0.25 GPU" in said
    job = alice.settled("job")
    assert (outcome(job), list(places(alice).values())) == (SUCCEEDED, [4])
    (packer,) = allocated(job)
    assert (packer["cpu"], packer["mem"], packer["gres/gpu"]) == ("4", "400M", "1")
    assert job["cost"]["spent"] == pytest.approx(int(packer["billing"]) * job["usage"]["elapsed_seconds"] / 3600, 1e-3)


def test_under_a_submit_limit_one_packer_takes_both_gpus(bob):
    fields = all_at_once(4) | with_limit(bob, "MaxSubmitJobs=1")
    job = bob.settled(bob.submit(**fields, image="none", resources={"gpu": 0.5}))
    assert (outcome(job), len(allocated(job))) == (SUCCEEDED, 1)
    assert {gpus: tasks for (_, gpus), tasks in places(bob).items()} == {"0": 2, "1": 2}
