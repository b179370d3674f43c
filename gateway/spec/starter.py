"""Writes a first job file that fits a folder."""

import json
import re
import shlex
import sys
import tomllib
from pathlib import Path

from gateway.errors import InputError, Problem
from gateway.spec.document import read_text

_USUAL_PROGRAMS = ("train.py", "main.py", "run.py", "app.py")
_NOT_PROGRAMS = re.compile(r"setup\.py|conftest\.py|noxfile\.py|_.*|test_.*")
_RESOURCES = """resources:
  cpu: 2
  memory: 4G
  # gpu: 1
  timeout: 1h
"""


def starter_job(folder: Path) -> str:
    lines = [f"name: {_as_yaml(folder.name.strip() or 'job')}"]
    dockerfile = next((name for name in ("Dockerfile", "Containerfile") if (folder / name).is_file()), None)
    if dockerfile:
        lines += [f"build: {{dockerfile: {dockerfile}}}", "# command: python train.py    # Without one, its CMD runs."]
    else:
        packages, python = _project(folder / "pyproject.toml")
        lines.append(f"image: python:{python}-slim")
        if (folder / "requirements.txt").is_file():
            lines.append("build: {requirements: requirements.txt}")
        elif packages:
            lines += ["build:", "  pip:    # From pyproject.toml", *(f"    - {_as_yaml(each)}" for each in packages)]
        else:
            lines.append("# build: {pip: [numpy]}    # No list of packages was found. Name yours here.")
        lines.append(f"command: {_as_yaml(_command(folder))}")
    return "\n".join([*lines, _RESOURCES])


def _project(file: Path) -> tuple[list[str], str]:
    """Takes the project's dependencies, and this Python's version unless it asks for another."""
    minor = sys.version_info.minor
    try:
        project = tomllib.loads(read_text(file)).get("project", {}) if file.is_file() else {}
        packages, wanted = [str(each) for each in project.get("dependencies", ())], project.get("requires-python", "")
        for sign, version, patch in re.findall(r"(>=|==|~=|<=|<)\s*3\.([0-9]+)(\.[1-9])?", wanted):
            bound = int(version) - (sign == "<" and not patch)
            minor = bound if sign in ("==", "~=") else (max if sign == ">=" else min)(minor, bound)
    except (tomllib.TOMLDecodeError, AttributeError, TypeError) as error:
        raise InputError(Problem(str(file), "", f"cannot be read ({error}). Mend it, or move it away.")) from None
    return packages, f"3.{minor}"


def _command(folder: Path) -> str:
    names = sorted(file.name for file in folder.glob("*.py") if not _NOT_PROGRAMS.fullmatch(file.name))
    program = next((name for name in (*_USUAL_PROGRAMS, *names) if name in names), None)
    return f"python {shlex.quote(program)}" if program else "python --version"


def _as_yaml(text: str) -> str:
    is_plain = re.fullmatch(r"\w[\w .=<>~!,+/-]*", text) and text.lower() != "null"
    return text if is_plain else json.dumps(text.encode(errors="replace").decode(), ensure_ascii=False)
