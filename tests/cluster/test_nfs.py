"""Exactly once from two login hosts, of which one has the home over NFS."""

import os
import shlex
import subprocess

import pytest

from tests.cluster import faults
from tests.cluster.faults import IN_AN_HOUR, SUCCEEDED, TIMED_OUT, UNTIL_GO, bare_job, copies, recorded, starts, submit
from tests.cluster.harness import User, as_root, outcome
from tests.cluster.test_exactly_once import KILL, REAL, assert_ran_once
from tests.cluster.test_record import ask_database

PROGRAMS = os.environ.get("GATEWAY_TEST_IMAGE_NFS")
pytestmark = pytest.mark.skipif(not PROGRAMS, reason="slow: run ./cluster-test/cluster test tests/cluster/test_nfs.py")


class OnLogin2(User):
    def __init__(self, user):
        vars(self).update(vars(user))

    def start(self, *arguments, cwd=None, env=None, **options):
        variables = (f"{name}={value}" for name, value in (self.environment | (env or {})).items())
        words = shlex.join(map(str, ["env", f"--chdir={cwd or self.folder}", *variables, *arguments]))
        return super().start("ssh", "login2", words, **options)


@pytest.fixture
def far(alice):
    as_root("/src/cluster-test/inside/bin/start-login2", PROGRAMS)
    user = OnLogin2(alice)
    assert user.run("stat", "--file-system", "--format=%T", ".").stdout == "nfs\n"
    return user


def results(processes):
    return [(process.communicate()[0], process.returncode) for process in processes]


def test_one_key_from_both_hosts_at_once_makes_one_job(alice, far):
    file = bare_job(alice)
    keys = "abc"
    printed = results(
        [user.start("gateway", "submit", file, "--key", key) for key in keys for user in (far, alice) * 2]
    )
    job_ids = recorded(alice)
    assert sorted(printed) == sorted((f"{job_id}\n", 0) for job_id in job_ids * 4)
    far.gateway("wait", *job_ids)
    faults.until_slurm_is_done(alice)
    assert (sorted(starts(alice)), copies(alice)) == (job_ids, ["COMPLETED"] * len(keys))
    assert ask_database(alice, "PRAGMA integrity_check") == [("ok",)]


def test_both_hosts_write_at_once_and_lose_nothing(alice, far):
    script = f"for n in $(seq $0); do gateway submit {bare_job(alice, **IN_AN_HOUR)} && gateway list >/dev/null; done"
    printed = results([user.start("sh", "-ec", script, count) for user, count in [(far, 4), (alice, 25)] * 2])
    job_ids = sorted(job_id for output, _ in printed for job_id in output.split())
    assert (len(job_ids), recorded(alice), recorded(far)) == (58, job_ids, job_ids)
    assert copies(alice) == ["PENDING"] * 58
    assert ask_database(alice, "PRAGMA integrity_check") == [("ok",)]


@pytest.mark.parametrize("killed_on", ["login", "login2"])
@pytest.mark.parametrize(
    ("command", "script"),
    [
        pytest.param("sbatch", KILL, id="before-sbatch"),
        pytest.param("sbatch", f"{REAL}; {KILL}", id="after-sbatch"),
        pytest.param("scontrol", f'[ "$1" = release ] && {KILL} || {REAL}', id="before-the-release"),
        pytest.param("scontrol", f'{REAL}; [ "$1" != release ] || {KILL}', id="after-the-release"),
    ],
)
def test_the_other_host_finishes_a_killed_submit(alice, far, killed_on, command, script):
    first, second = (alice, far) if killed_on == "login" else (far, alice)
    alice.wrap(command, f"[ $(hostname) = {killed_on} ] || exec {REAL}; {script}")
    assert first.gateway("submit", bare_job(alice), "--key", "k", expect=None).returncode in (-9, 255)
    job_id = second.gateway("submit", "job.yaml", "--key", "k").stdout.strip()
    assert_ran_once(second, job_id)
    assert copies(alice) == ["COMPLETED"]


def test_a_request_that_lands_late_runs_once_whichever_host_sees_it(alice, far):
    keep = f"printf '%q ' {REAL} > {alice.folder}/request"
    alice.wrap("sbatch", f"[ $(hostname) = login2 ] || exec {REAL}; {keep}; {TIMED_OUT}")
    job_id = submit(far, expect=75)
    assert_ran_once(alice, job_id)
    far.run("bash", "request")
    far.gateway("sync")
    assert (outcome(far.status(job_id)), copies(alice)) == (SUCCEEDED, ["CANCELLED", "COMPLETED"])


def test_both_hosts_feed_a_sweep_through_a_limit(alice, far):
    account = faults.own_account(alice, "MaxSubmitJobs=3")
    job_id = submit(
        far, command="echo $N >> starts", matrix={"N": {"range": [0, 20]}}, slurm={"account": account}, expect=75
    )
    waiters = [user.start("gateway", "wait", job_id, stderr=subprocess.DEVNULL) for user in (alice, far)]
    assert [code for _, code in results(waiters)] == [0, 0]
    assert sorted(map(int, starts(alice))) == list(range(20))


def test_a_job_is_followed_and_cancelled_from_the_other_host(alice, far):
    job_id = submit(alice, command=UNTIL_GO)
    with far.start("gateway", "logs", "--follow", job_id) as follower:
        assert follower.stdout.readline() == "attempt 1\n"
        alice.gateway("cancel", job_id)
    assert (follower.returncode, outcome(far.status(job_id))) == (0, ("cancelled", "by_user", None))


def test_reuse_sees_at_once_what_the_other_host_has_changed(alice, far):
    file, job = alice.write("in.txt", "first"), bare_job(alice, reuse=True)
    far.gateway("run", job)
    assert far.json("submit", job, "--dry-run")[0]["why_it_runs"] is None
    file.write_text("other")
    assert far.json("submit", job, "--dry-run")[0]["why_it_runs"] == "in.txt has changed"
