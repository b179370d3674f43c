"""A secret reaches the program, and nothing else."""

import subprocess
import uuid
from pathlib import Path

import pytest

from tests.cluster.harness import as_root


@pytest.mark.core
def test_a_canary_is_found_in_the_container_alone(alice):
    canary = f"canary-{uuid.uuid4().hex}"
    value = f"{canary} 'a' \"b\" $c `d`\r\nsecond line\n"
    alice.gateway("secret", "set", "my-token", stdin=value)
    command = 'printf %s "$TOKEN" > got; until [ -e go ]; do sleep 0.1; done'
    submitted = alice.gateway("submit", alice.job_file(command, secrets={"TOKEN": "my-token"}))
    alice.until_file("got")
    job = alice.status("job")
    on_node = alice.run(
        "srun", "-w", job["nodes"][0], "sh", "-c", "cat /proc/*/cmdline; grep -rs . /tmp /dev/shm; :"
    ).stdout
    assert "job.sbatch" in on_node
    alice.write("go", "")
    assert alice.settled("job")["state"] == "succeeded"

    assert (alice.folder / "got").read_bytes() == value.encode()
    archived = as_root("sacct", "-j", job["slurm_job_id"], "--batch-script")
    environment = as_root("sacct", "-j", job["slurm_job_id"], "--env-vars")
    assert "my-token" in archived
    assert "PATH=" in environment
    shown = [alice.gateway(*arguments).stdout for arguments in (("status", "job", "--json"), ("render", "job.yaml"))]
    assert canary not in "".join([submitted.stderr, on_node, archived, environment, *shown])
    holders = subprocess.run(["grep", "-rl", canary, alice.home, "/var/log/cluster"], capture_output=True, text=True)
    (file,) = map(Path, holders.stdout.split())
    assert (file, file.stat().st_mode & 0o777) == (alice.home / "secrets/my-token", 0o600)


def test_a_missing_secret_is_refused_and_a_removed_one_fails_the_launch(alice):
    assert (
        "gateway secret set TOKEN"
        in alice.gateway("submit", alice.job_file("true", secrets=["TOKEN"]), expect=2).stderr
    )
    alice.gateway("secret", "set", "TOKEN", stdin="one line\n")
    assert alice.json("secret", "list") == ["TOKEN"]
    assert alice.output_of('echo "[$TOKEN]"', secrets=["TOKEN"]) == "[one line]\n"
    job = alice.submit("true", secrets=["TOKEN"], start_at="now+1h")
    alice.gateway("secret", "remove", "TOKEN")
    alice.run("scontrol", "update", f"job={alice.status(job)['slurm_job_id']}", "StartTime=now")
    assert alice.wait(job)["reason"] == "launch_failed"
