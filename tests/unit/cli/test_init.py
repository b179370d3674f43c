from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from gateway import Gateway, InputError
from gateway.cli.app import gateway as app

PROJECT = '[project]\nrequires-python = ">=3.13"\ndependencies = ["numpy>=2", "rich; os_name == \'posix\'"]\n'


def started(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")
    CliRunner().invoke(app, ["init"], catch_exceptions=False)
    (spec,) = Gateway().validate("job.yaml")
    return spec


def test_a_dockerfile_comes_first():
    spec = started({"Dockerfile": "FROM busybox\nCMD go\n", "requirements.txt": "numpy\n"})
    assert (Path(spec.build.dockerfile).name, spec.command) == ("Dockerfile", None)


def test_requirements_and_the_likeliest_program():
    spec = started({"requirements.txt": "numpy\n", "data.py": "", "train.py": "", "pyproject.toml": "[tool.ruff]"})
    assert (spec.name, spec.command) == ("work", "python train.py")
    assert "requirements.txt" in str(spec.build.requirements)


@pytest.mark.parametrize("text", [PROJECT, "\ufeff" + PROJECT.replace("\n", "\r\n")], ids=["plain", "from Windows"])
def test_a_pyproject_is_referred_to_and_gives_the_python(text):
    spec = started({"pyproject.toml": text, "it's #1.py": "", "setup.py": ""})
    assert (spec.image, list(spec.build.pip)) == ("python:3.13-slim", ["-e ."])
    assert spec.command == """python 'it'"'"'s #1.py'"""


PACKAGE = '[project]\nname = "proj"\n[build-system]\nrequires = ["hatchling"]\n'
MODULES = {"src/proj/__init__.py": "", "src/proj/train.py": ""}


@pytest.mark.parametrize(
    ("files", "build", "command"),
    [
        ({"uv.lock": "", "pyproject.toml": PACKAGE, **MODULES}, {"uv": "."}, "python -m proj.train"),
        ({"pixi.lock": "", "pixi.toml": "", "main.py": ""}, {"pixi": "."}, "python main.py"),
        ({"environment.yaml": "dependencies: []", "run.py": ""}, {"conda": "environment.yaml"}, "python run.py"),
        ({"setup.py": "", "src/train.py": ""}, {"pip": ["-e ."]}, "python src/train.py"),
        ({"docker/Dockerfile": "FROM a\nCMD b"}, {"dockerfile": "docker/Dockerfile"}, None),
        ({"pyproject.toml": PACKAGE + '[project.scripts]\nfit = "a:b"', "app.py": ""}, {"pip": ["-e ."]}, "fit"),
    ],
)
def test_each_kind_of_project(files, build, command):
    started(files)
    written = yaml.safe_load(Path("job.yaml").read_text())
    assert (written["build"], written.get("command")) == (build, command)


@pytest.mark.parametrize(
    ("name", "text", "minor"),
    [
        (".python-version", "3.9.18\n", 9),
        ("pyproject.toml", '[project]\nrequires-python = ">=3.8,<3.11"', 10),
        ("setup.py", 'setup(python_requires="~=3.10.2")', 10),
    ],
)
def test_the_projects_python(name, text, minor):
    assert started({name: text}).image == f"python:3.{minor}-slim"


def test_it_says_what_it_passed_over():
    for name in ("uv.lock", "requirements.txt", "train.py", "main.py"):
        Path(name).touch()
    said = CliRunner().invoke(app, ["init"], catch_exceptions=False).stderr
    assert '"uv.lock". Passed over: requirements.txt.' in said
    assert '"python train.py". Passed over: python main.py.' in said


def test_an_empty_folder_gets_a_job_that_runs():
    assert started({}).command == "python --version"


@pytest.mark.parametrize(("name", "words"), [("job.yaml", "is there already"), ("pyproject.toml", "cannot be read")])
def test_nothing_is_overwritten_or_guessed(name, words):
    with pytest.raises(InputError, match=words):
        started({name: "mine"})
    assert [(file.name, file.read_text()) for file in Path().iterdir()] == [(name, "mine")]
