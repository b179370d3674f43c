"""How answers get back from the child that runs pyslurm, and what a user is told when it cannot be used."""

import sys
from importlib import metadata

import pytest

from gateway.errors import GatewayError, SlurmUnavailableError
from gateway.slurm.pyslurm_backend import PyslurmBackend
from gateway.slurm.tools import SlurmRefusedError, SlurmTools


@pytest.fixture
def backend(tmp_path, monkeypatch):
    def with_pyslurm(version, source="", timeout=60):
        def installed(name):
            if version is None:
                raise metadata.PackageNotFoundError(name)
            return version

        commands = {"sinfo": "echo slurm-wlm 24.05.4", "scontrol": f'echo "$@" >>{tmp_path}/told'}
        for name, script in commands.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)
        (tmp_path / "pyslurm.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr(metadata, "version", installed)
        return PyslurmBackend(SlurmTools(str(tmp_path), timeout))

    return with_pyslurm


@pytest.fixture
def failure(backend):
    def of_jobs(*arguments, **options):
        with pytest.raises(GatewayError) as caught:
            backend(*arguments, **options).jobs()
        return caught.value

    return of_jobs


@pytest.mark.parametrize(
    ("version", "source", "cause"),
    [
        (None, "", "pyslurm is not installed"),
        ("25.11.2", "", "pyslurm 25.11.2 does not fit Slurm 24.05.4"),
        ("24.5.1", "raise ImportError('undefined symbol: x')", "pyslurm does not load (undefined symbol: x)"),
        ("24.5.1", "import os; os._exit(7)", "pyslurm crashed (pyslurm exited with 7)"),
    ],
)
def test_an_unusable_pyslurm_is_not_an_outage(failure, version, source, cause):
    error = failure(version, source)
    assert not isinstance(error, SlurmUnavailableError)
    assert (error.exit_code, str(error)) == (
        2,
        f'slurm.backend is "pyslurm", but {cause}. Install pyslurm 24.5.x, built against this Slurm, '
        f'for {sys.executable}, or set slurm.backend to "commands" in the site file.',
    )


def test_a_call_that_hangs_is_an_outage(failure):
    error = failure("24.5.1", "import time; time.sleep(600)", timeout=2)
    assert (type(error), str(error)) == (SlurmUnavailableError, "Slurm gave pyslurm no answer within 2 seconds.")


# It knows only job 7, which an operator has held, and which has had two attempts.
STAND_IN = """
import os
from types import SimpleNamespace

print("a banner")


class RPCError(Exception):
    pass


class Job(SimpleNamespace):
    def __init__(self, id, **fields):
        super().__init__(id=id, user_id=os.getuid(), state="PENDING", steps={}, **fields)

    def __getattr__(self, name):
        return None

    def cancel(self):
        if self.id != 7:
            raise RPCError("Socket timed out" if self.id == 9 else "Invalid job id specified")

    hold = release = cancel


def attempts(wanted, connection):
    times = [time for time in (100, 200) if time <= wanted.get("end_time", time)]
    return {7: Job(7, submit_time=time) for time in times}


Jobs = SimpleNamespace(load=lambda: {7: Job(7, state_reason="JobHeldAdmin", allocated_nodes="n[1-2]")})
db = SimpleNamespace(Connection=SimpleNamespace(open=object), JobFilter=dict, Jobs=SimpleNamespace(load=attempts))
"""


def test_rows_come_back_from_the_child(backend):
    slurm = backend("24.5.1", STAND_IN)
    assert [(row.slurm_id, row.reason, row.nodes) for row in slurm.jobs()] == [("7", "JobHeldAdmin", ("n1", "n2"))]
    assert slurm.jobs("8") == []
    assert [(row.slurm_id, row.submit) for row in slurm.accounting(["7"])] == [("7", 100), ("7", 200)]


def test_a_refusal_and_an_outage_come_back_from_the_child(backend):
    slurm = backend("24.5.1", STAND_IN)
    slurm.cancel(["7", "8"])
    with pytest.raises(SlurmRefusedError, match=r"^Slurm refused: Invalid job id specified for job 8$"):
        slurm.release(["7", "8"])
    with pytest.raises(SlurmUnavailableError, match=r"^Slurm did not answer: Socket timed out$"):
        slurm.cancel(["9"])


def test_scontrol_does_only_what_pyslurm_cannot(backend, tmp_path):
    slurm = backend("24.5.1", STAND_IN)
    slurm.release(["7"])
    slurm.hold(["7"])
    slurm.release(["7_1"])
    assert (tmp_path / "told").read_text() == "uhold 7\nrelease 7_1\n"
