from pathlib import Path

import pytest
from click.testing import CliRunner

from gateway import Gateway, InputError
from gateway.cli.app import gateway as app

PROJECT = '[project]\nrequires-python = ">=3.13"\ndependencies = ["numpy>=2", "rich; os_name == \'posix\'"]\n'


def started(files):
    for name, text in files.items():
        Path(name).write_text(text, encoding="utf-8")
    CliRunner().invoke(app, ["init"], catch_exceptions=False)
    (spec,) = Gateway().validate("job.yaml")
    return spec


def test_a_dockerfile_comes_first():
    spec = started({"Dockerfile": "FROM busybox\n", "requirements.txt": "numpy\n"})
    assert (Path(spec.build.dockerfile).name, spec.command) == ("Dockerfile", None)


def test_requirements_and_the_likeliest_program():
    spec = started({"requirements.txt": "numpy\n", "data.py": "", "train.py": "", "pyproject.toml": "[tool.ruff]"})
    assert (spec.name, spec.command) == ("work", "python train.py")
    assert "requirements.txt" in str(spec.build.requirements)


@pytest.mark.parametrize("text", [PROJECT, "\ufeff" + PROJECT.replace("\n", "\r\n")], ids=["plain", "from Windows"])
def test_a_pyproject_gives_the_packages_and_the_python(text):
    spec = started({"pyproject.toml": text, "it's #1.py": "", "setup.py": ""})
    assert (spec.image, list(spec.build.pip)) == ("python:3.13-slim", ["numpy>=2", "rich; os_name == 'posix'"])
    assert spec.command == """python 'it'"'"'s #1.py'"""


def test_an_empty_folder_gets_a_job_that_runs():
    assert started({}).command == "python --version"


@pytest.mark.parametrize(("name", "words"), [("job.yaml", "is there already"), ("pyproject.toml", "cannot be read")])
def test_nothing_is_overwritten_or_guessed(name, words):
    with pytest.raises(InputError, match=words):
        started({name: "mine"})
    assert [(file.name, file.read_text()) for file in Path().iterdir()] == [(name, "mine")]
