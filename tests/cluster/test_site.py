"""The site file, as Slurm and a container see it."""

import re
import time

import pytest

from tests.cluster.harness import as_root, eventually, outcome


def slurm_fields(user, job):
    text = as_root("scontrol", "-o", "show", "job", user.status(job)["slurm_job_id"])
    return dict(re.findall(r"(\S+?)=(\S*)", text))


@pytest.mark.core
@pytest.mark.parametrize(
    ("memory_style", "gpu_style"), [("mem-per-cpu", "gpus-per-node"), ("mem-per-gpu", "gpus")], ids=["cpu", "gpu"]
)
def test_a_shape_picks_its_queue_and_is_asked_for_in_its_style(alice, memory_style, gpu_style):
    gpu = {"partition": "billed", "gpu_type": "a100", "memory_style": memory_style, "gpu_style": gpu_style}
    shape = {"queue": "gpu", "cpu": 2, "memory": "600M", "gpu": 1}
    alice.site(default_queue="batch", queues={"batch": {}, "gpu": gpu}, shapes={"one": shape})
    fields = {"resources": {"shape": "one"}, "workers": 2, "priority": "low", "launcher": "torch"}
    job = alice.wait(alice.submit("echo $CUDA_VISIBLE_DEVICES", **fields))
    assert (outcome(job), job["queue"]) == (("succeeded", None, 0), "gpu")
    assert sorted(re.findall(r"^\[(\d)\] \d$", alice.logs("job"), re.MULTILINE)) == ["0", "1"]
    seen = slurm_fields(alice, "job")
    assert (seen["Partition"], seen["Nice"]) == ("billed", "1000")
    assert "cpu=4,mem=1200M" in seen.get("AllocTRES", seen.get("TRES"))


@pytest.mark.parametrize("style", ["mem-per-cpu", "mem-per-gpu"])
def test_memory_grows_in_the_queues_style(alice, memory_limits, style):
    alice.site(queues={"batch": {"memory_style": style}})
    fields = {"resources": {"cpu": 2, "gpu": 1, "memory": "100M"}, "retries": {"job": 1, "memory_factor": 3}}
    job = alice.wait(alice.submit("dd if=/dev/zero of=/dev/null bs=150M count=1", image="none", **fields))
    assert [attempt["reason"] for attempt in job["attempts"]] == ["out_of_memory", None], job


def test_containers_get_the_sites_mounts_variables_and_catalogue(alice):
    data = alice.write("shared/file", "text\n").parent
    alice.site(
        container={"mounts": [f"{data}:/site:ro"], "environment": {"A": "site", "B": "site", "C": "site"}},
        queues={"batch": {"container": {"environment": {"B": "queue"}}}},
        images={"tool": {"image": "busybox", "command": "cat /site/file; echo $A $B $C"}},
    )
    assert alice.output_of(image="tool", environment={"C": "job"}) == "text\nsite queue job\n"


def test_each_user_sees_and_gets_only_their_queues_and_limits(alice, bob):
    queues = {"quick": {"partition": "short"}, "staff": {"partition": "billed", "groups": ["alice"]}}
    for user in (alice, bob):
        user.site(default_queue="quick", queues=queues, groups={"bob": {"limits": {"gpu": 1}}})
    quick, staff = alice.json("queues")
    assert (quick["limits"], quick["default"]) == ({"timeout": 600}, True)
    assert staff["rates"] == {"cpu": 60, "memory_gb": 15, "gpu": 600, "node": 0}
    assert staff["total"] == {"nodes": 4, "cpu": 32, "memory_mb": 64000, "gpu": 8}
    assert [(each["name"], each["limits"]["gpu"]) for each in bob.json("queues")] == [("quick", 1)]

    def refusal(user, *flags):
        return user.gateway("submit", user.job_file("true"), *flags, expect=2).stderr

    assert 'It would fit queue "staff".' in refusal(alice, "--timeout", "1h")
    assert "staff" not in refusal(bob, "--timeout", "1h")
    assert "only for members of alice" in refusal(bob, "--queue", "staff")
    assert 'group "bob" allows' in refusal(bob, "--gpu", "2")


@pytest.mark.disruptive
def test_queues_shows_what_is_free_and_what_waits(alice, bob):
    def batch():
        return next(each for each in alice.json("queues") if each["name"] == "batch")

    eventually(lambda: not as_root("squeue", "-ht", "RUNNING,COMPLETING"), "an idle cluster")
    before = batch()
    bob.until(bob.submit("sleep 999", image="none", resources={"cpu": 3, "gpu": 1, "memory": "1G"}), state="running")
    bob.submit("true", image="none", start_at="now+1h", matrix={"I": [1, 2, 3]})
    after = batch()
    assert [before["free"][name] - after["free"][name] for name in ("cpu", "gpu", "memory_mb")] == [3, 1, 1024]
    assert after["jobs_waiting"] - before["jobs_waiting"] == 3
    assert f"{after['free']['gpu']} of 8 a100 GPUs" in alice.gateway("queues").stdout


def test_sync_deletes_logs_after_the_sites_retention_and_keeps_outputs(alice):
    alice.site(logs={"retention": "1h"})
    job = alice.wait(alice.submit("echo hello | tee $GATEWAY_JOB_OUTPUT_DIR/kept", image="none"))["id"]
    alice.gateway("sync")
    assert alice.logs(job) == "hello\n"
    alice.site(logs={"retention": "1s"})
    time.sleep(2)
    alice.gateway("sync")
    gone = alice.gateway("logs", job)
    assert (gone.stdout, "retention" in gone.stderr) == ("", True)
    assert [each["name"] for each in alice.json("outputs", job)] == ["kept"]


def test_nothing_passes_a_limit_or_is_reduced_behind_the_users_back(alice):
    small = {"partition": "batch", "limits": {"cpu": 2, "memory": "300M"}}
    alice.site(default_queue="small", queues={"small": small, "silent": {"partition": "batch", "memory_style": "none"}})
    for fields, cause in (
        ({"slurm": {"exclusive": True}}, "takes whole nodes"),
        ({"slurm": {"tres-per-task": "gres/gpu:2"}}, "Use resources.gpu"),
        ({"slurm": {"accoun": "other"}}, 'Write "account"'),
        ({"resources": {"cpu": 2}}, "Slurm's 512M, above the limit"),
        ({"queue": "silent", "resources": {"memory": "8G"}}, "gives this job 256M"),
    ):
        assert cause in alice.gateway("submit", alice.job_file("true", **fields), expect=2).stderr


COMMON_VARIABLES = """status node cpus folder here scratch workers processes role attempt logs command variables workdir
    reason words program home verb base ports servers gpus outputs inputs prepare secrets needs retries writable rank
    contained apptainer stopping job_id failures deadline"""
COMMON_FUNCTIONS = """record fail setup main launch launcher_variables container pass finish stop entry worker batch
    await keep field clean_up find_apptainer own_mount exports quoted"""


@pytest.mark.parametrize("image", ["busybox", "none"])
def test_setup_lines_may_use_common_names(alice, image):
    variables = [f"export {name}=7" for name in COMMON_VARIABLES.split()]
    functions = [f"{name}() {{ exit 9; }}" for name in COMMON_FUNCTIONS.split()]
    alice.site(apptainer={"setup": [*variables, *functions]})
    command = 'echo "$A $GATEWAY_JOB_ATTEMPT $RANK/$WORLD_SIZE $PET_NNODES"; [ $GATEWAY_JOB_ATTEMPT = 2 ] || exit 3'
    fields = {"image": image, "environment": {"A": "a"}, "retries": {"job": 1}, "prepare": "true"}
    job = alice.wait(alice.submit(command, **fields))
    assert [attempt["exit_code"] for attempt in job["attempts"]] == [3, 0], job
    assert outcome(job) == ("succeeded", None, 0)
    assert "a 2 0/1 1\n" in alice.logs("job")


# It uses only what docs/admin.md shows.
OWN_BLOCKS = """{% extends "gateway/job.sh.j2" %}
{% block container %}
  exec "$(find_apptainer)" --quiet "$verb" --cleanenv --no-eval --no-mount cwd,tmp,hostfs \\
    --home "$scratch/home:$home" "${own_mounts[@]}" --env "OURS=$worker_index/$workers" \\
{% for mount in plan.mounts %}
    --mount {{ mount | bind | shell }} \\
{% endfor %}
    --pwd "$workdir" "$folder/image" "$@"
{% endblock %}
"""


def test_a_template_starts_the_container_itself(alice):
    alice.write("../templates/job.sh.j2", OWN_BLOCKS)
    alice.site(apptainer={"setup": f'echo "$role $job_name $workers" >>{alice.folder}/setups'})
    command = 'touch ~/a /tmp/a "$GATEWAY_JOB_OUTPUT_DIR/a" && test -f job.yaml && echo "saw $OURS"'
    job = alice.wait(alice.submit(command, workers=2, base="snapshot"))
    assert outcome(job) == ("succeeded", None, 0), job
    assert sorted(re.findall(r"saw (\S+)", alice.logs("job"))) == ["0/2", "1/2"]
    assert {"batch job 2", "worker job 2"} <= set((alice.folder / "setups").read_text().splitlines())
