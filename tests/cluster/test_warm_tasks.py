"""Packed tasks that share a node, and a container that was started before them."""

import gzip
from pathlib import Path

import pytest

from tests.cluster.faults import SUCCEEDED, starts
from tests.cluster.harness import eventually, outcome
from tests.cluster.test_packing import UNTIL_GO, ends, numbers, submit_run, tasks

COLD = {"retries": {"replica": 1}}
LOOK_AROUND = """
    env | grep -vE '_BIND=|^(SHLVL|_|LEPTON_SUBDOMAIN)=|(PORT|_ID|_PREFIX|_NAME|CONTAINER)=' | sort
    pwd; umask; id; ulimit -a; grep -E '^Sig(Ign|Blk)' /proc/self/status; cat /proc/self/oom_score_adj; cat
    find /tmp /var/tmp /dev/shm ~ /gateway/output /gateway/checkpoint /output; cat $GATEWAY_JOB_METRICS
    ps -o args | grep -c '^tail -f /dev/null'
    touch /tmp/.a /dev/shm/b ~/c /gateway/checkpoint/d /output/other
    echo $N > /output/kept; echo {} >> $GATEWAY_JOB_METRICS
    ln -s /tmp/.a /gateway/output/link; umask 0; cd /; setsid env -i /bin/tail -f /dev/null &
"""


def files_of(user, job, task):
    folder = Path(user.status(job)["folder"], f"tasks/{task}")
    found = (path for path in folder.rglob("*") if path.suffix != ".times" and path.name != "record")
    return {str(path.relative_to(folder)): path.is_file() and path.read_text() for path in found}


def runners(user):
    """Counts the processes that have started tasks."""
    return len(set((user.folder / "parents").read_text().split()))


@pytest.mark.core
def test_a_warm_task_sees_and_leaves_what_a_cold_one_does(alice):
    sweep = {"pack": True, "max_parallel": 1, **numbers(3), "outputs": [{"name": "kept", "path": "/output/kept"}]}
    warm = {"name": "warm", "command": f"echo $PPID >> parents; {LOOK_AROUND}", **sweep}
    cold = {"name": "cold", "command": LOOK_AROUND, "depends_on": ["warm"], **sweep, **COLD}
    alice.keep_images()
    submit_run(alice, warm, cold, image="busybox")
    assert (set(ends(alice).values()), runners(alice)) == ({SUCCEEDED}, 1)
    assert files_of(alice, "warm", 2) == files_of(alice, "cold", 2)
    assert {"home/1.0/c", "outputs/link", "written/output/kept", "metrics.0"} <= files_of(alice, "warm", 2).keys()


def test_each_warm_task_goes_through_the_entrypoint(alice):
    alice.keep_images()
    plain = {"name": "plain", "pack": True, "max_parallel": 1, **numbers(2)}
    submit_run(alice, plain, plain | {"name": "given", "args": ["$(you)"]}, image="greeter")
    assert set(ends(alice).values()) == {SUCCEEDED}
    said = [alice.logs(job, "--task", "1") for job in ("plain", "given")]
    assert said == ["greeting world from /srv\n", "greeting $(you) from /srv\n"]


def test_a_task_that_lasts_shows_its_files_and_the_container_serves_on(alice):
    command = f"""echo $PPID >> parents; ls /gateway/output; echo $N > /gateway/output/early
        echo "{{\\"n\\": $N}}" >> $GATEWAY_JOB_METRICS; {UNTIL_GO}; echo $N > /gateway/output/late"""
    job = alice.submit(command, pack=True, max_parallel=1, **numbers(2))
    eventually(lambda: alice.json("results", job)[0]["metrics"] == {"n": 0}, "the metrics")
    assert files_of(alice, job, 0)["outputs/early"] == "0\n"
    alice.write("go", "")
    assert (outcome(alice.wait(job)), runners(alice)) == (SUCCEEDED, 1)
    for task in range(2):
        kept = {"outputs/early": f"{task}\n", "outputs/late": f"{task}\n", "metrics.0": f'{{"n": {task}}}\n'}
        assert {name: text for name, text in files_of(alice, job, task).items() if text} == kept


def test_folders_that_a_task_has_made_read_only_are_kept(alice):
    command = """ls -A /gateway/output; grep mine /etc/hosts; mkdir /gateway/output/d; echo $N > /gateway/output/d/n
        case $N in 0) chmod -R a-w /gateway/output;; 1) sleep 2; chmod a-w /gateway/output;;
        2) echo mine >> /etc/hosts;; esac"""
    job = alice.submit(command, pack=True, max_parallel=1, **numbers(4))
    assert outcome(alice.wait(job)) == SUCCEEDED
    for task in range(4):
        assert {name: text for name, text in files_of(alice, job, task).items() if text} == {"outputs/d/n": f"{task}\n"}


def test_what_a_task_leaves_writing_may_finish(alice):
    command = "exec > >(tee /gateway/output/log); seq 20000 > >(gzip > /gateway/output/numbers.gz); echo done"
    job = alice.wait(alice.submit(command, image="python:3", pack=True, max_parallel=1, **numbers(20)))
    for outputs in (Path(job["folder"], f"tasks/{task}/outputs") for task in range(20)):
        assert len(gzip.decompress((outputs / "numbers.gz").read_bytes()).split()) == 20000
        assert (outputs / "log").read_text() == "done\n"


def test_each_follower_gets_its_own_inputs_whatever_their_shape(alice):
    make = """case $N in 0|1) echo $N > /output/o;; 2|3) mkdir -p /output/o/$N; touch /output/o/$N/f;; 4) ;;
        5) head -c 40000000 /dev/zero > /output/o;;
        6) echo 6 > /output/o; chmod 400 /output/o;; 7) echo 7 > /output/o;; esac"""
    first = {"name": "make", "command": make, "pack": True, **numbers(8)}
    first["outputs"] = [{"name": "o", "path": "/output/o", "optional": True}]
    read = """echo $PPID >> parents; if [ -f /in ]; then head -c 1 /in | od -An -c; else find /in; fi
        ! touch /in 2>/dev/null"""
    second = {"name": "read", "command": read, "max_parallel": 1, "depends_on": [{"job": "make", "each": True}]}
    alice.keep_images()
    alice.wait(alice.submit(**first))
    second["inputs"] = [{"job": "make", "output": "o", "mount": "/in"}]
    assert outcome(alice.wait(alice.submit(**second))) == SUCCEEDED
    seen = [files_of(alice, "read", task)["1.0.out"].split() for task in range(8)]
    folders = [["/in", f"/in/{task}", f"/in/{task}/f"] for task in (2, 3)]
    assert (seen, runners(alice)) == ([["0"], ["1"], *folders, ["/in"], ["\\0"], ["6"], ["7"]], 4)


@pytest.mark.core
@pytest.mark.usefixtures("memory_limits")
def test_a_task_runs_out_of_its_own_memory_while_its_neighbours_go_on(alice):
    command = f"""echo $N >> starts
        if [ $N = 0 ]; then until [ $(wc -l < starts) = 3 ]; do sleep 0.2; done; head -c 200000000 /dev/zero | tail; fi
        {UNTIL_GO}"""
    whole_node = {"slurm": {"exclusive": True}, "resources": {"cpu": 2, "memory": "120M"}}
    job = alice.submit(f"set -e; {command}", pack=True, **numbers(3), **whole_node)
    eventually(lambda: tasks(alice, job)[0]["state"] == "failed", "the first task to fail")
    alice.write("go", "")
    alice.wait(job)
    listed = tasks(alice, job)
    assert list(map(outcome, listed)) == [("failed", "out_of_memory", 137), SUCCEEDED, SUCCEEDED]
    assert (len({each["nodes"][0] for each in listed}), len(starts(alice))) == (1, 3)
