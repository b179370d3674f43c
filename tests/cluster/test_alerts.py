"""Alerts, samples and cron. No GPU is real: nvidia-smi is a stand-in."""

import json
import re
from pathlib import Path

from tests.cluster.harness import as_root, eventually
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


def test_cron_runs_the_installed_line(new_user):
    bob = new_user("bob", home_name="100% state")
    bob.site(logs={"collect": True})
    other = "0 0 1 1 * true\n"
    bob.run("crontab", "-", stdin=other)
    try:
        with Receiver() as receiver:
            bob.gateway("secret", "set", "hook", stdin=receiver.url)
            bob.submit("true", image="none", notify={"webhook_secret": "hook"})
            line = bob.gateway("sync", "--install").stdout
            bob.gateway("sync", "--install")
            assert bob.run("crontab", "-l").stdout == other + line
            assert f"GATEWAY_SITE_CONFIG={bob.root}/site.yaml " in line
            bob.run("crontab", "-", stdin="* " + line.partition(" ")[2])
            assert eventually(lambda: receiver.events, "cron to sync") == ["succeeded"]
    finally:
        bob.run("crontab", "-r")
