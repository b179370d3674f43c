"""exec, shell, keep_alive and port-forward."""

import hashlib
import os
import re
import signal
from contextlib import contextmanager

import pytest

from tests.cluster.harness import eventually, outcome
from tests.cluster.terminal import Terminal

IDLE = {"keep_alive": True, "timeout": "10m"}
# A sweep reads "running" while its tasks still start.
SLOW_START = "sleep 4"
PROMPT = r"[$#>] (\x1b\[6n)?$"


def running(user, command=None, **fields):
    return user.until(user.submit(command, **IDLE | fields), state="running")["id"]


@contextmanager
def forwarded(user, job, port, *flags):
    with user.start("gateway", "port-forward", job, f"0:{port}", *flags) as process:
        try:
            yield process.stdout.readline().strip(), process
        finally:
            process.terminate()


def fetch(user, url):
    return user.run("curl", "--silent", "--ipv4", url, expect=None).stdout


@pytest.mark.core
def test_exec_sees_each_workers_files_variables_and_gpus(alice):
    alice.gateway("secret", "set", "KEY", stdin="hidden")
    fields = {"workers": 2, "secrets": ["KEY"], "environment": {"A": "007"}, "resources": {"gpu": 1}}
    job = running(alice, "echo $CUDA_VISIBLE_DEVICES $MASTER_PORT $RANK > /tmp/mark; exit 3", **fields)
    eventually(lambda: alice.logs(job).count("exited with code 3") == 2, "the command to end")
    script = (
        'cat /tmp/mark; echo $CUDA_VISIBLE_DEVICES $MASTER_PORT $RANK; echo $A $KEY "$1" $PWD; cat; [ -t 1 ] || exit 7'
    )
    result = alice.gateway("exec", job, "--worker", "1", "--", "sh", "-c", script, "-", "a  b", stdin="in", expect=7)
    marked, seen, *rest = result.stdout.split("\n")
    assert (marked, marked[-2:], rest, result.stderr) == (seen, " 1", [f"007 hidden a  b {alice.folder}", "in"], "")
    assert alice.run("bash", "-o", "pipefail", "-c", f"gateway exec {job} yes | head -1", expect=141).stdout == "y\n"
    assert "no worker 2" in alice.gateway("exec", job, "--worker", "2", expect=2).stderr
    alice.gateway("cancel", job)
    assert outcome(alice.wait(job))[:2] == ("cancelled", "by_user")
    assert "is not running" in alice.gateway("exec", job, "true", expect=1).stderr


def test_exec_reaches_one_task_of_a_sweep_and_passes_ctrl_c_on(alice):
    job = alice.submit(matrix={"X": ["a", "b"]}, prepare=SLOW_START, **IDLE)
    eventually(lambda: "queued" not in alice.status(job)["tasks"], "both tasks to get their node")
    script = "trap 'exit 9' INT; echo $X; while :; do sleep 0.1; done"
    with alice.start("gateway", "exec", job, "--task", "1", "--", "sh", "-c", script) as process:
        assert process.stdout.readline() == "b\n"
        process.send_signal(signal.SIGINT)
        try:
            assert process.wait(30) == 9
        finally:
            process.terminate()
    eventually(lambda: alice.status(job)["tasks"] == {"running": 2}, "both tasks to run on")
    assert "has no task" in alice.gateway("exec", job, "--task", "9" * 20, expect=2).stderr


@pytest.mark.core
def test_a_shell_resizes_survives_ctrl_c_and_is_released(alice):
    with Terminal(alice, "gateway", "shell", "--image", "busybox") as terminal:
        terminal.expect(PROMPT)
        terminal.resize(40, 133)
        terminal.type("until stty size | grep '40 133'; do sleep 0.2; done; ")
        terminal.type("sh -c 'echo slee''ping; exec sleep 999'\n")
        terminal.expect("sleeping")
        terminal.type("\x03")
        terminal.expect(PROMPT)
        terminal.type("exit 5\n")
        terminal.expect("Released")
        assert terminal.process.wait(60) == 5
    assert alice.wait("shell")["state"] == "cancelled"


def test_a_shell_is_bash_where_there_is_one_and_is_released_when_its_terminal_closes(alice):
    alice.keep_images()
    alice.gateway("image", "pull", "python:3")
    with Terminal(alice, "gateway", "shell", alice.job_file("exit 1", image="python:3")) as terminal:
        terminal.expect(PROMPT)
        terminal.type("echo is$BASH\n")
        terminal.expect("is/.*bash")
    assert alice.wait("job")["state"] == "cancelled"


def test_keep_alive_needs_a_timeout_and_runs_the_entrypoint(alice):
    assert "time limit" in alice.gateway("submit", alice.job_file(keep_alive=True), expect=2).stderr
    job = running(alice, image="greeter")
    eventually(lambda: "world" in alice.logs(job), "the greeting")
    assert alice.gateway("exec", job, "pwd").stdout == "/srv\n"
    eventually(lambda: "command has ended with exit code 0" in (alice.status(job)["message"] or ""), "its end")
    assert re.search(r"Registry +docker.io\n", alice.gateway("status", job).stdout)


def test_a_shell_opens_a_past_task_as_it_ran(alice):
    alice.write("version", "old")
    parent = alice.submit("echo made > data", image="none", outputs=[{"name": "data", "path": "data"}])
    fields = {"base": "snapshot", "inputs": [{"job": parent, "output": "data", "mount": "/data"}]}
    fields |= {"matrix": {"N": [5, 6]}, "environment": {"A": "set"}, "prepare": SLOW_START}
    job = alice.wait(alice.submit("echo bad $N | tee wrote.$N; exit 1", **fields))["id"]
    assert "Last log lines\n  bad 5" in alice.gateway("status", job).stdout
    alice.write("version", "new")
    assert "--task" in alice.gateway("shell", job, expect=2).stderr
    opened = alice.gateway(
        "shell", job, "--task", "1", "--command", "echo $A $N $(cat /data wrote.6 version; rm wrote.6)"
    )
    assert opened.stdout == "set 6 made bad 6 old\n"
    assert [each["size_bytes"] for each in alice.json("outputs", job) if each["name"] == "base"] == [12]
    assert "This uses the snapshot of" in alice.gateway("retry", job).stderr


@pytest.mark.core
def test_port_forward_reaches_loopback_for_its_owner_alone(alice, bob):
    content = os.urandom(3_000_000)
    alice.write("www/blob", "").write_bytes(content)
    job = running(alice, "httpd -p 127.0.0.1:8101 -h www; echo > up")
    alice.until_file("up")
    assert "Name the one that it listens on" in alice.gateway("port-forward", job, expect=2).stderr
    with forwarded(alice, job, 8101) as (url, process):
        assert alice.run("sh", "-c", f"curl -s4 {url}/blob | md5sum").stdout[:32] == hashlib.md5(content).hexdigest()
        assert fetch(bob, f"{url}/blob") == ""
        alice.gateway("cancel", job)
        assert process.wait(90) == 0


@pytest.mark.core
def test_a_job_whose_port_is_taken_goes_to_another_node(alice, bob):
    running(bob, "echo up > up.$RANK", image="none", ports=[8103], workers=3, slurm={"nodelist": "n[1-3]"})
    for worker in range(3):
        bob.until_file(f"up.{worker}")
    free, cornered = (
        alice.submit("true", image="none", ports=[8103], slurm={"exclude": nodes}) for nodes in ("n3", "n[3-4]")
    )
    free, cornered = alice.wait(free), alice.wait(cornered)
    assert alice.gateway("shell", free["id"], "--command", "hostname").stdout == "n4\n"
    assert (free["state"], free["nodes"]) == ("succeeded", ["n4"])
    assert [each["reason"] for each in cornered["attempts"]] == ["requeued", "launch_failed"]
    assert sorted(each["nodes"] for each in cornered["attempts"]) == [["n1"], ["n2"]]


def test_two_jobs_on_one_node_never_get_each_others_traffic(alice):
    on_n2 = {"slurm": {"nodelist": "n2"}}
    first = running(alice, ports=[8102], **on_n2)
    alice.gateway("exec", first, "true")  # By now it has its port.
    second = alice.wait(alice.submit("true", ports=[8102], **on_n2))
    assert second["reason"] == "launch_failed"
    assert "Port 8102 is in use on n2" in second["message"]
    alice.write("index.html", "undeclared")
    running(alice, "httpd -p 8102; echo > up", **on_n2)
    alice.until_file("up")
    with forwarded(alice, first, 8102) as (url, process):
        assert fetch(alice, url) == ""
        process.terminate()
        assert "belongs to another job" in process.stderr.read()


def test_running_out_of_memory_in_exec_does_not_fail_the_job(alice, memory_limits):
    job = alice.submit("until [ -e go ]; do sleep 0.2; done", resources={"memory": "100M"})
    alice.until(job, state="running")
    result = alice.gateway("exec", job, "--", "dd", "if=/dev/zero", "of=/dev/null", "bs=300M", "count=1", expect=None)
    assert result.returncode != 0
    alice.write("go", "")
    alice.wait(job)
    eventually(lambda: alice.status(job)["usage"]["cpu_seconds"] is not None, "accounting")
    assert outcome(alice.status(job)) == ("succeeded", None, 0)
