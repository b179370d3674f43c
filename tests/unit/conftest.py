"""Every test gets its own home, site file and current folder."""

import os
from pathlib import Path

import pytest

from gateway import Gateway
from gateway.errors import InputError


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    for name in ("home", "etc", "work"):
        (tmp_path / name).mkdir()
    for name in [name for name in os.environ if name.startswith(("GATEWAY_", "XDG_"))]:
        monkeypatch.delenv(name)
    (tmp_path / "etc/site.yaml").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "home/.config"))
    monkeypatch.setenv("GATEWAY_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("GATEWAY_SITE_CONFIG", str(tmp_path / "etc/site.yaml"))
    monkeypatch.chdir(tmp_path / "work")


@pytest.fixture
def site_file(tmp_path):
    return tmp_path / "etc/site.yaml"


@pytest.fixture
def personal_file(tmp_path):
    path = tmp_path / "home/.config/gateway/config.yaml"
    path.parent.mkdir(parents=True)
    return path


@pytest.fixture
def job_file():
    """Writes job.yaml: the given lines, then a name and an image unless `bare`."""

    def write(text="", *, bare=False):
        Path("job.yaml").write_text(text if bare else f"{text}\nname: demo\nimage: busybox\n", encoding="utf-8")
        return "job.yaml"

    return write


@pytest.fixture
def spec_of(job_file):
    def read(text="", overrides=None, *, bare=False):
        (spec,) = Gateway().validate(job_file(text, bare=bare), overrides=overrides)
        return spec

    return read


@pytest.fixture
def errors_of(spec_of, tmp_path):
    """The lines of the refusal, with paths relative to the test's folder."""

    def read(*args, **kwargs):
        with pytest.raises(InputError) as caught:
            spec_of(*args, **kwargs)
        return str(caught.value).replace(f"{tmp_path}/", "").splitlines()

    return read
