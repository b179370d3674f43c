"""One contract for both backends, each called as an ordinary user."""

import json
import pickle
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache, partial

import pytest

from gateway.errors import GatewayError
from tests.cluster import faults
from tests.cluster.harness import as_root, eventually
from tests.slurm_contract import SlurmContract

CALL = """
import pickle, sys
from gateway.errors import GatewayError
from gateway.slurm.commands import CommandsBackend
from gateway.slurm.pyslurm_backend import PyslurmBackend
from gateway.slurm.tools import SlurmTools
name, timeout, method, arguments = pickle.loads(bytes.fromhex(sys.argv[1]))
backend = {"commands": CommandsBackend, "pyslurm": PyslurmBackend}[name](SlurmTools(timeout=timeout))
try:
    result = getattr(backend, method)(*arguments)
except GatewayError as error:
    result = error
print(pickle.dumps(result).hex())
"""


@cache
def why_no_pyslurm():
    result = subprocess.run([sys.executable, "-c", "import pyslurm"], capture_output=True, text=True, check=False)
    return f"pyslurm does not import: {result.stderr.strip().rpartition(chr(10))[2]}" if result.returncode else None


@pytest.fixture
def with_pyslurm():
    if reason := why_no_pyslurm():
        pytest.skip(reason)


def call_as(user, name, method, *arguments, timeout=60, env=None):
    request = pickle.dumps([name, timeout, method, arguments]).hex()
    result = pickle.loads(bytes.fromhex(user.run(sys.executable, "-c", CALL, request, env=env).stdout))
    if isinstance(result, GatewayError):
        raise result
    return result


def caller(user, name):
    """Gives plain data, and for an error its name."""

    def call(*arguments, **options):
        try:
            return json.loads(json.dumps(call_as(user, name, *arguments, **options), default=asdict))
        except GatewayError as error:
            return type(error).__name__

    return call


@pytest.fixture(params=["commands", "pyslurm"])
def backend(request):
    if request.param == "pyslurm":
        request.getfixturevalue("with_pyslurm")
    return request.param


@pytest.fixture
def slurm(backend, alice):
    return caller(alice, backend)


@pytest.fixture
def commands(alice):
    return caller(alice, "commands")


def sbatch(user, script, *options):
    return user.run("sbatch", "--parsable", "--job-name=a b,c", *options, "--wrap", script).stdout.strip()


def pick(rows, slurm_id, *fields):
    return sorted(tuple(row[field] for field in fields) for row in rows if row["slurm_id"] == slurm_id)


def until(read, expected):
    eventually(lambda: read() == expected, expected)


def assert_same_accounts(slurm, commands, job):
    """Apart from what docs/pyslurm.md says that pyslurm does not give."""
    eventually(lambda: "RUNNING" not in as_root("sacct", "-nD", "-j", job, "-o", "State"), "the steps' accounts")
    ours, theirs = (
        sorted(call("accounting", [job]), key=lambda row: (row["tasks"], row["submit"])) for call in (slurm, commands)
    )
    for row, expected in zip(ours, theirs, strict=True):
        assert row.pop("cpu_seconds") == pytest.approx(expected.pop("cpu_seconds"), abs=3)
        assert row.pop("peak_memory_mb") == pytest.approx(expected.pop("peak_memory_mb"), abs=0.01)
        for each in (row, expected):
            each["allocated"] = {name: each["allocated"].get(name) for name in ("cpu", "mem", "node")}
        assert row == expected


class RealCluster:
    def __init__(self, user, backend):
        self.slurm, self.uid = self, user.account.pw_uid
        self._user, self._backend, self._timeout = user, backend, 60

    def __getattr__(self, method):
        return partial(call_as, self._user, self._backend, method, timeout=self._timeout)

    def script(self, exit_code):
        command = "sleep 200" if exit_code is None else f"exit {exit_code}"
        return self._user.write(f"{exit_code}.sh", f"#!/bin/sh\n#SBATCH --chdir={self._user.folder}\n{command}\n")

    def until(self, condition):
        eventually(condition, "the condition to hold")

    def limited(self, count):
        return faults.limited(self._user, "MaxSubmitJobs", count)

    @contextmanager
    def unreachable(self):
        as_root("clusterctl", "stop", "slurmctld")
        self._timeout = 1
        try:
            yield
        finally:
            self._timeout = 60
            as_root("clusterctl", "start", "slurmctld")


class TestContract(SlurmContract):
    # As bob, since some of these jobs fail. See test_exit_codes.
    @pytest.fixture
    def cluster(self, backend, bob):
        return RealCluster(bob, backend)


def test_partitions(slurm, commands):
    found = {row["name"]: row for row in slurm("partitions")}
    assert (found["batch"]["default"], found["short"]["default"], found["short"]["max_seconds"]) == (True, False, 600)
    assert found == {row["name"]: row for row in commands("partitions")}


@pytest.mark.disruptive
def test_nodes_and_what_is_in_use(slurm, commands, alice):
    sbatch(alice, "sleep 200", "--nodelist=n3", "--cpus-per-task=2", "--mem=300", "--gres=gpu:1")
    fields = ("name", "cpus", "memory_mb", "gpus", "used_cpus", "used_memory_mb", "used_gpus")
    until(lambda: [slurm("nodes")[2][field] for field in fields], ["n3", 8, 16000, {"a100": 2}, 2, 300, 1])
    assert slurm("nodes")[2] == commands("nodes")[2]


def test_hold_release_and_cancel(slurm, commands, alice):
    job = sbatch(alice, "true", "--begin=now+1hour")
    assert slurm("hold", [job]) is None
    assert pick(slurm("jobs"), job, "name", "state", "reason", "tasks") == [("a b,c", "PENDING", "JobHeldUser", None)]
    assert slurm("release", [job]) is None
    assert pick(slurm("jobs"), job, "reason") == [("BeginTime",)]
    child = sbatch(alice, "true", "--hold", f"--dependency=afterany:{job}")
    assert slurm("release", [child]) is None
    assert pick(slurm("jobs"), child, "reason") == [("Dependency",)]
    assert slurm("cancel", [job]) is None
    until(lambda: pick(slurm("accounting", [job]), job, "state", "cancelled_by"), [("CANCELLED", alice.account.pw_uid)])
    assert_same_accounts(slurm, commands, job)
    assert slurm("cancel", [job, "60000000"]) is None
    assert slurm("hold", [job]) == "SlurmRefusedError"


def test_an_operators_own_hold_is_a_users_hold(backend, new_user):
    root = new_user("root")
    slurm, job = caller(root, backend), sbatch(root, "true", "--begin=now+1hour")
    assert slurm("hold", [job]) is None
    assert pick(slurm("jobs"), job, "reason") == [("JobHeldUser",)]


def test_other_users_jobs_are_neither_shown_nor_held(slurm, bob):
    job = sbatch(bob, "true", "--begin=now+1hour")
    eventually(lambda: as_root("sacct", "-nXj", job), "the job to reach accounting")
    assert pick(slurm("jobs"), job, "state") == []
    assert slurm("accounting", [job]) == []
    assert slurm("hold", [job]) == "SlurmRefusedError"


def test_one_job_is_found_by_its_id(slurm, alice):
    wanted, _ = (sbatch(alice, "true", "--hold") for _ in range(2))
    assert [row["slurm_id"] for row in slurm("jobs", wanted)] == [wanted]


def test_the_callers_variables_change_nothing(slurm, alice):
    job = sbatch(alice, "true", "--hold")
    env = {"SQUEUE_PARTITION": "short", "SLURM_CLUSTERS": "elsewhere", "SCANCEL_STATE": "RUNNING", "SLURM_JOB_ID": "1"}
    assert slurm("cancel", [job], env=env) is None
    assert pick(slurm("jobs", env=env), job, "state") == [("CANCELLED",)]


def test_an_array_is_read_and_controlled_as_a_whole(slurm, commands, alice):
    job = sbatch(alice, "sleep 200", "--array=0-4%2")
    expected = [("PENDING", [2, 3, 4]), ("RUNNING", [0]), ("RUNNING", [1])]
    until(lambda: pick(slurm("jobs"), job, "state", "tasks"), expected)
    until(lambda: pick(slurm("accounting", [job]), job, "state", "tasks"), expected)
    assert slurm("hold", [job]) is None
    assert ("JobHeldUser", [2, 3, 4]) in pick(slurm("jobs"), job, "reason", "tasks")
    assert slurm("release", [job]) is None
    assert ("JobHeldUser",) not in pick(slurm("jobs"), job, "reason")
    assert slurm("cancel", [job]) is None
    until(lambda: pick(slurm("accounting", [job]), job, "state"), [("CANCELLED",)] * 3)
    until(lambda: pick(slurm("jobs"), job, "state"), [("CANCELLED",)] * 3)
    assert_same_accounts(slurm, commands, job)


def test_a_requeued_job_has_a_row_for_each_attempt_and_none_for_steps(slurm, commands, alice):
    job = sbatch(alice, 'srun true; [ -n "$SLURM_RESTART_COUNT" ] || { echo up >up; sleep 200; }', "--requeue")
    alice.until_file("up")
    as_root("scontrol", "requeue", job)
    until(lambda: pick(slurm("jobs"), job, "state", "restarts"), [("COMPLETED", 1)])
    until(lambda: pick(slurm("accounting", [job]), job, "state"), [("COMPLETED",), ("REQUEUED",)])
    assert_same_accounts(slurm, commands, job)
    ours, theirs = ([row for row in call("jobs") if row["slurm_id"] == job] for call in (slurm, commands))
    assert ours == theirs


# As bob, since one failed job makes pyslurm leave all of that user's listing to squeue.
@pytest.mark.parametrize("code", [3, 128, 137])
def test_exit_codes(backend, bob, code):
    slurm, job = caller(bob, backend), sbatch(bob, f"exit {code}")
    until(lambda: pick(slurm("accounting", [job]), job, "state"), [("FAILED",)])
    assert pick(slurm("jobs"), job, "exit_code", "signal") == [(code, None)]
    assert_same_accounts(slurm, caller(bob, "commands"), job)


@pytest.mark.disruptive
def test_a_stopped_controller_is_unavailable(slurm):
    as_root("clusterctl", "stop", "slurmctld")
    try:
        assert slurm("jobs", timeout=1) == "SlurmUnavailableError"
        assert slurm("cancel", ["60000000"], timeout=1) == "SlurmUnavailableError"
    finally:
        as_root("clusterctl", "start", "slurmctld")


@pytest.mark.usefixtures("with_pyslurm")
def test_a_job_runs_with_pyslurm_as_the_sites_backend(alice):
    alice.site(slurm={"backend": "pyslurm"})
    alice.wrap("scancel", "exit 1")
    assert alice.output_of("echo hello") == "hello\n"
    job = alice.submit("sleep 200")
    alice.until(job, state="running")
    alice.gateway("cancel", job)
    assert alice.wait(job)["state"] == "cancelled"
