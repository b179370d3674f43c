"""Writes a first job file that fits a folder."""

import json
import re
import shlex
import sys
import tomllib
from collections.abc import Mapping
from pathlib import Path

from jinja2 import Template

from gateway.errors import InputError
from gateway.spec.document import read_text

_USUAL_PROGRAMS = ("train.py", "main.py", "run.py", "app.py")
_NOT_PROGRAMS = re.compile(r"setup\.py|conftest\.py|noxfile\.py|_.*|test_.*")


def starter_job(folder: Path) -> str:
    text = Path(__file__).with_suffix(".yaml.j2").read_text(encoding="utf-8")
    template: Template = Template(text, trim_blocks=True, keep_trailing_newline=True)
    dockerfile = next((name for name in ("Dockerfile", "Containerfile") if (folder / name).is_file()), None)
    found = {"dockerfile": dockerfile} if dockerfile else _project(folder / "pyproject.toml")
    return template.render(found, folder=folder, command=_command(folder), as_yaml=_as_yaml)


def _project(file: Path) -> Mapping[str, object]:
    """Takes the project's dependencies, and this Python's version unless it asks for another."""
    minor = sys.version_info.minor
    try:
        project = tomllib.loads(read_text(file)).get("project", {}) if file.is_file() else {}
        packages, wanted = [str(each) for each in project.get("dependencies", ())], project.get("requires-python", "")
        for sign, version, patch in re.findall(r"(>=|==|~=|<=|<)\s*3\.([0-9]+)(\.[1-9])?", wanted):
            bound = int(version) - (sign == "<" and not patch)
            minor = bound if sign in ("==", "~=") else (max if sign == ">=" else min)(minor, bound)
    except (tomllib.TOMLDecodeError, AttributeError, TypeError) as error:
        raise InputError.at(file, f"cannot be read ({error}). Mend it, or move it away.") from None
    return {"packages": packages, "python": f"3.{minor}"}


def _command(folder: Path) -> str:
    names = sorted(file.name for file in folder.glob("*.py") if not _NOT_PROGRAMS.fullmatch(file.name))
    program = next((name for name in (*_USUAL_PROGRAMS, *names) if name in names), None)
    return f"python {shlex.quote(program)}" if program else "python --version"


def _as_yaml(text: str) -> str:
    is_plain = re.fullmatch(r"\w[\w .=<>~!,+/-]*", text) and text.lower() != "null"
    return text if is_plain else json.dumps(text.encode(errors="replace").decode(), ensure_ascii=False)
