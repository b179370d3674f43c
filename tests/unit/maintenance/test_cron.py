"""The line that runs sync, with stand-ins for crontab and for the gateway's install."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from gateway import Gateway, GatewayError

CRONTAB = '[ "$1" = -l ] || exec cat > {0}/table; cat {0}/table || ! echo no crontab for you'


def program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes a version of a shared install, and points the name on PATH at it."""
    program(tmp_path / "bin/crontab", CRONTAB.format(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")

    def make(version, text=None, *, linked=True):
        text = text or f'echo {version} "$@"'
        monkeypatch.setattr(sys, "executable", str(program(tmp_path / version / "python", text)))
        if linked:
            (tmp_path / "bin/gateway").unlink(missing_ok=True)
            (tmp_path / "bin/gateway").symlink_to(program(tmp_path / version / "gateway", text))

    return make


def as_cron(line):
    return subprocess.run(["/bin/sh", "-c", line.split(" ", 5)[5]], env={}, capture_output=True, text=True).stdout


def test_the_line_follows_the_link_to_a_new_install(install, tmp_path):
    install("v1")
    line = Gateway().install_sync()
    install("v2")
    assert as_cron(line) == "v2 sync --stay 4m\n"
    assert Gateway().install_sync() + "\n" == (tmp_path / "table").read_text()


def test_any_command_mends_the_script_of_an_install_that_is_gone(install):
    install("v1", linked=False)
    line = Gateway().install_sync()
    Path(sys.executable).unlink()
    install("v2", linked=False)
    Gateway().list_volumes()
    assert as_cron(line) == "v2 -P -m gateway sync --stay 4m\n"


def test_a_library_path_is_kept_and_what_cannot_run_is_not_installed(install, monkeypatch, tmp_path):
    monkeypatch.setenv("LD_LIBRARY_PATH", "/opt/it's lib")
    monkeypatch.setenv("ONLY_IN_THE_SHELL", "1")
    install("v1", '[ "$ONLY_IN_THE_SHELL" ] || { echo no libpython >&2; exit 127; }')
    with pytest.raises(GatewayError, match="fails in cron's bare environment: no libpython"):
        Gateway().install_sync()
    assert not (tmp_path / "table").exists()
    install("v2", 'echo "$LD_LIBRARY_PATH"')
    assert as_cron(Gateway().install_sync()) == "/opt/it's lib\n"


def test_with_neither_table_both_causes_are_named(install, tmp_path):
    program(tmp_path / "bin/crontab", "echo You are not allowed >&2; exit 1")
    program(tmp_path / "bin/scrontab", "echo scrontab is disabled >&2; exit 1")
    with pytest.raises(GatewayError, match=r"(?s)not allowed.*is disabled.*by other means"):
        Gateway().install_sync()
