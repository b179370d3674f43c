"""A secret reaches the program, and nothing else."""

import subprocess
import uuid
from pathlib import Path

import pytest

from tests.cluster.harness import as_root, eventually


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
    assert alice.output_of('echo "[$TOKEN]" | tr a-z A-Z', secrets=["TOKEN"]) == "[ONE LINE]\n"
    job = alice.submit("true", secrets=["TOKEN"], start_at="now+1h")
    alice.gateway("secret", "remove", "TOKEN")
    alice.run("scontrol", "update", f"job={alice.status(job)['slurm_job_id']}", "StartTime=now")
    assert alice.wait(job)["reason"] == "launch_failed"


@pytest.mark.core
def test_a_secret_that_is_printed_is_masked_everywhere(alice):
    canary = f"canary-{uuid.uuid4().hex}"
    alice.gateway("secret", "set", "TOKEN", stdin=f"{canary}[*]")
    alice.gateway("secret", "set", "KEY", stdin=f"one {canary}\ntwo {canary}\n")
    alice.run("mkdir", "-m", "1777", "public")
    alice.site(paths={"public": str(alice.folder / "public")})
    prints = 'echo "$TOKEN" $KEY; echo "FATAL:   $TOKEN" >&2; exit 255'
    live = 'printf "50%% %.9s" "$TOKEN"; until [ -e go ]; do sleep 0.1; done; echo "${TOKEN#?????????}"'
    alice.write("job.sh", f"#!/bin/bash\n#SBATCH -o %j.txt\n{prints}\n")
    jobs = [
        {"name": "live", "command": live, "prepare": 'echo "$KEY" >&2'},
        {"name": "public", "visibility": "public"},
        {"name": "packed", "image": "none", "matrix": {"N": [0]}, "pack": True},
        {"name": "script", "script": "job.sh"},
        {"name": "unstarted", "command": ["nosuch"], "logs": {"collect": False}},
    ]
    defaults = {"image": "busybox", "command": prints, "secrets": ["TOKEN", "KEY"]}
    alice.gateway("submit", alice.write("run.yaml", {"defaults": defaults, "jobs": jobs}))
    eventually(lambda: "50% " in alice.logs("live"), "half a line")
    alice.write("go", "")
    reasons = [alice.wait(each["name"])["reason"] for each in jobs]
    assert reasons == [None, "exit_code", "exit_code", "exit_code", "launch_failed"]

    assert sorted(alice.logs("live").splitlines()) == ["", "***", "50% ***"]
    for job in (["public"], ["packed", "--task", "0"], ["script"]):
        assert sorted(alice.logs(*job).splitlines()) == ["*** *** ***", "FATAL:   ***"]
    assert [file.read_text() for file in alice.folder.glob("*.txt")] == ["*** *** ***\nFATAL:   ***\n"]
    holders = subprocess.run(["grep", "-rl", canary, alice.root], capture_output=True, text=True).stdout
    assert {Path(file).parent for file in holders.split()} == {alice.home / "secrets"}
