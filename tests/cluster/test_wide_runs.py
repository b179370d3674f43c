"""A run wide enough that its sbatch calls overlap keeps every promise."""

import signal
import sys

import pytest

from tests.cluster import faults
from tests.cluster.faults import IN_AN_HOUR, TIMED_OUT, WIDTH, copies, recorded, starts, wide
from tests.cluster.harness import eventually

REAL = '"$real" "$@"'


def at_the_sixth(user, script):
    user.wrap("sbatch", f"if [[ $* == */job5-* ]]; then {script}; else exec {REAL}; fi")


def assert_each_ran_once(user):
    user.gateway("wait", "last", "--timeout", "240s")
    faults.until_slurm_is_done(user)
    assert sorted(starts(user)) == recorded(user)
    assert starts(user)[WIDTH:] == [user.status("last")["id"]]


def test_calls_overlap_within_a_bound(alice):
    alice.site(slurm={"submits_at_once": 3})
    log = alice.write("calls", "")
    alice.wrap("sbatch", f"echo 1 >> {log}; sleep 0.3; {REAL}; echo -1 >> {log}")
    alice.gateway("submit", wide(alice))
    steps = [int(step) for step in log.read_text().split()]
    assert 1 < max(sum(steps[:count]) for count in range(len(steps))) <= 3
    assert_each_ran_once(alice)


@pytest.mark.parametrize(
    ("script", "code"),
    [
        pytest.param(TIMED_OUT, 75, id="timeout"),
        pytest.param(f"{REAL}; kill -KILL $PPID", -signal.SIGKILL, id="kill"),
    ],
)
def test_a_repeat_completes_it(alice, script, code):
    at_the_sixth(alice, script)
    alice.gateway("submit", wide(alice), expect=code)
    alice.unwrap("sbatch")
    alice.gateway("submit", wide(alice))
    assert_each_ran_once(alice)


@pytest.mark.parametrize(
    "script",
    [
        pytest.param(f"{REAL} >$0.out; sleep 0.05; cat $0.out", id="mixes-answers-up"),
        pytest.param(f"flock -n $0.lock {REAL} || {{ echo 'sbatch: error: busy' >&2; exit 1; }}", id="refuses"),
    ],
)
def test_a_wrapper_need_not_bear_calls_that_overlap(alice, script):
    alice.wrap("sbatch", script)
    alice.gateway("submit", wide(alice))
    assert_each_ran_once(alice)
    assert copies(alice) == ["COMPLETED"] * (WIDTH + 1)


def test_it_is_rejected_whole(alice):
    assert "job5: Slurm rejected" in alice.gateway("submit", wide(alice, slurm={"account": "no"}), expect=2).stderr
    assert (set(copies(alice)), starts(alice)) == ({"CANCELLED"}, [])


def test_a_kill_during_the_rejection_lets_none_of_it_run(alice):
    die = "from gateway.reconcile.driver import Driver; Driver._reject_whole = lambda *_: os._exit(9)"
    program = f"import os; {die}; from gateway.cli import main; main()"
    alice.run(sys.executable, "-c", program, "submit", wide(alice, slurm={"account": "no"}), expect=9)
    alice.gateway("sync", expect=None)
    assert {job["reason"] for job in alice.json("list")} == {"rejected"}
    assert (set(copies(alice)), starts(alice)) == ({"CANCELLED"}, [])


def test_a_wrapper_with_one_temporary_script_swaps_no_dependencies(alice):
    copy = 'cp "${@: -1}" $0.$$; mv $0.$$ $0.script; sleep 0.1'
    alice.wrap("sbatch", f'{copy}; exec "$real" "${{@:1:$#-1}}" $0.script')
    jobs = [{"name": f"job{index}", "depends_on": ["job0"] * (index % 3 == 1)} for index in range(WIDTH)]
    alice.gateway(
        "submit", alice.write("p.yaml", {"defaults": {"image": "none", "command": "true", **IN_AN_HOUR}, "jobs": jobs})
    )
    reasons = {job["name"]: job["reason"] for job in alice.json("list")}
    assert reasons == {job["name"]: "dependency" if job["depends_on"] else "start_time" for job in jobs}


def test_ctrl_c_cancels_all_of_it_though_sbatch_hangs(alice):
    at_the_sixth(alice, f"{REAL}; kill -INT $PPID; exec sleep 900")
    alice.site(slurm={"command_timeout": "15m"})
    alice.gateway("submit", wide(alice), expect=130)
    # A call that was under way may land after the cancel.
    eventually(lambda: alice.gateway("sync") and set(copies(alice)) == {"CANCELLED"}, "the copies to be cancelled")
    assert starts(alice) == []
    assert [job["state"] for job in alice.json("list")] == ["cancelled"] * (WIDTH + 1)


@pytest.mark.disruptive
def test_a_submit_limit_holds_the_rest_back(bob):
    with faults.limited(bob, "MaxSubmitJobs", 8):
        bob.gateway("submit", wide(bob), expect=75)
        assert_each_ran_once(bob)
