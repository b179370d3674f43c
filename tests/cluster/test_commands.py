"""The commands around a job."""

import re
import sys
from pathlib import Path

import pytest

from tests.cluster.harness import outcome


@pytest.mark.core
def test_a_waiting_job_says_why_and_can_be_held_released_and_cancelled(alice):
    job = alice.status(alice.submit("true", start_at="2040-01-01T00:00Z"))
    assert (job["state"], job["reason"], job["estimated_start"]) == ("queued", "start_time", "2040-01-01T00:00:00Z")
    assert alice.json("hold", job["slurm_job_id"])[0]["reason"] == "held"
    assert "gateway release" in alice.gateway("status", job["id"][-8:]).stdout
    assert alice.json("release", job["run_id"])[0]["reason"] == "start_time"
    alice.gateway("wait", "job", "--timeout", "1s", expect=124)
    (cancelled,) = alice.json("cancel", "job")
    assert (outcome(cancelled), cancelled["started_at"]) == (("cancelled", "by_user", None), None)


def test_cancel_refuses_a_name_that_two_active_jobs_share(alice):
    ids = [alice.submit("true", start_at="now+1h", project="p") for _ in range(2)]
    assert ids[1] in alice.gateway("cancel", "job", expect=2).stderr
    assert sorted(job["id"] for job in alice.json("cancel", "--project", "p")) == sorted(ids)


def test_list_puts_active_jobs_first_and_filters(alice):
    waiting = alice.submit("true", name="later 100%", start_at="now+1h")
    ended = alice.wait(alice.submit("false", project="p"))["id"]
    for flags, expected in {
        (): [waiting, ended],
        ("--limit", "1"): [waiting],
        ("--state", "failed,lost"): [ended],
        ("--project", "p"): [ended],
        ("--search", "%"): [waiting],
        ("--name", "job", "--since", "1h"): [ended],
    }.items():
        assert [job["id"] for job in alice.json("list", *flags)] == expected
    assert "failed (exit 1)" in alice.gateway("list").stdout


def test_follow_prints_lines_while_the_job_runs(alice):
    job = alice.submit("echo one; until [ -e go ]; do sleep 0.1; done; echo two")
    with alice.start("gateway", "logs", "--follow", job) as process:
        assert process.stdout.readline() == "one\n"
        alice.write("go", "")
        assert process.stdout.read() == "two\n"
    assert alice.logs(job, "--tail", "1") == "two\n"


@pytest.mark.core
def test_both_streams_come_in_the_order_written(alice):
    writes = ["printf 'one\\r'", "seq 2 20 >&2", "echo three", "echo 21 >&2"]
    noted = f'until [ "$(wc -l < {alice.home}/jobs/$GATEWAY_JOB_ID/1.0.times)" -ge %d ]; do sleep 0.2; done 2>/dev/null'
    command = "".join(f"{each}; {noted % count}; sleep 1.1; " for count, each in enumerate(writes, 1))
    command += "echo FATAL; exit 1"
    job = alice.wait(alice.submit(command, image="none"))
    written = ["one", *map(str, range(2, 21)), "three", "21", "FATAL"]
    times, lines = zip(*map(str.split, alice.logs(job["id"], "--timestamps").splitlines()), strict=True)
    assert (list(lines), job["log_tail"]) == (written, written[-15:])
    assert alice.logs(job["id"]).split("\n") == [*written, ""]
    assert (list(times), len(set(times))) == (sorted(times), 5)


def test_logs_stop_quietly_when_their_reader_does(alice):
    alice.wait(job := alice.submit("seq 500000", image="none"))
    result = alice.run("bash", "-o", "pipefail", "-c", f"gateway logs {job} | head -1", expect=141)
    assert (result.stdout, result.stderr) == ("1\n", "")


def test_the_home_is_private_whichever_command_makes_it(alice):
    alice.gateway("list", umask=0o022)
    assert alice.home.stat().st_mode & 0o777 == 0o700


def test_run_does_nothing_while_it_would_overlap(alice):
    waiting = alice.submit("true", image="none", start_at="now+1h")
    assert alice.json("run", "job.yaml", "--no-overlap") == []
    assert [job["id"] for job in alice.json("list")] == [waiting]


LOOSE_ARGUMENTS = """
from datetime import timedelta
from gateway import Gateway, WaitTimeoutError
gateway = Gateway()
(job,) = gateway.submit({"name": "a", "image": "none", "command": "sleep 99", "resources": {"cpu": 1}})
for timeout in ("2s", timedelta(seconds=1), 0.5):
    try:
        gateway.wait(int(job.slurm_job_id), timeout=timeout)
    except WaitTimeoutError:
        print("active", flush=True)
while gateway.status(job).state != "running":
    pass
print(gateway.exec(job, "echo one two; exit 3"), len(gateway.list(since="2d")), gateway.prune(older_than=3600))
"""


def test_python_takes_arguments_in_their_natural_forms(alice):
    assert alice.run(sys.executable, "-c", LOOSE_ARGUMENTS).stdout == "active\n" * 3 + "one two\n3 1 []\n"


def test_logs_elsewhere_or_nowhere(alice):
    job = alice.wait(alice.submit("echo kept", logs={"dir": "my logs"}))
    assert (alice.folder / "my logs" / job["id"] / "1.0.out").read_text() == alice.logs("job") == "kept\n"
    assert "Its logs stay in" in alice.gateway("remove", job["id"]).stderr
    assert alice.output_of("echo dropped", logs={"collect": False}) == ""


def test_flags_alone_and_clone_with_overrides(alice):
    alice.gateway("submit", "--name", "flags", "--image", "busybox", "--command", "echo $A$B", "-e", "A=1", "--wait")
    copy = alice.gateway("clone", "flags", "--env", "B=2", "--wait").stdout.strip()
    assert alice.logs(copy) == "12\n"


def test_render_prints_what_slurm_gets(alice):
    job = alice.status(alice.submit("true", start_at="2040-01-01T00:00Z", resources={"gpu": 1}))
    stored = alice.run("scontrol", "write", "batch_script", job["slurm_job_id"], "-").stdout
    assert stored == alice.gateway("render", "job.yaml").stdout.replace("job-xxxxxxxx", job["id"])
    assert stored == (Path(job["folder"]) / "job.sbatch").read_text()


def test_a_site_queue_and_template(alice):
    alice.site(default_queue="quick", queues={"quick": {"partition": "short", "defaults": {"cpu": 2, "timeout": "6m"}}})
    block = "{% block extra_directives %}#SBATCH --comment=ours\n{% endblock %}"
    alice.write("../templates/job.sh.j2", '{% extends "gateway/job.sh.j2" %}' + block)
    job = alice.wait(alice.submit("true"))
    assert (job["state"], job["queue"]) == ("succeeded", "quick")
    assert (
        alice.run("squeue", "-ht", "all", "-j", job["slurm_job_id"], "-o", "%P %C %l %k").stdout
        == "short 2 6:00 ours\n"
    )


@pytest.mark.core
@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"queue": "bach"}, 'Did you mean "batch"?'),
        ({"queue": "short", "timeout": "1h"}, 'more than queue "short" allows (10m)'),
        ({"image": "no-such-image"}, "does not exist"),
        ({"mounts": ["nowhere:/data"]}, "nowhere does not exist"),
        ({"resources": {"memory": "9T"}}, "9T is more than any node"),
        ({"resources": {"gpu": 1, "gpu_type": "h100"}}, 'has no "h100" GPUs'),
        ({"workers": 5}, "has 4 nodes of that size"),
        ({"slurm": {"account": "nobody"}}, "you may not use that account"),
        ({"slurm": {"constraint": "unheard-of"}}, "no node has that feature"),
        ({"slurm": {"no-such-option": 1}}, "does not take an option"),
    ],
)
def test_refusals_take_one_line_and_queue_nothing(alice, fields, said):
    result = alice.gateway("submit", alice.job_file("true", **fields), expect=2)
    (line,) = (line for line in result.stderr.splitlines() if not re.match("Pull| .* fetched and", line))
    assert said in line
    assert (result.stdout, alice.slurm_jobs()) == ("", [])


@pytest.mark.pulls
def test_no_apptainer(alice):
    alice.site(apptainer={"path": "/nowhere/apptainer"})
    result = alice.gateway("run", alice.job_file("true"), expect=130)
    assert "in a job" in result.stderr
    (pull,) = alice.json("list", "--state", "failed")
    assert "Neither Apptainer nor" in "".join(alice.status(pull["id"])["log_tail"])


def test_the_python_api(alice):
    program = """
from gateway import Gateway, JobSpec
gateway = Gateway()
job = gateway.submit(JobSpec(name="py", image="busybox", command=["echo", "$A"], resources={"memory": "300M"}))
print(gateway.wait(job).state, "".join(gateway.logs(job.id)).strip(), [each.name for each in gateway.list()])
"""
    assert alice.run("/opt/gateway/bin/python", "-c", program).stdout == "succeeded $A ['py']\n"
