"""What is particular to one kind of site."""

from pathlib import Path

import pytest

from tests.cluster.harness import as_root, eventually, outcome
from tests.cluster.schedules import check_each_slot_runs_once
from tests.sites.rules import follow_rules

SIZE = "echo $GATEWAY_JOB_CPUS $GATEWAY_JOB_MEMORY_MB $OMP_NUM_THREADS"
AN_HOUR = {"image": "none", "timeout": "1h"}


@pytest.fixture
def user(alice):
    return follow_rules(alice)


def estimate(user, **fields):
    (preview,) = user.json("submit", "--dry-run", user.job_file("true", **AN_HOUR | fields))
    return preview["cost"]["estimated_total"]


def refusal(user, *flags, **fields):
    return user.gateway("submit", *flags, user.job_file("true", **AN_HOUR | fields), expect=2).stderr


def billed(job):
    allocated = as_root("squeue", "-ht", "all", "-j", job["slurm_job_id"], "-O", "tres-alloc:200")
    return int(allocated.split("billing=")[1].split(",")[0])


@pytest.mark.site("routed-by-gres")
def test_a_routed_job_is_reported_and_priced_where_it_went(user):
    assert estimate(user, resources={"gpu": 1}) == 101
    job = user.status(user.submit("true", resources={"gpu": 1}, start_at="now+1h", **AN_HOUR))
    assert (job["queue"], job["partition"], job["cost"]["estimated_total"]) == ("gpu", "gpu", 101)
    assert "resources.gpu: 3 is more than any node of the cluster has (2)" in refusal(user, resources={"gpu": 3})
    words = refusal(user, "--dry-run", timeout=None)
    assert words == 'job: Slurm would reject the job: "Every job needs a time limit." Set resources.timeout.\n'


@pytest.mark.site("routed-by-time")
def test_even_a_small_job_is_read_back(user):
    result = user.gateway("submit", user.job_file("true", image="none", timeout="4h", start_at="now+1h"))
    assert "queue cpu_12h" in result.stderr
    assert "at most 4,000 tokens" in result.stderr


@pytest.mark.site("qos-and-constraint")
def test_a_qos_is_a_queue_with_its_limits_and_its_price(alice):
    queues = {name: {"qos": name, "constraint": "cpu"} for name in ("debug", "premium", "shared", "grant")}
    user = follow_rules(alice, {"site": {"queues": queues | {"plain": {"constraint": "cpu"}}}})
    assert estimate(user, queue="premium") == 16
    # The QOS lifts the partition's hour, and MaxMemPerCPU makes three CPUs of it, and so two cores.
    job = user.wait(user.submit("true", queue="shared", image="none", timeout="2h", resources={"memory": "4G"}))
    assert (outcome(job)[0], job["partition"], job["qos"], billed(job)) == ("succeeded", "part", "shared", 4)
    assert estimate(user, queue="shared", resources={"memory": "4G"}) == 4
    assert user.status(user.submit("true", queue="plain", image="none", timeout="5m"))["qos"] == "debug"
    assert "Lower the timeout" in refusal(user, "--dry-run", queue="debug")
    too_long = user.job_file("true", image="none", queue="premium", timeout="3d")
    assert 'the QOS "premium" allows 2d' in user.gateway("submit", "--dry-run", too_long).stderr
    shown = {queue["name"]: queue for queue in user.json("queues")}
    assert (shown["debug"]["limits"], shown["debug"]["qos"][0]["limits"]["queued_jobs"]) == ({"timeout": 1800}, 5)
    assert shown["grant"]["qos"][0]["balance"] == 100


@pytest.mark.site("whole-node-smt")
def test_the_program_gets_the_whole_node_that_is_paid_for(user, bob):
    assert user.output_of(SIZE, queue="standard") == "8 2048 8\n"
    assert user.output_of(SIZE, resources={"exclusive": True, "memory": "all"}) == "8 16000 8\n"
    assert [estimate(user, queue="standard"), estimate(user, resources={"cpu": 1})] == [8, 2]
    assert [queue["name"] for queue in user.json("queues")] == ["standard", "small"]
    assert "inactive" in refusal(user, "--dry-run", queue="retired")
    assert refusal(bob).endswith("the cluster has no default partition. Choose from: small, standard.\n")


@pytest.mark.site("whole-node-smt")
def test_the_node_chooses_its_vendor(user):
    user.wrap("apptainer", f'echo "$@" >> {user.folder}/calls; exec "$real" "$@"')
    assert (
        user.output_of("env | grep VISIBLE | sort", resources={"gpu": 1})
        == "HIP_VISIBLE_DEVICES=0\nROCR_VISIBLE_DEVICES=0\n"
    )
    assert " --rocm " in (user.folder / "calls").read_text()


@pytest.mark.site("linear")
def test_a_retry_stays_on_its_nodes_where_requeues_are_forbidden(user):
    assert estimate(user) == 8
    job = user.settled(user.submit("sleep 2; exit $GATEWAY_JOB_ATTEMPT", retries=2, **AN_HOUR))
    assert [each["exit_code"] for each in job["attempts"]] == [1, 2, 3]
    assert "keeps its nodes" in job["attempts"][0]["message"]
    elapsed = int(as_root("sacct", "-nPX", "-j", job["slurm_job_id"], "-o", "ElapsedRaw"))
    assert 6 <= job["usage"]["elapsed_seconds"] <= elapsed + 1


@pytest.mark.site("cloud-no-accounting")
def test_a_sleeping_node_is_in_service_and_its_waking_is_free(user):
    assert user.json("queues")[0]["total"]["nodes"] == 4
    (slow_boot := Path("/srv/cluster/slow-boot")).touch()
    try:
        job_id = user.submit("true", slurm={"nodelist": "n4"}, **AN_HOUR)
        assert user.until(job_id, slurm_state="CONFIGURING")["cost"]["spent"] == 0
    finally:
        slow_boot.unlink()
    eventually(lambda: not user.slurm_jobs() or user.slurm_jobs()[0][2] == "COMPLETED", "the job's end")
    job = user.status(job_id)
    assert job["started_at"] > job["created_at"]
    assert outcome(job) == ("succeeded", None, 0)


@pytest.mark.site("dgx")
def test_the_sites_module_and_defaults_reach_the_job(user):
    command = "cp /bin/busybox /tmp/cat && /tmp/cat /site/site; echo $FROM_MODULE $GATEWAY_JOB_CPUS"
    assert user.output_of(command, resources={"gpu": 1}) == "dgx\nyes 4\n"
    assert estimate(user, resources={"gpu": 1}) == 4


@pytest.mark.site("dgx")
def test_doctor_names_a_scratch_folder_that_is_noexec(alice):
    user = follow_rules(
        alice, {"site": {"apptainer": {"setup": "module load apptainer"}, "paths": {"scratch": "/tmp"}}}
    )
    assert "noexec" in user.json("doctor", "--run")[-1]["detail"]


@pytest.mark.site("confined-cores")
def test_a_program_may_use_all_its_cores_and_no_more(user):
    assert user.output_of("nproc", resources={"cpu": 1}) == "1\n"
    assert user.output_of("nproc", resources={"exclusive": True}) == "2\n"
    assert user.output_of("nproc", resources={"cpu": 2}, slurm_step={"cpu-bind": "map_cpu:0"}) == "1\n"


@pytest.mark.site("confined-cores")
def test_kept_memory_shards_and_names_that_do_not_resolve(user):
    assert "has (2.93G)" in refusal(user, resources={"memory": "3500M"})
    user.wrap("apptainer", f'echo "$@" >> {user.folder}/calls; exec "$real" "$@"')
    assert user.output_of("echo $CUDA_VISIBLE_DEVICES", slurm={"gres": "shard:1"}) == "0\n"
    assert " --nv " in (user.folder / "calls").read_text()
    assert (
        user.output_of('getent ahosts "$MASTER_ADDR" >/dev/null && echo yes', image="none", workers=2).count("yes") == 2
    )
    retries = {"job": 1, "memory_factor": 100}
    job = user.wait(
        user.submit("[ $GATEWAY_JOB_ATTEMPT = 2 ] || tail /dev/zero", retries=retries, resources={"memory": "100M"})
    )
    assert (outcome(job)[0], "It gets 3000M" in job["attempts"][0]["message"]) == ("succeeded", True)


@pytest.mark.site("qos-and-constraint")
def test_scrontab_runs_each_slot_once_where_crontab_is_forbidden(user):
    try:
        installed = user.gateway("sync", "--install")
        assert "Warning" not in installed.stderr
        user.gateway("sync", "--install")
        options, line = user.run("scrontab", "-l").stdout.splitlines()
        assert ("--constraint=cpu" in options, line) == (True, installed.stdout.strip())
        check_each_slot_runs_once(user, "scrontab")
    finally:
        user.run("scrontab", "-r")
