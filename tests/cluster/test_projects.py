"""Projects of uv and pixi, from `gateway init` to a result."""

import re
import urllib.request

import pytest

from tests.cluster.harness import as_root

pytestmark = pytest.mark.pulls

INDEX = "http://packages.test/simple"
PYPROJECT = """
[project]
name = "proj"
dynamic = ["version"]
requires-python = ">=3.12"
dependencies = ["cowsay"]
scripts = {fit = "proj.train:main"}
[dependency-groups]
more = ["setuptools"]
[build-system]
requires = ["hatchling", "hatch-vcs"]
build-backend = "hatchling.build"
[tool.hatch]
version = {source = "vcs"}
build.hooks.vcs = {version-file = "src/proj/_version.py"}
"""
TRAIN = """
import importlib.metadata, sys
from proj._version import version

def main():
    print(version, importlib.metadata.version("cowsay"), f"3.{sys.version_info.minor}")

if __name__ == "__main__":
    main()
"""


def tagged_package(user, pyproject):
    for name, text in {"pyproject.toml": pyproject, "src/proj/__init__.py": "", "src/proj/train.py": TRAIN}.items():
        user.write(name, text)
    user.write(".gitignore", "_version.py\n.venv\n.pixi\n*.lock\njob.yaml\n")
    git = "git -c user.name=a -c user.email=a@example.org"
    user.run("sh", "-ec", f"git init -q; git add .; {git} commit -qm one; git tag v1.2.0")


def locked_by_uv(user):
    """The lock names an older cowsay than the index would give."""
    tagged_package(user, PYPROJECT)
    as_root("/opt/gateway/bin/python", "-m", "zipfile", "-e", uv_wheel(user), user.root / "uv")
    (uv,) = (user.root / "uv").glob("*/scripts/uv")
    uv.chmod(0o755)
    user.run(uv, "lock", "--default-index", INDEX, "--upgrade-package", "cowsay==6.0", "--no-cache")
    (user.folder / "src/proj/_version.py").unlink(missing_ok=True)


def uv_wheel(user):
    name = re.search(r'href="(.*?\.whl)', urllib.request.urlopen(f"{INDEX}/uv/").read().decode())[1]
    return urllib.request.urlretrieve(f"{INDEX}/uv/{name}", user.root / "uv.whl")[0]


def test_a_uv_project(alice):
    alice.keep_images()
    locked_by_uv(alice)
    alice.gateway("init")
    assert "Its image would be built" in alice.gateway("submit", "job.yaml", "--dry-run").stdout
    assert alice.gateway("run", "job.yaml").stdout == "1.2.0 6.0 3.13\n"

    alice.write("src/proj/train.py", TRAIN.replace("print(", "print('edited', "))
    alice.write("pyproject.toml", PYPROJECT + "[tool.ruff]\nline-length = 100\n")
    again = alice.gateway("run", "job.yaml", "--command", "fit")
    assert (again.stdout, "Building" in again.stderr) == ("edited 1.2.0 6.0 3.13\n", False)

    alice.write("pyproject.toml", PYPROJECT.replace('["cowsay"]', '["cowsay", "editables"]'))
    assert "pyproject.toml has changed" in alice.gateway("submit", "job.yaml", "--dry-run").stdout
    assert 'run "uv lock"' in alice.gateway("submit", "job.yaml", expect=1).stderr


def test_one_more_dependency_fetches_nothing_else(alice, mirror):
    alice.keep_images()
    alice.environment |= {"PIP_INDEX_URL": f"{mirror.url}/simple", "PIP_TRUSTED_HOST": "127.0.0.1"}
    for packages in (["cowsay"], ["cowsay", "editables"]):
        mirror.asked.clear()
        alice.gateway(
            "image",
            "build",
            alice.job_file("true", image="python:3.13-slim", build={"pip": packages}),
            "--rebuild-image",
        )
    assert [path.split("/")[2] for path in mirror.asked if path.endswith(".whl")] == ["editables"]


def test_a_uv_project_from_a_laptop(alice, laptop):
    locked_by_uv(alice)
    as_root("cp", "-aT", alice.folder, laptop.folder)
    laptop.gateway("init")
    assert laptop.gateway("run", "job.yaml").stdout == "1.2.0 6.0 3.13\n"


def test_a_pixi_project_on_login_and_from_a_laptop(alice, laptop):
    alice.install("pixi")
    settings = f"""
        [tool.pixi.workspace]
        channels = ["http://packages.test/conda-forge"]
        platforms = ["linux-64"]
        conda-pypi-map = {{}}
        pypi-options = {{index-url = "{INDEX}"}}
        [tool.pixi.pypi-dependencies]
        proj = {{path = ".", editable = true}}
        [tool.pixi.activation]
        env = {{GREETING = "hello"}}
        """
    tagged_package(alice, PYPROJECT.replace('"cowsay"', '"cowsay<6.1"') + settings)
    alice.run("pixi", "lock", env={"PIXI_CACHE_DIR": str(alice.root / "pixi")})
    alice.run("rm", "-rf", ".pixi", "src/proj/_version.py")
    as_root("cp", "-aT", alice.folder, laptop.folder)
    for user in (alice, laptop):
        user.gateway("init")
        assert user.gateway("run", "job.yaml").stdout == "1.2.0 6.0 3.12\n"
    assert alice.gateway("run", "job.yaml", "--command", "echo $GREETING").stdout == "hello\n"
