"""Projects of uv and pixi: what is installed, and which edits call for a build."""

from pathlib import Path

import pytest

from tests.unit.images.test_recipes import recipe_of, write

PYPROJECT = """
[project]
name = "proj"
description = "One"
dependencies = ["a"]
[build-system]
requires = ["hatchling"]
[tool.ruff]
line-length = 80
[tool.hatch.build]
packages = ["src/proj"]
"""
UV_LOCK = """
[[package]]
name = "proj"
source = { editable = "." }
optional-dependencies = { gpu = [] }
dev-dependencies = { lint-all = [] }
[[package]]
name = "copied"
source = { directory = "libs/copied" }
"""
PIXI = '[environments]\ncuda = []\n[tasks]\ngo = "one"\n[dependencies]\npython = "3.12"\n'


@pytest.fixture(autouse=True)
def project(isolated):
    write({"pyproject.toml": PYPROJECT, "uv.lock": UV_LOCK, "src/proj/train.py": "a", "libs/copied/b.py": "a"})
    write({"pixi.toml": PIXI, "pixi.lock": "version: 6\n"})


@pytest.mark.parametrize(
    ("tool", "file", "old", "new", "builds"),
    [
        ("uv", "src/proj/train.py", "a", "b", False),
        ("uv", "pyproject.toml", "80", "120", False),
        ("uv", "pyproject.toml", '"One"', '"Two" # Note', False),
        ("uv", "pyproject.toml", '["a"]', '["b"]', True),
        ("uv", "pyproject.toml", "src/proj", "proj", True),
        ("uv", "uv.lock", "gpu", "cuda", True),
        ("uv", "libs/copied/b.py", "a", "b", True),
        ("pixi", "pixi.toml", '"one"', '"two"', False),
        ("pixi", "pixi.toml", "3.12", "3.13", True),
        ("pixi", "pixi.lock", "6", "7", True),
    ],
)
def test_only_what_installs_something_calls_for_a_build(tool, file, old, new, builds):
    before = recipe_of(image="busybox", build={tool: "."}).key()
    Path(file).write_text(Path(file).read_text().replace(old, new))
    assert (recipe_of(image="busybox", build={tool: "."}).key() != before) == builds


@pytest.mark.parametrize(
    ("build", "label"),
    [
        ({"uv": "."}, "uv sync"),
        ({"uv": ".", "groups": ["gpu", "Lint_all"]}, "uv sync --no-default-groups --extra=gpu --group=lint-all"),
        ({"pixi": ".", "groups": "cuda"}, "pixi install -e cuda"),
    ],
)
def test_groups_choose_from_the_lock(build, label):
    assert recipe_of(image="busybox", build=build).steps[1].label == label


@pytest.mark.parametrize(
    ("build", "error"),
    [
        ("{uv: src}", 'build.uv: work/src has no uv.lock. Run "uv lock"'),
        ("{uv: ., groups: gpus}", 'build.groups: uv.lock has no extra or group "gpus". Did you mean "gpu"?'),
        ("{pixi: ., groups: cpu}", 'build.groups: pixi.toml has no environment "cpu"'),
        ("{pixi: ., groups: [cuda, default]}", "pixi installs one environment"),
        ("{pip: [a], groups: gpu}", "build.groups: are for"),
    ],
)
def test_a_faulty_choice(errors_of, build, error):
    (line,) = errors_of(f"build: {build}")
    assert error in line


@pytest.mark.parametrize(("script", "builds"), [("hatch_build.py", True), ("other.py", False)])
def test_the_sources_of_a_package_that_compiles_count(script, builds):
    write({script: "", "src/proj/kernel.cu": "1"})
    before = recipe_of(image="busybox", build={"uv": "."}).key()
    write({"src/proj/kernel.cu": "2"})
    assert (recipe_of(image="busybox", build={"uv": "."}).key() != before) == builds


def test_a_name_may_be_both_an_extra_and_a_group():
    write({"uv.lock": UV_LOCK.replace("lint-all", "gpu") + "metadata = { provides-extras = 3 }"})
    assert (
        recipe_of(image="busybox", build={"uv": ".", "groups": "gpu"})
        .steps[1]
        .label.endswith("--extra=gpu --group=gpu")
    )
