"""Limits and refusals: a job starts when it can, and otherwise says why not."""

import pytest

from tests.cluster import faults
from tests.cluster.faults import COUNTED, IN_AN_HOUR, SUCCEEDED, TIMED_OUT, bare_job, copies, starts, submit, with_limit
from tests.cluster.harness import as_root, outcome


@pytest.mark.core
@pytest.mark.parametrize("hidden", [False, True])
def test_a_sweep_larger_than_the_submit_limit_runs_whole(bob, hidden):
    limit = with_limit(bob, "MaxSubmitJobs=3", hidden=hidden)
    jobs = [
        {"name": "sweep", "matrix": {"N": {"range": [0, 7]}}, "command": "echo $N >> starts"},
        {"name": "child", "depends_on": ["sweep"], "command": "echo child >> starts"},
    ]
    file = bob.write("run.yaml", {"defaults": {"image": "none", **limit}, "jobs": jobs})
    assert [each["held_back"] for each in bob.json("submit", file, "--dry-run")] == [4, 1]
    sweep, child = bob.gateway("submit", file, expect=75).stdout.split()
    faults.until_slurm_is_done(bob)
    assert sorted(starts(bob)) == ["0", "1", "2"]
    (bob.home / "gateway.db").unlink()  # The cuts are in the job's folder.
    assert outcome(bob.wait(child)) == SUCCEEDED
    assert (sorted(starts(bob)[:-1]), bob.status(sweep)["tasks"]) == (list("0123456"), {"succeeded": 7})


@pytest.mark.core
def test_a_submit_limit_of_0_is_a_refusal(bob):
    file = bare_job(bob, **with_limit(bob, "MaxSubmitJobs=0"))
    for flags in (["--dry-run"], []):
        assert "your limit on queued jobs is 0" in bob.gateway("submit", file, *flags, expect=2).stderr
    assert (bob.json("sync"), copies(bob)) == ([], [])


def test_retry_takes_along_the_jobs_that_a_limit_held_back(bob):
    jobs = [{"name": f"j{n}", "depends_on": [f"j{n - 1}"] if n else []} for n in range(4)]
    defaults = {"image": "none", "command": "test -e mended", **with_limit(bob, "MaxSubmitJobs=2")}
    bob.gateway("submit", bob.write("run.yaml", {"defaults": defaults, "jobs": jobs}), expect=75)
    faults.until_slurm_is_done(bob)
    bob.write("mended", "")
    retried = bob.json("retry", "j0", "--wait")
    assert [(job["name"], job["state"]) for job in retried] == [(f"j{n}", "succeeded") for n in range(4)]


def test_a_held_back_job_keeps_its_account(bob):
    first, other = faults.own_account(bob, "MaxSubmitJobs=1"), faults.own_account(bob)
    bob.environment["SBATCH_ACCOUNT"] = first
    filler, held_back = submit(bob, **IN_AN_HOUR), submit(bob, expect=75)
    bob.environment["SBATCH_ACCOUNT"] = other
    bob.gateway("cancel", filler)
    job = bob.wait(held_back)
    assert as_root("squeue", "-ht", "all", "-j", job["slurm_job_id"], "-o", "%a").strip() == job["account"] == first


@pytest.mark.core
@pytest.mark.parametrize(("limit", "hidden"), [("MaxTRESPerUser=cpu=2", True), ("GrpTRES=cpu=2", False)])
def test_a_job_above_a_limit_is_blocked_and_one_within_it_waits(bob, limit, hidden):
    fields = with_limit(bob, limit, hidden=hidden)
    submit(bob, command=faults.UNTIL_GO, resources={"cpu": 2}, **fields)
    faults.until_started(bob)
    fits, too_large = (submit(bob, resources={"cpu": cpu}, **fields) for cpu in (2, 3))
    assert "it asks for cpu=3" in bob.until(too_large, reason="blocked")["message"]
    bob.until(fits, reason="limit")
    assert bob.status(too_large)["reason"] == "blocked"


def test_a_hold_by_an_admin_is_blocked_and_says_so(alice):
    job = alice.status(submit(alice, **IN_AN_HOUR))
    as_root("scontrol", "hold", job["slurm_job_id"])
    assert "Only an administrator can release it" in alice.until(job["id"], reason="blocked")["message"]


def test_a_wrappers_refusal_is_final_whatever_its_words(alice):
    words = "Socket jobs need a timeout. Add one and try again."
    alice.wrap("sbatch", f"echo 'sbatch: error: {words}' >&2; exit 1")
    assert words in alice.gateway("submit", bare_job(alice), expect=2).stderr
    alice.unwrap("sbatch")
    assert (alice.json("sync"), copies(alice)) == ([], [])


def test_doubt_expires(alice):
    alice.site(slurm={"patience": "1s"})
    alice.wrap("sbatch", TIMED_OUT)
    job_id = submit(alice, expect=75)
    assert "sbatch keeps failing" in alice.until(job_id, state="failed", reason="rejected")["message"]


def test_a_refused_release_is_shown_and_tried_again(alice):
    refusal = "echo 'Releases need approval, try again tomorrow' >&2; exit 1"
    alice.wrap("scontrol", f'[ "$1" = release ] || exec "$real" "$@"; {refusal}')
    result = alice.gateway("submit", bare_job(alice, COUNTED), expect=75)
    assert "Releases need approval" in result.stderr
    assert "Submitted" not in result.stderr
    assert outcome(job := alice.status("job")) == ("created", "blocked", None)
    alice.unwrap("scontrol")
    assert (outcome(alice.wait("job")), starts(alice)) == (SUCCEEDED, [job["id"]])


def test_a_sweep_that_slurm_has_in_part_is_held_released_and_refused(bob):
    command = f"{COUNTED}; [ $N = 0 ] || until [ -e go ]; do sleep 0.2; done"
    fields = {"matrix": {"N": {"range": [0, 6]}}, "max_parallel": 1, **with_limit(bob, "MaxSubmitJobs=3")}
    job_id = submit(bob, command=command, expect=75, **fields)
    faults.until_started(bob, 2)
    assert outcome(bob.json("hold", job_id)[0]) == ("created", "held", None)
    bob.wrap("sbatch", "echo 'Closed for the holidays' >&2; exit 1")
    bob.gateway("release", job_id)
    bob.write("go", "")
    job = bob.wait(job_id)
    assert (job["tasks"], "Closed for the holidays" in job["message"]) == ({"succeeded": 3, "failed": 3}, True)


def test_a_sweep_that_fills_the_limit_with_tasks_that_never_start_is_blocked(bob):
    fields = {
        "matrix": {"N": [0, 1, 2]},
        "resources": {"cpu": 3},
        **with_limit(bob, "MaxSubmitJobs=2", "GrpTRES=cpu=2"),
    }
    bob.until(submit(bob, expect=75, **fields), reason="blocked")
    bob.site(slurm={"patience": "1s"})
    assert "It can never start" in bob.gateway("wait", "job", expect=1).stderr
