import shutil
import signal
import time
from pathlib import Path

import pytest


def doctor(user, *flags, **options):
    return {check["name"]: check for check in user.json("doctor", *flags, **options)}


def failed(checks):
    return [name for name, check in checks.items() if check["status"] == "failed"]


def states(user):
    return [state for _, _, state in user.slurm_jobs()]


@pytest.mark.core
def test_a_sound_set_up_passes_with_no_registry(alice):
    alice.write("config/gateway/config.yaml", {"queue": "short", "resources": {"gpu": 99}})
    checks = doctor(alice, "--run", env={"XDG_CONFIG_HOME": str(alice.folder / "config")})
    assert {check["status"] for check in checks.values()} == {"ok"}
    assert 'in queue "short"' in checks["trial job"]["detail"]
    assert list(checks)[-1] == "container"
    assert [*alice.home.glob("doctor*"), *alice.home.glob("images/*")] == []


def test_a_state_folder_that_nodes_cannot_see(alice):
    local = f"/tmp/{alice.root.name}"
    checks = doctor(alice, "--run", env={"GATEWAY_HOME": local}, expect=1)
    shutil.rmtree(local)
    assert failed(checks) == ["shared files"]
    assert "GATEWAY_HOME" in checks["shared files"]["cure"]


def test_nodes_without_apptainer(alice):
    on_login_only = Path(f"/tmp/{alice.root.name}/apptainer")
    on_login_only.parent.mkdir()
    on_login_only.symlink_to(shutil.which("apptainer"))
    alice.site(apptainer={"path": str(on_login_only)})
    checks = doctor(alice, "--run", expect=1)
    shutil.rmtree(on_login_only.parent)
    assert failed(checks) == ["container"]
    assert checks["container"]["cure"].startswith("Install Apptainer on the compute nodes")


def test_a_job_that_waits_is_cancelled_on_timeout_and_on_ctrl_c(alice):
    alice.wrap("sbatch", 'exec "$real" --begin=now+1hour "$@"')
    assert failed(doctor(alice, "--run", "--timeout", "1s", expect=1)) == ["trial job"]
    assert states(alice) == ["CANCELLED"]
    with alice.start("gateway", "doctor", "--run") as process:
        assert any(line.startswith("Submitted") for line in process.stderr)
        time.sleep(2)  # It lets go of its locks between that line and the wait.
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
    assert (process.returncode, states(alice)) == (130, ["CANCELLED", "CANCELLED"])


def test_no_accounting_and_no_account(alice):
    alice.wrap("sacct", "echo 'sacct: error: Connection refused' >&2; exit 1")
    alice.wrap("scontrol", '"$real" "$@" | sed s/UserName=alice/UserName=other/')
    checks = doctor(alice, "--run", expect=1)
    assert failed(checks) == ["queues", "accounting", "account"]
    assert "sacctmgr add user alice" in checks["account"]["cure"]
    assert states(alice) == []
