"""Alerts, samples and cron. No GPU is real: nvidia-smi is a stand-in."""

import json
import re
import socket
from pathlib import Path

from tests.cluster.harness import as_root, eventually
from tests.cluster.schedules import check_each_slot_runs_once
from tests.receiver import TOKEN, Receiver

NVIDIA_SMI = """#!/bin/bash
ids=${1#--id=}
for id in ${ids//,/ }; do echo "$id, 75, 2048"; done
"""


def test_a_sampled_job_shows_its_use_and_crosses_thresholds(alice):
    alice.write(alice.bin / "nvidia-smi", NVIDIA_SMI, 0o755)
    alice.site(apptainer={"setup": f"PATH={alice.bin}:$PATH"})
    # dd holds its block for as long as nothing reads the pipe.
    command = (
        "dd if=/dev/zero of=/tmp/big bs=1M count=20; dd if=/dev/zero bs=60M count=1 | sleep 999 & "
        "until [ -e enough ]; do sleep 0.5; done"
    )
    notify = {"webhook_secret": "hook", "memory_above": "25%", "disk_above": "10M", "running_longer_than": "2s"}
    with Receiver() as receiver:
        alice.gateway("secret", "set", "hook", stdin=receiver.url)
        job = alice.submit(command, resources={"gpu": 1, "memory": "200M"}, notify=notify)
        samples = alice.home / "jobs" / job / "samples.0"
        eventually(lambda: samples.exists() and samples.read_text(), "the first sample")
        eventually(lambda: 60 <= alice.status(job)["usage"]["peak_memory_mb"] < 200, "a sample with the block")
        alice.write("enough", "")
        ended = alice.wait(job)
        assert sorted(receiver.events) == ["disk_above", "memory_above", "running_longer_than", "succeeded"]
    assert ended["usage"]["gpu_utilization"] == 75
    shown = alice.gateway("status", job).stdout
    assert re.findall(r"^  (\w+)(?: \d)? +[▁-█]+ ", shown, re.MULTILINE) == ["CPU", "Memory", "Scratch", "GPU"]


def test_alerts_arrive_once_after_an_outage(alice):
    notify = {"webhook_secret": "hook", "email": "alice@localhost", "events": ["started", "failed"]}
    with Receiver() as receiver:
        receiver.status = 503
        alice.gateway("secret", "set", "hook", stdin=receiver.url)
        job = alice.submit("exit 3", notify=notify, image="none")
        waited = alice.gateway("wait", job, "--json", expect=1)
        assert waited.stderr.count("HTTP 503") == 1
        assert TOKEN not in waited.stdout + waited.stderr
        (ended,) = json.loads(waited.stdout)
        assert "MailUser=alice@localhost MailType=BEGIN,FAIL" in as_root(
            "scontrol", "show", "job", ended["slurm_job_id"]
        )
        receiver.status = 200
        for process in [alice.start("gateway", "sync") for _ in range(3)]:
            assert (*process.communicate(), process.returncode) == ("", "", 0)
        assert [body["event_id"] for body in receiver.bodies] == [f"{job}.started.1", f"{job}.failed.1"]
    assert list(Path(ended["folder"]).glob("samples*")) == []


def test_commands_need_no_environment_and_no_terminal(alice):
    program = alice.run("sh", "-c", "command -v gateway").stdout.strip()

    def bare(*arguments, expect=0):
        words = ("env", "-i", f"GATEWAY_HOME={alice.home}", program, *arguments)
        result = alice.run(*words, expect=expect, start_new_session=True)
        assert "\x1b" not in result.stdout + result.stderr
        return result

    job = bare("submit", alice.job_file("echo hello; exit 3")).stdout.strip()
    bare("wait", job, expect=1)
    assert bare("logs", job).stdout == "hello\n"
    assert bare("status", job).stdout.startswith(f"{job}  failed (exit 3)\n")
    assert job in bare("list").stdout
    bare("status", "no-such-job", expect=2)
    synced = bare("sync")
    assert (synced.stdout, synced.stderr) == ("", "")


def test_cron_runs_each_slot_once_through_a_kill_and_an_outage(new_user):
    bob = new_user("bob", home_name="100% state")
    bob.site(logs={"collect": True})
    other = "0 0 1 1 * true\n"
    bob.run("crontab", "-", stdin=other)
    try:
        line = bob.gateway("sync", "--install").stdout
        bob.gateway("sync", "--install")
        assert bob.run("crontab", "-l").stdout == other + line
        check_each_slot_runs_once(bob, "crontab")
    finally:
        bob.run("crontab", "-r")


def test_a_run_tells_of_a_failed_sample_from_its_node_while_the_others_run(alice):
    command = "[ $S != S2 ] || exit 3; until [ -e go ]; do sleep 1; done"
    steps = [{"name": "lanes", "matrix": {"S": ["S1", "S2"]}}, {"name": "report", "depends_on": "lanes"}]
    run = {"notify": {"webhook_secret": "hook"}, "defaults": {"image": "none", "command": command}, "jobs": steps}
    with Receiver(socket.gethostbyname("login")) as receiver:
        alice.gateway("secret", "set", "hook", stdin=receiver.url)
        lanes, report = alice.gateway("submit", alice.write("al.yaml", run)).stdout.split()
        (body,) = eventually(lambda: receiver.bodies, "the alert")
        assert re.search(rf"step lanes, task 1 \(S=S2\) failed.* code 3.* n\d.*logs {lanes} --task 1$", body["text"])
        alice.write("go", "")
        alice.gateway("wait", lanes, report, expect=1)
        alice.gateway("sync")
        assert receiver.bodies == [body]


def test_a_laptop_adds_a_schedule_that_keeps_its_own_files(laptop):
    laptop.write("word", "first")
    laptop.job_file("cat word; echo $DAY", schedule="@daily", params={"DAY": "${{ schedule.date }}"})
    laptop.gateway("schedule", "add", "job.yaml", "--no-install")
    laptop.write("word", "second")
    laptop.gateway("validate", "job.yaml")
    laptop.gateway("prune", "--older-than", "0")
    (slot,) = laptop.json("schedule", "backfill", "job", "--from", "2020-02-29", "--to", "2020-02-29", "--wait")
    assert laptop.logs(slot["run_id"]) == "first2020-02-29\n"
    assert laptop.json("schedule", "list")[0]["slots"] == [slot]
