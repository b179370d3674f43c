"""Packers share out a sweep's tasks, and each task has a fate of its own."""

import os
import time

import pytest

from tests.unit.runtime.harness import SUCCEEDED, UNTIL_GO, eventually, go, lines, until_up


def packed(cluster, command, tasks, **fields):
    matrix = {"N": list(range(tasks))}
    return cluster.submit(f"echo $N >> starts; {command}", pack=True, max_parallel=2, matrix=matrix, **fields)


def claims(job):
    return {f"{link.parent.name}/{link.name}": os.readlink(link) for link in job.folder.glob("packers/[rh]*/[0-9]*")}


def test_each_task_has_its_own_fate(cluster):
    command = "case $N in 1) exit 3;; 2) [ $GATEWAY_JOB_ATTEMPT = 2 ] || exit 75;; 3) echo spoke;; esac"
    job = packed(cluster, command, 4, retries={"job": 1, "exit_codes": [75]})
    assert job.run(0) == 1
    ends = [[SUCCEEDED], [("exit_code", 3)], [("exit_code", 75), SUCCEEDED], [SUCCEEDED]]
    assert ([job.ends(task) for task in range(4)], lines("starts")) == (ends, list("01232"))
    assert (os.listdir(job.here(0)), job.log(task=3), claims(job)) == (["record"], "spoke\n", {})


def test_two_packers_run_each_task_once(cluster):
    job = packed(cluster, f"[ $N -gt 1 ] || {{ {UNTIL_GO}; }}", 6)
    cluster.wrap("squeue", "[[ $* != *%K* ]] || { seq 0 1; exit; }")
    packers = [job.start(0), job.start(1)]
    until_up(2)
    go()
    assert ([packer.wait() for packer in packers], sorted(lines("starts"))) == ([0, 0], list("012345"))
    assert [job.ends(task) for task in range(6)] == [[SUCCEEDED]] * 6


def test_a_task_is_stopped_at_its_own_timeout(cluster):
    job = packed(cluster, UNTIL_GO, 1, timeout="1s")
    assert (job.run(0), job.ends(0)) == (1, [("timeout", None)])


def test_the_first_task_times_out_with_its_packer_which_comes_back_for_the_rest(cluster):
    job = packed(cluster, UNTIL_GO, 2)
    packer = job.start(0, seconds_left=5)
    packer.wait()
    go()
    assert (packer.requeued, job.run(0, restarts=1)) == (True, 1)
    assert (job.ends(0), job.ends(1)) == ([("timeout", None)], [SUCCEEDED])


def test_a_later_task_is_handed_on_when_its_packer_runs_out_of_time(cluster):
    job = packed(cluster, f"[ $N = 0 ] || {{ {UNTIL_GO}; }}", 2)
    # The deadline comes as the second task starts, which the packer could not have foreseen.
    hook = "gw_make_log_folder() { ((gw_task_index == 0 || gw_attempt > 1)) || GATEWAY_DEADLINE=1; }"
    script = job.folder / "job.sbatch"
    script.write_text(script.read_text().replace("\nmain ", f"\n{hook}\nmain "))
    packer = job.start(0)
    packer.wait()
    assert (packer.requeued, claims(job)) == (True, {"handed/1": "0.0/1"})
    go()
    assert (job.run(1), job.ends(1)) == (0, [("requeued", None), SUCCEEDED])


def test_a_cancel_stops_a_running_task_and_skips_a_waiting_one(cluster):
    job = packed(cluster, f"[ $N = 2 ] || {{ {UNTIL_GO}; }}", 3)
    packer = job.start(0)
    until_up()
    for task in (1, 0):
        job.here(task).mkdir(exist_ok=True)
        (job.here(task) / "cancelled").touch()
    packer.wait()
    assert [job.ends(task) for task in range(3)] == [[("by_user", None)], [("by_user", None)], [SUCCEEDED]]
    assert lines("starts") == ["0", "2"]


def test_a_task_of_a_cancelled_sweep_gets_one_term(cluster):
    """Its packer hears of the cancel twice: from Slurm, and from the sweep's folder."""
    job = packed(cluster, f"trap 'echo >> terms' TERM; {UNTIL_GO}", 1)
    packer = job.start(0)
    until_up()
    (job.folder / "cancelled").touch()
    packer.stop()
    eventually(lambda: lines("terms"))
    time.sleep(2)  # The folder is looked at once a second.
    go()
    assert (packer.wait(), len(lines("terms")), job.ends(0)) == (143, 1, [("by_user", None)])


def test_a_packer_that_slurm_stops_hands_its_task_on(cluster):
    job = packed(cluster, UNTIL_GO, 2)
    packer = job.start(0)
    until_up()
    packer.stop("DUE TO JOB REQUEUE")
    assert (packer.wait(), job.ends(0), claims(job)) == (143, [], {"handed/0": "0.0/0"})
    go()
    assert (job.run(1), lines("starts"), claims(job)) == (0, list("001"), {})


def test_the_task_of_a_killed_packer_is_taken_over(cluster):
    job = packed(cluster, UNTIL_GO, 2)
    packer = job.start(0)
    until_up()
    packer.kill()
    go()
    assert (job.run(1), lines("starts"), job.ends(0)) == (0, list("010"), [SUCCEEDED])


def test_what_a_task_leaves_running_is_killed_before_the_next(cluster):
    job = packed(cluster, f"if [ $N = 0 ]; then tail -f /dev/null & echo $! > left; else {UNTIL_GO}; fi", 2)
    job.start(0)
    until_up()
    eventually(lambda: not os.path.exists(f"/proc/{lines('left')[0]}/exe"))


@pytest.mark.parametrize(
    ("first_move", "starts", "left"),
    [
        pytest.param(":", "010", {}, id="failed"),
        pytest.param('"$real" "$@"', "010", {}, id="worked"),
        pytest.param('"$real" "$@"; ln -s 2.0/0 "$2"; rm "$3"', "01", {"running/0": "2.0/0"}, id="claimed again"),
    ],
)
def test_a_claim_is_handed_on_only_while_its_packer_has_it(cluster, first_move, starts, left):
    """Over NFS a move that was sent twice says that it failed, and by then another packer may have the task."""
    job = packed(cluster, UNTIL_GO, 2)
    packer = job.start(0)
    until_up()
    packer.kill()
    go()
    cluster.wrap("squeue", "[[ $* != *%K* ]] || { seq 1 2; exit; }")
    cluster.wrap("mv", f'if [[ $3 == */handed/0 ]] && mkdir "$CONTROLLER/moved"; then {first_move}; exit 1; fi')
    assert (job.run(1), lines("starts"), claims(job)) == (0, list(starts), left)
