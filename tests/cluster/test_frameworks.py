"""The examples for distributed jobs, run with the real frameworks from cluster-test/frameworks."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.cluster.harness import as_root, eventually, outcome

EXAMPLES = Path(__file__).parents[2] / "examples"
PROGRAMS = Path(__file__).with_name("programs")
SUCCEEDED = ("succeeded", None, 0)


@pytest.fixture
def torch_mpi():
    return os.environ.get("GATEWAY_TEST_IMAGE_TORCH_MPI") or pytest.skip(
        "needs the PyTorch and MPI image: run ./cluster-test/cluster test tests/cluster/test_frameworks.py"
    )


@pytest.fixture
def mpich():
    return os.environ.get("GATEWAY_TEST_IMAGE_MPICH") or pytest.skip(
        "needs the MPICH image: run ./cluster-test/cluster test tests/cluster/test_frameworks.py"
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


def submit_mpich(user, image, *flags):
    user.write("mpich_sum.py", (PROGRAMS / "mpich_sum.py").read_text())
    return submit_example(user, "mpi/job.yaml", image, "--set", "command=python3 mpich_sum.py", *flags)


def test_mpich_gets_its_plugin_in_an_image_and_from_a_module_though_the_queue_names_another(alice, mpich):
    alice.site(queues={"batch": {"partition": "batch", "mpi": "pmix"}}, default_queue="batch")
    # The node has no MPI. It gets the image's, without those libraries that it has itself.
    libraries = next(Path(mpich, "usr/lib").glob("*-linux-gnu"))
    alice.run("mkdir", "lib")
    borrowed = ("libmpich.*", "libuc[mpst].*", "libgfortran.*", "libquadmath.*", "libhwloc.*")
    alice.run("cp", "--symbolic-link", *(file for name in borrowed for file in libraries.glob(name)), "lib")
    module = alice.write("mpich", f"#%Module\nprepend-path LD_LIBRARY_PATH {alice.folder}/lib\n")
    for job in (submit_mpich(alice, mpich), submit_mpich(alice, "none", "--set", f"modules=[{module}]")):
        assert lines_with("has the sum", log_of_success(alice, job)) == [
            f"[{rank // 2}] rank {rank} of 4 has the sum {{10}}" for rank in range(4)
        ]


@pytest.mark.usefixtures("pmix")
def test_under_the_wrong_plugin_no_rank_runs_alone(alice, mpich, torch_mpi):
    cures = {
        submit_mpich(alice, mpich, "--set", "slurm_step.mpi=pmix"): "pmi2",
        submit_example(alice, "mpi/job.yaml", torch_mpi, "--set", "slurm_step.mpi=pmi2"): "pmix",
    }
    for job, plugin in cures.items():
        ended = alice.wait(job)
        assert (ended["state"], lines_with("has the sum", alice.logs(job))) == ("failed", [])
        assert f'add "slurm_step: {{mpi: {plugin}}}"' in ended["message"]


def test_open_mpi_does_not_start_where_slurm_lacks_pmix(alice, torch_mpi):
    alice.wrap("srun", '[[ $1 == --mpi=list ]] || exec "$real" "$@"; "$real" "$@" 2>&1 | grep -v pmix')
    alice.site(apptainer={"setup": f"PATH={alice.bin}:$PATH"})
    job = alice.wait(submit_example(alice, "mpi/job.yaml", torch_mpi))
    assert outcome(job) == ("failed", "launch_failed", None)
    assert re.search(r"libmpi\.so\.40 needs srun's plugin pmix, which Slurm on n\d lacks", job["message"])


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


@pytest.mark.parametrize(("workers", "resources"), [(1, {}), (2, {"gpu": 2})])
def test_lightning_runs_on_several_devices_with_no_launcher(alice, distributed, workers, resources):
    program = (EXAMPLES / "lightning/train.py").read_text()
    alice.write("train.py", program.replace("Trainer(", 'Trainer(accelerator="cpu", devices=2, '))
    resources = {"cpu": 2, "memory": "3G", **resources}
    log = alice.output_of("python train.py", image=distributed, workers=workers, resources=resources)
    ranks = sorted(re.findall(r"rank (\d) of (\d) has the slope 3.00", log))
    assert ranks == [(str(rank), str(2 * workers)) for rank in range(2 * workers)]


def start_cluster(user, launcher, image):
    """Returns a job whose cluster is up, the address of its head, and its secret. The example runs in `exec`."""
    address = {"dask": "DASK_SCHEDULER_ADDRESS", "ray": "RAY_ADDRESS"}[launcher]
    secret = {"dask": "sed -n 2p $DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY", "ray": "echo $RAY_AUTH_TOKEN"}[launcher]
    command = f"command=echo ${address} $({secret}) > up; sleep 999"
    job = submit_example(user, f"{launcher}/job.yaml", image, "--set", command)
    head, secret = user.until_file("up").split()
    assert "from 2 nodes" in user.gateway("exec", job, "--worker", "1", "--", "python", "squares.py").stdout
    return user.status(job), head, secret


def ports_of(job, node):
    """The addresses on which the job's programs listen, apart from srun's own."""
    on_node = ("srun", f"--nodelist={node}")
    processes = as_root(*on_node, "scontrol", "listpids", f"{job['slurm_job_id']}.0")
    pids = re.findall(r"(?m)^\d+", processes)
    sockets = as_root(*on_node, "ss", "-ltnpH").splitlines()
    own = (line for line in sockets if "slurmstepd" not in line and any(f"pid={pid}," in line for pid in pids))
    return {re.sub(r"^\*|^0.0.0.0", "127.0.0.1", line.split()[3]) for line in own}


@pytest.mark.parametrize(("launcher", "program"), [("dask", "dask scheduler"), ("ray", "gcs_server")])
def test_another_user_cannot_join_a_jobs_cluster(alice, bob, distributed, launcher, program):
    job, head, secret = start_cluster(alice, launcher, distributed)
    node, guest = job["nodes"][0], bob.write("guest.py", (PROGRAMS / "guest.py").read_text())
    ports = ports_of(job, node)
    assert len(ports) >= 4
    beside = ("srun", "--mem=1G", f"--nodelist={node}", "apptainer", "exec", distributed)
    seen = bob.run(*beside, "python", guest, launcher, head, *ports).stdout
    assert lines_with("let in:", seen) == []
    assert (program in seen, secret in seen) == (True, False)
    assert subprocess.run(["grep", "-rqF", "-e", secret, job["folder"]], check=False).returncode == 1


def test_a_dask_client_that_vanishes_breaks_no_other_connection(alice, distributed):
    alice.write("vanishing_clients.py", (PROGRAMS / "vanishing_clients.py").read_text())
    alice.write("own_preload.py", "def dask_setup(scheduler):\n    print('preloaded')\n")
    flags = (
        "--set",
        "command=python vanishing_clients.py",
        "--env",
        "DASK_DISTRIBUTED__SCHEDULER__PRELOAD=['own_preload.py']",
    )
    log = log_of_success(alice, submit_example(alice, "dask/job.yaml", distributed, *flags))
    assert {"[0] preloaded", "[0] the same workers remain"} <= set(log.splitlines())


def test_training_gets_over_a_hang_a_crash_and_a_bad_node_by_itself(alice, torch_mpi):
    undisturbed = submit_example(alice, "pytorch/job.yaml", torch_mpi)
    alice.write("troubled.py", (PROGRAMS / "troubled_training.py").read_text())
    weights = shared_weights(log_of_success(alice, undisturbed))
    settings = ("command=python troubled.py", "stall_timeout=45s", "retries={job: 2, replica: 1}")
    job_id = submit_example(alice, "pytorch/job.yaml", torch_mpi, *(f"--set={each}" for each in settings))
    eventually(lambda: {state for *_, state in alice.slurm_jobs()} <= {"COMPLETED", "FAILED"}, "Slurm to finish")
    assert shared_weights(log_of_success(alice, job_id)) == weights
    hung, spoiled, last = alice.status(job_id)["attempts"]
    bad_node = (alice.folder / "bad-node").read_text()
    assert (hung["reason"], spoiled["node"], bad_node in last["nodes"]) == ("stalled", bad_node, False)
    assert "Restarts in place: 1" in spoiled["message"]
    assert re.search(
        r"^\[1\].*troubled.py\", line 25 in troubled_batch", alice.logs(job_id, "--attempt=1"), re.MULTILINE
    )
