"""Launchers, prepare and replica retries, with small shell programs. Real frameworks are in test_frameworks.py."""

import json

import pytest

from tests.cluster.harness import outcome


def lines(user, job="job"):
    return sorted(user.logs(job).splitlines())


@pytest.mark.core
def test_torch_starts_one_process_per_gpu_and_each_sees_them_all(alice):
    command = "echo $RANK/$WORLD_SIZE $LOCAL_RANK $CUDA_VISIBLE_DEVICES $OMP_NUM_THREADS; touch /dev/shm/$LOCAL_RANK; "
    command += "until [ -e /dev/shm/0 -a -e /dev/shm/1 ]; do sleep 0.1; done"
    job = alice.wait(alice.submit(command, launcher="pytorch", workers=2, resources={"gpu": 2, "cpu": 6}))
    assert job["state"] == "succeeded"
    assert lines(alice) == ["[0] 0/4 0 0,1 3", "[0] 1/4 1 0,1 3", "[1] 2/4 0 0,1 3", "[1] 3/4 1 0,1 3"]


def test_more_processes_than_cpus(alice):
    output = alice.output_of("echo $RANK", launcher={"type": "torch", "processes_per_node": 3}, resources={"cpu": 1})
    assert sorted(output.split()) == ["0", "1", "2"]


@pytest.mark.core
def test_parameter_servers_stop_when_the_workers_finish(alice):
    command = """echo "$TF_CONFIG"; case $TF_CONFIG in *'"type":"ps"'*) touch ps; sleep 600;; esac
        until [ -e ps ]; do sleep 0.1; done"""
    job = alice.wait(alice.submit(command, workers=2, launcher={"type": "tensorflow", "parameter_servers": 1}))
    configs = [json.loads(line.partition(" ")[2]) for line in lines(alice)]
    assert outcome(job) == ("succeeded", None, 0)
    assert [tuple(config["task"].values()) for config in configs] == [("worker", 0), ("worker", 1), ("ps", 0)]
    cluster = configs[0]["cluster"]
    assert [address.partition(":")[0] for address in cluster["worker"]] == job["nodes"]
    assert len({*cluster["worker"], *cluster["ps"]}) == 3


def test_a_parameter_server_that_fails_ends_the_job(alice):
    command = """case $TF_CONFIG in *'"type":"ps"'*) exit 9;; esac; sleep 600"""
    job = alice.wait(alice.submit(command, launcher={"type": "tensorflow", "parameter_servers": 1}))
    assert outcome(job) == ("failed", "exit_code", 9)


@pytest.mark.core
def test_the_failing_worker_is_reported_not_a_bystander(alice):
    command = """case $RANK in
        0) until [ -e dying ]; do sleep 0.05; done; echo 'Connection reset by peer' >&2; exit 1;;
        1) echo 'the real cause' >&2; touch dying; sleep 0.2; exit 42;;
        2) sleep 600;; esac"""
    job = alice.wait(alice.submit(command, workers=3))
    assert outcome(job) == ("failed", "exit_code", 42)
    assert (job["message"], job["log_tail"]) == (
        f"Worker 1 exited with code 42. It ran on {job['nodes'][1]}.",
        ["the real cause"],
    )


def test_jobs_on_one_node_get_different_ports(alice):
    ids = [alice.submit("echo $MASTER_PORT", slurm={"nodelist": "n1"}) for _ in range(3)]
    alice.gateway("wait", *ids)
    assert len({int(alice.logs(job)) for job in ids}) == 3


def test_a_replica_restarts_in_place(alice):
    command = "echo $GATEWAY_JOB_FAILURE_COUNT; [ $RANK = 0 -o $GATEWAY_JOB_FAILURE_COUNT = 2 ]"
    job = alice.wait(alice.submit(command, workers=2, retries={"replica": 2}))
    assert (job["state"], len(job["attempts"])) == ("succeeded", 1)
    assert lines(alice) == ["[0] 0", "[1] 0", "[1] 1", "[1] 2"]
    assert outcome(alice.wait(alice.submit("exit 5", retries={"replica": 1}))) == ("failed", "exit_code", 5)


@pytest.mark.usefixtures("memory_limits")
def test_a_replica_gets_over_running_out_of_memory(alice):
    command = "[ $GATEWAY_JOB_FAILURE_COUNT = 1 ] || tail /dev/zero"
    job = alice.wait(alice.submit(command, resources={"memory": "150M"}, retries={"replica": 1}))
    assert outcome(job) == ("succeeded", None, 0)


def test_prepare_finishes_everywhere_before_any_worker(alice):
    prepare = "sleep $((NODE_RANK * 2)); touch prepared.$NODE_RANK; hostname > /tmp/left"
    output = alice.output_of("echo prepared.* $(cat /tmp/left | wc -l)", prepare=prepare, workers=2)
    assert sorted(output.splitlines()) == ["[0] prepared.0 prepared.1 1", "[1] prepared.0 prepared.1 1"]


def test_prepare_failed(alice):
    job = alice.wait(alice.submit("touch ran", prepare="echo no good; exit $((NODE_RANK * 3))", workers=2))
    assert (outcome(job), job["log_tail"]) == (("failed", "prepare_failed", 3), ["no good"])
    assert not (alice.folder / "ran").exists()


def test_lepton_names_resolve_to_the_workers(alice):
    long = "$LEPTON_JOB_SERVICE_PREFIX-1.$LEPTON_SUBDOMAIN.ws-$LEPTON_WORKSPACE_ID.svc.cluster.local"
    command = f"""if [ $LEPTON_JOB_WORKER_INDEX = 1 ]; then
          nc -ll -p $MASTER_PORT -e /bin/hostname &
          until [ -e done ]; do sleep 0.1; done; kill $!
        else
          for name in {long} $LEPTON_JOB_WORKER_HOSTNAME_PREFIX-1; do
            until sleep 1 | nc $name $MASTER_PORT 2>/dev/null | grep .; do sleep 0.1; done
          done
          echo $LEPTON_JOB_TOTAL_WORKERS $LEPTON_RESOURCE_ACCELERATOR_NUM $LEPTON_VIRTUAL_ENV; touch done
        fi"""
    job = alice.wait(alice.submit(command, workers=2, environment={"VIRTUAL_ENV": "/venv"}, timeout="5m"))
    assert alice.logs("job", "--worker", "0").splitlines() == [job["nodes"][1], job["nodes"][1], "2 0 /venv"]


def test_the_failing_ranks_own_log_is_shown(alice):
    command = "if [ $RANK = 1 ]; then sleep 1; echo culprit; exit 9; fi; seq 100; sleep 600"
    job = alice.wait(alice.submit(command, launcher={"type": "torch", "processes_per_node": 3}))
    assert job["message"] == f"The command exited with code 9. It ran on {job['nodes'][0]}. The process was rank 1."
    assert job["log_tail"] == ["culprit"]


def test_a_restart_leaves_nothing_of_the_failed_try_running(alice):
    command = "if [ $GATEWAY_JOB_FAILURE_COUNT = 0 ]; then sleep 600 & echo $! > pid; exit 1; fi; ! kill -0 $(cat pid)"
    assert alice.wait(alice.submit(command, image="none", retries={"replica": 1}))["state"] == "succeeded"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"image": "none", "resources": {"gpu": 2}}, "unset unset"),
        ({"resources": {"gpu": 1}}, "0 unset"),
        ({"environment": {"LOCAL_RANK": "7"}}, "7 unset"),
    ],
)
def test_the_default_launcher_leaves_lightning_to_start_its_processes(alice, fields, expected):
    command = "echo $RANK/$WORLD_SIZE $PL_TRAINER_NUM_NODES ${LOCAL_RANK-unset} ${SLURM_NTASKS-unset}"
    output = alice.output_of(command, workers=2, **fields)
    assert sorted(output.splitlines()) == [f"[{rank}] {rank}/2 2 {expected}" for rank in range(2)]


def test_a_ray_that_would_run_open_is_not_started(alice):
    alice.write("bin/ray", '#!/bin/sh\n[ "$1" = --version ] || touch started\necho ray, version 2.53.0\n', 0o755)
    job = alice.wait(alice.submit("touch started", launcher="ray", path=["bin"]))
    assert (job["state"], (alice.folder / "started").exists()) == ("failed", False)
    assert "Install Ray 2.54 or later" in job["log_tail"][-1]
