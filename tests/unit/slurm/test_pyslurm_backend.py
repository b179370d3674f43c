"""What a user is told when pyslurm cannot be used."""

import sys
from importlib import metadata

import pytest

from gateway.errors import GatewayError, SlurmUnavailableError
from gateway.slurm.pyslurm_backend import PyslurmBackend
from gateway.slurm.tools import SlurmTools


@pytest.fixture
def failure(tmp_path, monkeypatch):
    def with_pyslurm(version, source="", timeout=60):
        def installed(name):
            if version is None:
                raise metadata.PackageNotFoundError(name)
            return version

        (tmp_path / "sinfo").write_text("#!/bin/sh\necho slurm-wlm 24.05.4\n")
        (tmp_path / "sinfo").chmod(0o755)
        (tmp_path / "pyslurm.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr(metadata, "version", installed)
        with pytest.raises(GatewayError) as caught:
            PyslurmBackend(SlurmTools(str(tmp_path), timeout)).jobs()
        return caught.value

    return with_pyslurm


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
