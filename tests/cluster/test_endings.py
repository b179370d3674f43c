"""Each way that a job can end is reported as what it was."""

import signal

import pytest

from tests.cluster.harness import as_root, outcome
from tests.cluster.oci import write_image

pytestmark = pytest.mark.core


def test_timeout(alice):
    result = alice.gateway("run", alice.job_file("sleep 600", timeout=20), expect=124)
    assert "time limit is only 1m" in result.stderr
    job = alice.wait("job")
    assert outcome(job) == ("failed", "timeout", None)
    assert "Raise resources.timeout" in job["message"]


def test_success(alice):
    job = alice.settled(alice.submit("echo out; echo err >&2"))
    assert outcome(job) == ("succeeded", None, 0)
    assert (job["slurm_state"], job["user"], job["cluster"], job["queue"]) == ("COMPLETED", "alice", "test", "batch")
    assert [event["kind"] for event in job["events"]] == ["created", "submitted", "started", "succeeded"]
    assert [outcome(attempt) for attempt in job["attempts"]] == [("succeeded", None, 0)]
    assert job["created_at"] <= job["started_at"] <= job["ended_at"]
    assert job["usage"]["cpu_seconds"] is not None
    assert sorted(alice.logs("job").split()) == ["err", "out"]
    assert alice.logs("job", "--stderr") == "err\n"


def test_exit_code(alice):
    result = alice.gateway("run", alice.job_file("echo result; sleep 2; echo it broke >&2; exit 7"), expect=7)
    assert result.stdout == "result\n"
    assert outcome(alice.status("job")) == ("failed", "exit_code", 7)
    shown = alice.gateway("status", "job").stdout
    assert "exited with code 7" in shown
    assert "Last log lines\n  result\n  it broke" in shown
    alice.gateway("wait", "job", expect=1)


@pytest.mark.parametrize("command", ["tail /dev/zero", "tail /dev/zero; exit 0"])
@pytest.mark.usefixtures("memory_limits")
def test_out_of_memory_whatever_the_parent_returns(alice, command):
    alice.gateway("run", alice.job_file(command, resources={"memory": "200M"}), expect=137)
    job = alice.wait("job")
    assert outcome(job) == ("failed", "out_of_memory", 137)
    assert "200M" in job["message"]
    assert job["slurm_state"] != "COMPLETED"


def test_exit_137_alone_is_not_out_of_memory(alice):
    assert outcome(alice.wait(alice.submit("exit 137"))) == ("failed", "exit_code", 137)


def test_a_program_that_is_not_there(alice):
    job = alice.wait(alice.submit(["no-such-program"]))
    assert (job["state"], job["reason"]) == ("failed", "launch_failed")
    assert "no-such-program" in job["message"]


def test_cancel_gives_a_program_under_a_shell_time_to_clean_up(alice):
    alice.write("work.sh", "trap 'sleep 1; ls /bin/sh > cleaned; exit 0' TERM\necho yes > ready\nsleep 600 & wait\n")
    job = alice.submit("sh work.sh; echo went on > after")
    alice.until_file("ready")
    alice.gateway("cancel", job)
    assert outcome(alice.wait(job)) == ("cancelled", "by_user", None)
    assert alice.until_file("cleaned") == "/bin/sh\n"
    assert not (alice.folder / "after").exists()


@pytest.mark.parametrize(("who", "reason"), [("alice", "by_user"), ("root", "by_admin")])
def test_cancel_from_outside(alice, who, reason):
    job = alice.until(alice.submit("sleep 600"), state="running")
    (alice.run if who == "alice" else as_root)("scancel", job["slurm_job_id"])
    assert alice.wait(job["id"])["state"] == "cancelled"
    alice.until(job["id"], state="cancelled", reason=reason)


def test_ctrl_c_on_run_cancels_and_says_so(alice):
    with alice.start("gateway", "run", alice.job_file("echo started; sleep 600")) as process:
        assert process.stdout.readline() == "started\n"
        process.send_signal(signal.SIGINT)
        said = process.communicate()[1]
    job = alice.wait("job")
    assert (process.returncode, job["state"]) == (130, "cancelled")
    assert f"Interrupted. {job['id']} is" in said


def test_a_program_that_signals_its_own_group(alice):
    assert outcome(alice.wait(alice.submit("trap '' TERM; kill 0", image="none"))) == ("succeeded", None, 0)


@pytest.mark.core
def test_exit_255_is_told_from_a_failed_launch(alice):
    files = {"/orphan": "#!/nowhere\n", "/lie": '#!/bin/sh\necho "FATAL:   $*" >&2; exit 255\n'}
    image = write_image(alice, files, Entrypoint=["/lie"])
    lies = [
        {"command": "/lie container creation failed"},
        {"command": "/lie exec /bin/sh failed: no"},
        {"command": ["/lie", '"/lie": executable file not found in $PATH']},
        {"args": ["bad token"]},
    ]
    failures = {
        "/nowhere": {"command": "true", "workdir": "/nowhere", "logs": {"collect": False}},
        "executable file not found": {"command": ["nosuch"]},
        "exec /orphan failed": {"command": ["/orphan"]},
    }
    jobs = [{"name": f"job{index}", **fields} for index, fields in enumerate([*lies, *failures.values()])]
    alice.gateway("submit", alice.write("run.yaml", {"defaults": {"image": image}, "jobs": jobs}))
    ends = [alice.wait(each["name"]) for each in jobs]
    assert list(map(outcome, ends)) == [("failed", "exit_code", 255)] * 4 + [("failed", "launch_failed", None)] * 3
    for words, end in zip(failures, ends[4:], strict=True):
        assert words in end["message"].partition("Apptainer said: ")[2]


def test_run_says_that_the_job_goes_on_when_its_reader_leaves(alice):
    alice.job_file("while :; do echo line; sleep 0.1; done")
    said = alice.run("sh", "-c", "gateway run job.yaml | head -n 1").stderr
    assert f"{alice.until('job', state='running')['id']} goes on" in said
