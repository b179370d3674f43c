"""On each kind of site ordinary jobs run, and the admin's commands tell the truth."""

from tests.cluster.harness import outcome
from tests.sites.conftest import PROFILE
from tests.sites.rules import FOR_GPUS, RULES, follow_rules

TEN_MINUTES = {"image": "busybox", "timeout": "10m"}
JOBS = {
    "one": {"command": "echo ok", "resources": {"cpu": 1, "memory": "512M"}},
    "gpus": {
        "command": "echo $RANK of $WORLD_SIZE has ${CUDA_VISIBLE_DEVICES:+a GPU}${ROCR_VISIBLE_DEVICES:+a GPU}",
        "workers": 2,
        "resources": {"cpu": 2, "gpu": 1, "memory": "1G"},
    },
    "sweep": {"command": "echo $X", "matrix": {"X": [1, 2, 3]}},
    "retry": {"command": "test $GATEWAY_JOB_ATTEMPT -gt 1", "retries": 1},
}
PIPELINE = [{"name": "a", "command": "echo a"}, {"name": "b", "command": "echo b", "depends_on": ["a"]}]
# With no rules, even a job of the defaults cannot run here.
REFUSES_PLAIN_JOBS = {
    "dgx": "Apptainer",
    "qos-and-constraint": "-C cpu",
    "readonly-home": "paths.jobs",
    "routed-by-time": "paths.jobs",
}
# Here some partition cannot be used as a queue unless a site file says how.
NEEDS_A_SITE_FILE = ("qos-and-constraint", "readonly-home", "routed-by-gres", "routed-by-time")


def test_five_ordinary_jobs_run(alice):
    follow_rules(alice)
    files = {name: {"name": name, **TEN_MINUTES, **job} for name, job in JOBS.items()}
    files["pipeline"] = {"defaults": TEN_MINUTES, "jobs": PIPELINE}
    job_ids = []
    for name, content in files.items():
        result = alice.gateway(
            "submit", alice.write(f"{name}.yaml", content), *FOR_GPUS * (name == "gpus"), expect=None
        )
        assert result.returncode == 0 or "takes no more of your jobs" in result.stderr, result.stderr
        job_ids += result.stdout.split()
    jobs = {job["name"]: job for job in alice.json("wait", *job_ids, expect=None)}
    assert {name: job["message"] or job["state"] for name, job in jobs.items()} == dict.fromkeys(
        [*JOBS, "a", "b"], "succeeded"
    )
    # select/linear names no GPU, to plain sbatch either.
    has = "" if PROFILE == "linear" else " a GPU"
    assert alice.logs("gpus") == f"[0] 0 of 2 has{has}\n[1] 1 of 2 has{has}\n"
    assert [outcome(each) for each in jobs["retry"]["attempts"]] == [("failed", "exit_code", 1), ("succeeded", None, 0)]


def test_doctor_passes_with_the_rules_and_fails_without_those_that_it_needs(new_user):
    checks = follow_rules(new_user()).json("doctor", "--run")
    assert [each["status"] for each in checks[-3:]] == ["ok"] * 3
    if PROFILE in REFUSES_PLAIN_JOBS:
        assert REFUSES_PLAIN_JOBS[PROFILE] in new_user().gateway("doctor", "--run", expect=1).stdout


def test_what_init_writes_passes_the_check(alice):
    alice.gateway("admin", "check", expect=int(PROFILE in NEEDS_A_SITE_FILE))
    text = alice.gateway("admin", "init").stdout
    assert "Slurm refuses its jobs" not in text
    file = alice.write("site.yaml", text)
    alice.gateway("admin", "check", file)
    # No login node can see these two rules, and only a job finds them.
    if unseen := {"dgx": "apptainer", "readonly-home": "paths"}.get(PROFILE):
        assert REFUSES_PLAIN_JOBS[PROFILE] in alice.gateway("admin", "check", "--run", file, expect=1).stdout
        alice.write("site.d/more.yaml", {unseen: RULES["site"][unseen]})
    alice.gateway("admin", "check", "--run", file)
