"""The examples for distributed jobs, run with the real frameworks from cluster-test/frameworks."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.cluster.harness import eventually, outcome

EXAMPLES = Path(__file__).parents[2] / "examples"
SUCCEEDED = ("succeeded", None, 0)


@pytest.fixture
def torch_mpi():
    return os.environ.get("GATEWAY_TEST_IMAGE_TORCH_MPI") or pytest.skip(
        "needs the PyTorch and MPI image: run ./cluster-test/cluster test tests/cluster/test_frameworks.py"
    )


@pytest.fixture
def tensorflow():
    return os.environ.get("GATEWAY_TEST_IMAGE_TENSORFLOW") or pytest.skip(
        "the TensorFlow image is too heavy to build on every new machine: set CLUSTER_TENSORFLOW=1"
    )


@pytest.fixture
def distributed():
    return os.environ.get("GATEWAY_TEST_IMAGE_DISTRIBUTED") or pytest.skip(
        "Lightning, JAX, Ray and Dask are too heavy to build on every new machine: set CLUSTER_DISTRIBUTED=1"
    )


@pytest.fixture
def pmix():
    plugins = subprocess.run(["srun", "--mpi=list"], check=True, capture_output=True, text=True)
    if "pmix" not in plugins.stdout + plugins.stderr:
        pytest.skip("this Slurm has no PMIx plugin, which Open MPI 5 needs")


def submit_example(user, example, image, *flags):
    for file in (EXAMPLES / example).parent.iterdir():
        if file.is_file():
            user.write(file.name, re.sub("(?m)^build: .*", "", file.read_text()))  # The image has it all.
    return user.gateway("submit", Path(example).name, "--image", image, *flags).stdout.strip()


def log_of_success(user, job_id):
    job = user.wait(job_id)
    log = user.logs(job_id)
    assert outcome(job) == SUCCEEDED, log
    assert len(job["nodes"]) == 2
    return log


def shared_weights(log):
    """The digest of the weights, which both ranks must report."""
    ranks = sorted(re.findall(r"^\[(\d)\] rank (\d) of (\d) has weights (\w{16})$", log, re.MULTILINE))
    assert [rank[:3] for rank in ranks] == [("0", "0", "2"), ("1", "1", "2")], log
    assert ranks[0][3] == ranks[1][3]
    return ranks[0][3]


def lines_with(words, log):
    return sorted(line for line in log.splitlines() if words in line)


def saved_steps(log):
    return [int(step) for step in re.findall(r"saved step (\d+),", log)]


def test_ddp_ends_with_the_same_weights_under_torch_and_under_a_bare_torchrun(alice, torch_mpi):
    jobs = [submit_example(alice, f"pytorch/{file}", torch_mpi) for file in ("job.yaml", "torchrun.yaml")]
    direct, through_torchrun = (log_of_success(alice, job) for job in jobs)
    assert saved_steps(direct) == saved_steps(through_torchrun) == [50, 100, 150, 200]
    assert shared_weights(direct) == shared_weights(through_torchrun)


@pytest.mark.disruptive
def test_preempted_ddp_resumes_and_ends_as_if_undisturbed(alice, bob, torch_mpi):
    # The first attempt trains until it is stopped, and the second waits to be told how far to go.
    alice.write("steps-1", "1000000000")
    command = (
        "steps=steps-$GATEWAY_JOB_ATTEMPT; until [ -s $steps ]; do sleep 0.2; done; python train.py --steps $(<$steps)"
    )
    job = submit_example(alice, "pytorch/job.yaml", torch_mpi, "--set", f"command={command}")
    node = alice.until(job, state="running")["nodes"][1]
    eventually(lambda: saved_steps(alice.logs(job)), "the first checkpoint")
    bob.run("srun", "--partition=urgent", "--exclusive", f"--nodelist={node}", "true")
    eventually(lambda: len(alice.status(job)["attempts"]) == 2, "the second attempt")
    saved = saved_steps(alice.logs(job, "--attempt", "1"))[-1]
    steps = saved + 100
    alice.write("steps-2", str(steps))
    undisturbed = submit_example(
        alice, "pytorch/job.yaml", torch_mpi, "--set", f"command=python train.py --steps {steps}"
    )

    log = log_of_success(alice, job)
    assert [outcome(attempt) for attempt in alice.status(job)["attempts"]] == [("failed", "preempted", None), SUCCEEDED]
    resumed = [int(step) for step in re.findall(r"resumes from step (\d+)", log)]
    # The preemption may fall between a save and its line in the log.
    assert resumed in ([saved] * 2, [saved + 50] * 2)
    assert saved_steps(log) == list(range(resumed[0] + 50, steps + 1, 50))
    assert shared_weights(log) == shared_weights(log_of_success(alice, undisturbed))


@pytest.mark.usefixtures("pmix")
def test_mpi_all_reduce_over_two_nodes_with_two_ranks_each(alice, torch_mpi):
    log = log_of_success(alice, submit_example(alice, "mpi/job.yaml", torch_mpi))
    assert lines_with("has the sum", log) == [
        f"[{rank // 2}] rank {rank} of 4 on 2 nodes has the sum {{10}}" for rank in range(4)
    ]


def test_tensorflow_takes_a_step_on_two_workers(alice, tensorflow):
    log = log_of_success(alice, submit_example(alice, "tensorflow/job.yaml", tensorflow))
    # Alone, the workers would reach 0.5 and 1.
    assert lines_with("has the weight", log) == [
        f"[{index}] worker {index} of 2 has the weight 0.75" for index in range(2)
    ]


@pytest.mark.usefixtures("pmix")
def test_an_mpi_script_runs_unchanged(alice, torch_mpi):
    program = alice.write("all_reduce.py", (EXAMPLES / "mpi/all_reduce.py").read_text())
    job = alice.gateway(
        "submit", EXAMPLES / "sbatch/mpi.sbatch", "--", program, env={"IMAGE": torch_mpi}
    ).stdout.strip()
    log = log_of_success(alice, job)
    assert lines_with("has the sum", log) == [f"rank {rank} of 4 on 2 nodes has the sum {{10}}" for rank in range(4)]
    assert (alice.folder / f"all-reduce-{alice.status(job)['slurm_job_id']}.out").read_text() == log


@pytest.mark.parametrize(
    ("example", "lines"),
    [
        ("lightning", [f"[{rank // 2}] rank {rank} of 4 has the slope 3.00" for rank in range(4)]),
        ("jax", [f"[{index}] process {index} of 2 has the sum 3" for index in range(2)]),
        ("ray", ["[0] the sum is 328350, from 2 nodes"]),
        ("dask", ["[0] the sum is 328350, from 2 nodes"]),
    ],
)
def test_an_unmodified_program_computes_over_two_nodes(alice, distributed, example, lines):
    log = log_of_success(alice, submit_example(alice, f"{example}/job.yaml", distributed))
    assert sorted(line for line in log.splitlines() if re.search("the (sum|slope)", line)) == lines, log
