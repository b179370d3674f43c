"""The user's command starts once, whatever happens to the submission."""

import signal

import pytest

from tests.cluster import faults
from tests.cluster.faults import (
    IN_AN_HOUR,
    SUCCEEDED,
    TIMED_OUT,
    UNTIL_GO,
    Calls,
    bare_job,
    copies,
    recorded,
    starts,
    submit,
)
from tests.cluster.harness import outcome, sacctmgr

KILL = "kill -KILL $PPID"
REAL = '"$real" "$@"'


def assert_ran_once(user, job_id):
    assert outcome(user.wait(job_id)) == SUCCEEDED
    faults.until_slurm_is_done(user)
    assert starts(user) == recorded(user) == [job_id]


@pytest.mark.parametrize(
    "script",
    [
        pytest.param(f"{REAL} >/dev/null; {TIMED_OUT}", id="timeout", marks=pytest.mark.core),
        pytest.param(f"{REAL} >/dev/null; exec sleep 600", id="hang"),
        pytest.param(f"{REAL} >/dev/null", id="silence"),
        pytest.param(rf"{REAL} >/dev/null; printf '\377\000 12 ok?\n'", id="garbage"),
        pytest.param(f"echo 'Balance: 4711 hours'; echo 42 >&2; {REAL}; echo 'Down on 2030-01-31'", id="banners"),
        pytest.param(f"echo 'Hours left:'; echo 999999; {REAL} >/dev/null", id="false-id"),
        pytest.param(f'echo "$({REAL});test"', id="cluster-suffix"),
        pytest.param(f"{REAL}; echo 'audit log is read-only' >&2; exit 1", id="wrapper-fails-afterwards"),
    ],
)
def test_a_job_is_found_whatever_sbatch_says_after_accepting_it(alice, script):
    alice.site(slurm={"command_timeout": "15s"})
    alice.wrap("sbatch", script)
    job_id = submit(alice)
    assert_ran_once(alice, job_id)
    assert copies(alice) == ["COMPLETED"]


@pytest.mark.parametrize("banner", ["", "echo 'Hours left:';"])
def test_a_false_id_for_a_later_job_is_neither_believed_nor_released(alice, banner):
    other = alice.run("sbatch", "--parsable", "--hold", "--wrap=true").stdout.strip()
    alice.wrap("sbatch", f"[[ $* == */second-* ]] || exec {REAL}; {REAL} >/dev/null; {banner} echo {other}")
    jobs = [{"name": name, "image": "none", "command": faults.COUNTED} for name in ("first", "second")]
    ids = alice.gateway("submit", alice.write("two.yaml", {"jobs": jobs}), "--wait").stdout.split()
    assert sorted(starts(alice)) == ids
    assert (other, "wrap", "PENDING") in alice.slurm_jobs()


def test_a_wrappers_id_is_not_believed_while_squeue_is_down(alice):
    other = alice.run("sbatch", "--parsable", "--hold", "--wrap=true").stdout.strip()
    alice.wrap("sbatch", f"{REAL} >/dev/null; echo {other}")
    alice.wrap("squeue", TIMED_OUT)
    job_id = submit(alice, expect=75)
    alice.unwrap("squeue")
    assert outcome(alice.wait(job_id)) == SUCCEEDED
    assert starts(alice) == [job_id]
    assert (other, "wrap", "PENDING") in alice.slurm_jobs()


def test_a_site_that_renames_jobs_is_named_as_the_cause(alice):
    alice.wrap("sbatch", 'exec "$real" --job-name=renamed "$@"')
    said = alice.gateway("submit", bare_job(alice), expect=2).stderr
    alice.gateway("sync")
    ((slurm_id, _, _),) = alice.slurm_jobs()
    assert f'leave job names alone. If that is this job, run "scancel {slurm_id}"' in said


def test_the_id_of_another_held_job_of_ours_is_doubt_and_no_rejection(alice):
    (other,) = alice.json("hold", submit(alice, name="other", **IN_AN_HOUR))
    alice.wrap("sbatch", f"echo {other['slurm_job_id']}")
    job_id = submit(alice, expect=75)
    alice.unwrap("sbatch")
    assert (outcome(alice.wait(job_id)), starts(alice)) == (SUCCEEDED, [job_id])


@pytest.fixture
def delayed(alice):
    """A job whose sbatch timed out, and a function that makes that request land."""
    alice.wrap("sbatch", f"""printf '%q ' {REAL} > {alice.folder}/request; {TIMED_OUT}""")
    job_id = submit(alice, expect=75)
    assert outcome(alice.status(job_id)) == ("created", "unconfirmed", None)
    alice.gateway("sync", expect=75)
    alice.unwrap("sbatch")
    return job_id, lambda: alice.run("bash", "request").stdout.strip()


def test_a_request_that_lands_late_is_adopted(alice, delayed):
    job_id, land = delayed
    slurm_id = land()
    alice.gateway("sync")
    assert_ran_once(alice, job_id)
    assert alice.slurm_jobs() == [(slurm_id, job_id, "COMPLETED")]


@pytest.mark.core
def test_a_request_that_lands_after_its_replacement_is_cancelled(alice, delayed):
    job_id, land = delayed
    assert_ran_once(alice, job_id)
    land()
    alice.gateway("sync")
    assert copies(alice) == ["CANCELLED", "COMPLETED"]
    assert outcome(alice.status(job_id)) == SUCCEEDED


def test_a_spare_copy_that_somebody_releases_does_nothing(alice, delayed):
    job_id, land = delayed
    assert_ran_once(alice, job_id)
    alice.run("scontrol", "release", land())
    faults.until_slurm_is_done(alice)
    assert_ran_once(alice, job_id)


def test_a_cancel_holds_against_a_request_that_lands_later(alice, delayed):
    job_id, land = delayed
    alice.gateway("cancel", job_id)
    land()
    alice.gateway("sync")
    assert outcome(alice.status(job_id)) == ("cancelled", "by_user", None)
    assert (copies(alice), starts(alice)) == (["CANCELLED"], [])


def test_a_repeat_without_a_key_completes_an_unconfirmed_job_only(alice):
    alice.wrap("sbatch", TIMED_OUT)
    job_id = submit(alice, expect=75)
    alice.unwrap("sbatch")
    assert submit(alice) == job_id
    assert_ran_once(alice, job_id)
    assert submit(alice) != job_id


def test_a_repeat_after_a_release_that_timed_out_makes_no_second_job(alice):
    alice.wrap("scontrol", f'[ "$1" = release ] || exec {REAL}; {TIMED_OUT}')
    job_id = submit(alice, expect=75)
    alice.unwrap("scontrol")
    assert submit(alice) == job_id
    assert_ran_once(alice, job_id)


def test_a_repeat_while_sync_works_on_the_job_makes_no_second_one(alice):
    alice.wrap("sbatch", TIMED_OUT)
    job_id = submit(alice, command=UNTIL_GO, expect=75)
    alice.wrap("sbatch", f"cd {alice.folder}; echo > slow; until [ -e on ]; do sleep 0.1; done; {REAL}")
    with alice.start("gateway", "sync"):
        alice.until_file("slow")
        with alice.start("gateway", "submit", "job.yaml") as repeat:
            said = repeat.stderr.readline()
            alice.write("on", "")
            assert (said[:12], repeat.communicate()[0]) == ("This repeats", f"{job_id}\n")
    alice.write("go", "")
    assert_ran_once(alice, job_id)


def test_a_repeat_after_a_kill_while_helping_an_older_job_makes_no_second_one(alice):
    alice.wrap("sbatch", TIMED_OUT)
    submit(alice, name="older", expect=75)
    alice.wrap("sbatch", f"[[ $* == */older-* ]] || exec {REAL}; {KILL}")
    submit(alice, expect=-signal.SIGKILL, **IN_AN_HOUR)
    alice.unwrap("sbatch")
    submit(alice, **IN_AN_HOUR)
    assert sorted(job["name"] for job in alice.json("list")) == ["job", "older"]


def test_the_same_request_is_no_repeat_while_the_first_command_waits(alice):
    alice.wrap("sbatch", TIMED_OUT)
    with alice.start("gateway", "submit", bare_job(alice, UNTIL_GO), "--wait") as waiter:
        first = waiter.stdout.readline().strip()
        alice.unwrap("sbatch")
        faults.until_started(alice)
        second = alice.gateway("submit", "job.yaml").stdout.strip()
        alice.write("go", "")
    assert recorded(alice) == sorted([first, second])


def test_identical_requests_at_once_without_a_key_are_separate_jobs(alice):
    file = bare_job(alice, **IN_AN_HOUR)
    processes = [alice.start("gateway", "submit", file) for _ in range(6)]
    assert sorted(process.communicate()[0].strip() for process in processes) == recorded(alice)


@pytest.mark.parametrize(
    ("command", "script", "next_command"),
    [
        pytest.param("scontrol", KILL, "key", id="before-the-record"),
        pytest.param("sbatch", KILL, "sync", id="before-sbatch"),
        pytest.param("sbatch", f"{REAL}; {KILL}", "key", id="after-sbatch", marks=pytest.mark.core),
        pytest.param("sbatch", f"{REAL}; {KILL}", "repeat", id="after-sbatch-without-a-key"),
        pytest.param("scontrol", f'[ "$1" = release ] && {KILL} || {REAL}', "list", id="before-the-release"),
        pytest.param("scontrol", f'{REAL}; [ "$1" != release ] || {KILL}', "key", id="after-the-release"),
    ],
)
def test_the_next_command_finishes_a_killed_submit(alice, command, script, next_command):
    flags = ("--key", "once") if next_command == "key" else ()
    alice.wrap(command, script)
    submit(alice, *flags, expect=-signal.SIGKILL)
    alice.unwrap(command)
    if next_command in ("key", "repeat"):
        submit(alice, *flags)
    else:
        alice.gateway(next_command)
    faults.until_slurm_is_done(alice)
    (job_id,) = starts(alice)
    assert_ran_once(alice, job_id)
    assert copies(alice) == ["COMPLETED"]


def submit_and_die_before_the_release(user, name):
    user.wrap("scontrol", f'[ "$1" = release ] && {KILL} || {REAL}')
    submit(user, name=name, expect=-signal.SIGKILL)
    user.unwrap("scontrol")


def test_a_job_that_sbatch_never_confirms_keeps_no_other_waiting(alice):
    alice.wrap("sbatch", f"[[ $* == */stuck-* ]] || exec {REAL}; {TIMED_OUT}")
    submit(alice, name="stuck", expect=75)
    submit_and_die_before_the_release(alice, "next")
    alice.gateway("sync", expect=75)
    faults.until_started(alice)
    assert starts(alice) == [alice.status("next")["id"]]


def test_one_sync_submits_an_unconfirmed_job_and_its_child_of_a_later_run(alice):
    alice.wrap("sbatch", TIMED_OUT)
    parent = submit(alice, name="parent", expect=75)
    child = submit(alice, "--depends-on", parent, expect=75)
    alice.unwrap("sbatch")
    alice.gateway("sync")
    faults.until_started(alice, 2)
    assert starts(alice) == [parent, child]


@pytest.mark.disruptive
def test_sync_releases_the_held_copy_that_fills_a_limit(bob):
    with faults.limited(bob, "MaxSubmitJobs", 1):
        filler = bob.run("sbatch", "--parsable", "--hold", "--wrap=true").stdout.strip()
        older = submit(bob, name="older", expect=75)
        bob.run("scancel", filler)
        submit_and_die_before_the_release(bob, "next")
        bob.gateway("sync")
        faults.until_started(bob)
        assert outcome(bob.wait(older)) == SUCCEEDED


@pytest.mark.core
def test_twenty_submits_with_one_key_make_one_job(alice):
    file = bare_job(alice)
    processes = [alice.start("gateway", "submit", file, "--key", "nightly") for _ in range(20)]
    results = [(process.communicate()[0], process.returncode) for process in processes]
    (job_id,) = recorded(alice)
    assert results == [(f"{job_id}\n", 0)] * 20
    assert_ran_once(alice, job_id)
    assert copies(alice) == ["COMPLETED"]
    assert submit(alice, "--key", "nightly") == job_id
    changed = alice.gateway("submit", file, "--key", "nightly", "--cpu", "2", expect=2)
    assert "Use a new key" in changed.stderr


def test_a_rejected_run_with_a_key_that_is_retried_and_repeated_runs_once(alice):
    alice.wrap("sbatch", '[[ $* == *--test-only* ]] && exec "$real" "$@"; echo "sbatch: error: not today" >&2; exit 1')
    submit(alice, "--key", "nightly", expect=2)
    alice.unwrap("sbatch")
    job_id = alice.gateway("retry", "job").stdout.strip()
    assert submit(alice, "--key", "nightly", "--wait") == job_id
    faults.until_slurm_is_done(alice)
    assert (starts(alice), copies(alice)) == ([job_id], ["COMPLETED"])


@pytest.mark.core
@pytest.mark.disruptive
def test_with_the_controller_down_the_record_is_stale_and_wishes_are_kept(alice):
    waiting = submit(alice, name="waiting", **IN_AN_HOUR)
    alice.site(slurm={"command_timeout": "1s", "patience": "1s"})
    with faults.stopped("slurmctld"):
        assert [(job["id"], job["state"], job["stale"]) for job in alice.json("list")] == [(waiting, "queued", True)]
        assert "Gave up waiting" in alice.gateway("wait", waiting, expect=69).stderr
        assert "The cancel is recorded" in alice.gateway("cancel", waiting, expect=69).stderr
        job_id = submit(alice, expect=75)
        alice.gateway("sync", expect=69)
    alice.site()
    alice.gateway("sync")
    assert outcome(alice.wait(waiting)) == ("cancelled", "by_user", None)
    job = alice.wait(job_id)
    assert (outcome(job), job["stale"], starts(alice)) == (SUCCEEDED, False, [job_id])


@pytest.mark.core
@pytest.mark.disruptive
def test_sync_and_wait_submit_what_a_limit_held_back(bob):
    with faults.limited(bob, "MaxSubmitJobs", 1):
        first = submit(bob, command=UNTIL_GO)
        second, third = (submit(bob, expect=75) for _ in range(2))
        assert outcome(bob.status(second)) == ("created", "submit_limit", None)
        bob.write("go", "")
        faults.until_slurm_is_done(bob)
        bob.gateway("sync")
        assert second in [name for _, name, _ in bob.slurm_jobs()]
        assert outcome(bob.wait(third)) == SUCCEEDED
    assert starts(bob) == [first, second, third]


@pytest.mark.core
@pytest.mark.disruptive
def test_a_limit_that_waiting_cannot_cure_is_a_rejection(bob):
    sacctmgr("modify", "qos", "normal", "set", "Flags=DenyOnLimit")
    try:
        with faults.limited(bob, "MaxWall", 10):
            result = bob.gateway("submit", bare_job(bob, timeout="1h"), "--key", "k", expect=2)
    finally:
        sacctmgr("modify", "qos", "normal", "set", "Flags-=DenyOnLimit")
    assert "Lower the timeout" in result.stderr
    bob.gateway("sync")
    assert (outcome(bob.status("job")), copies(bob)) == (("failed", "rejected", None), [])
    assert outcome(bob.wait(submit(bob, "--key", "k", timeout="5m"))) == SUCCEEDED


def test_a_refresh_costs_one_squeue_and_one_sacct_and_then_nothing(alice):
    calls = Calls(alice)
    waiting = submit(alice, **IN_AN_HOUR)
    calls.take()
    alice.gateway("list")
    assert calls.take() == {"squeue": 1}
    alice.gateway("cancel", waiting)
    for _ in range(3):
        submit(alice)
    faults.until_slurm_is_done(alice)
    calls.take()
    assert sorted(job["state"] for job in alice.json("list")) == ["cancelled", *["succeeded"] * 3]
    assert calls.take() == {"squeue": 1, "sacct": 1}
    alice.gateway("list")
    assert calls.take() == {}


def test_commands_share_the_poll_interval(alice):
    calls = Calls(alice)
    job_id = submit(alice, **IN_AN_HOUR)
    alice.site(slurm={"min_poll_interval": "10m"})
    calls.take()
    commands = [("list",), ("status", job_id), ("sync",), ("wait", job_id, "--timeout", "3s")]
    processes = [alice.start("gateway", *command) for command in commands]
    for process in processes:
        process.communicate()
    assert [process.returncode for process in processes] == [0, 0, 0, 124]
    assert calls.take() == {"squeue": 1}


@pytest.mark.core
def test_the_callers_slurm_variables_change_nothing(alice):
    alice.environment |= {
        "SBATCH_PARTITION": "absent",
        "SBATCH_JOB_NAME": "other",
        "SBATCH_ARRAY_INX": "1-3",
        "SBATCH_WAIT": "1",
        "SBATCH_EXPORT": "NONE",
        "SQUEUE_PARTITION": "urgent",
        "SQUEUE_NAMES": "other",
        "SACCT_FORMAT": "jobid",
        "SCANCEL_PARTITION": "urgent",
        "SLURM_CLUSTERS": "absent",
        "SLURM_NTASKS": "3",
        "SLURM_TIME_FORMAT": "relative",
    }
    job_id = submit(alice)
    assert_ran_once(alice, job_id)
    waiting = submit(alice, **IN_AN_HOUR)
    assert alice.status(waiting)["state"] == "queued"
    alice.gateway("cancel", waiting)
    assert copies(alice) == ["CANCELLED", "COMPLETED"]


def test_a_job_submitted_from_inside_a_job_inherits_nothing(alice):
    file = bare_job(alice, f'{faults.COUNTED}; echo "$SLURM_CPUS_PER_TASK ${{CUDA_VISIBLE_DEVICES:-none}}"')
    outer = ("srun", "--chdir=/", "--cpus-per-task=3", "--mem=1G", "--gres=gpu:1")
    job_id = alice.run(*outer, "/opt/gateway/bin/gateway", "submit", file, "--cpu", "1").stdout.strip()
    assert_ran_once(alice, job_id)
    assert alice.logs(job_id) == "1 none\n"
