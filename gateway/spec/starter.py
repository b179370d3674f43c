"""Writes a first job file that fits a folder. It refers to the project's files, and copies no list from them."""

import json
import re
import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jinja2 import Template

from gateway.spec.document import read_text, read_toml, table_at

Build = dict[str, Any]

_USUAL_PROGRAMS = ("train", "main", "run", "app", "__main__", "cli")
_NOT_PROGRAMS = re.compile(r"setup|conftest|noxfile|versioneer|tasks|hubconf|_(?!_main__).*|test_.*")
_NOT_PACKAGES = re.compile(r"\..*|tests?|docs?|venv|env|build|node_modules")
_DOCKERFILES = ("Dockerfile", "Containerfile", "[!.]*/Dockerfile", "docker/*/Dockerfile", "docker/*[Dd]ockerfile*")
_PYTHON_BOUND = re.compile(r"(>=|==|~=|<=|<|\^|=)\s*3\.([0-9]+)(\.[1-9])?")


def starter_job(folder: Path) -> tuple[str, list[str]]:
    """Returns its text, and notes on what it has passed over."""
    pyproject = read_toml(folder / "pyproject.toml") if (folder / "pyproject.toml").is_file() else {}
    environments, notes = dict(_environments(folder, pyproject)), []
    source, build = next(iter(environments.items()), ("", {}))
    is_installed = "pip" in build or bool(build.keys() & {"uv", "pixi"} and "build-system" in pyproject)
    commands = list(dict.fromkeys(_commands(folder, pyproject, is_installed=is_installed)))
    if "dockerfile" in build and re.search(
        r"(?im)^\s*(CMD|ENTRYPOINT)\s(?!.*\b(ba)?sh\W*$)", read_text(folder / source)
    ):
        commands = []
    elif not commands:
        commands = ["python --version"]
    for what, found in (("environment comes from", list(environments)), ("command is", commands)):
        if others := found[1:]:
            notes.append(f'The {what} "{found[0]}". Passed over: {", ".join(others[:8])}{", ..." * bool(others[8:])}.')
    if "pixi" in build and not (folder / "pixi.lock").is_file():
        notes.append('There is no pixi.lock yet. Run "pixi lock" first.')
    text = Path(__file__).with_suffix(".yaml.j2").read_text(encoding="utf-8")
    template: Template = Template(text, trim_blocks=True, keep_trailing_newline=True)
    needs_conda = "conda" in build and not shutil.which("micromamba")
    image = "condaforge/miniforge3" if needs_conda else f"python:3.{_python_minor(folder, pyproject)}-slim"
    fields = {"name": folder.name.strip() or "job", "image": image, "build": _with_git(folder, source, build)}
    return template.render(fields, command=next(iter(commands), None), as_yaml=_as_yaml), notes


def _environments(folder: Path, pyproject: dict[str, Any]) -> Iterator[tuple[str, Build]]:
    """Yields each file that describes one, with its `build`. The most exact comes first."""

    def has(name: str) -> bool:
        return (folder / name).is_file()

    package = next((name for name in ("setup.py", "pyproject.toml") if has(name)), "")
    is_package = has("setup.py") or "project" in pyproject or "poetry" in table_at(pyproject, "tool")
    own = {"pip": ["-e ."]} if is_package else {}
    dockerfiles = [str(file.relative_to(folder)) for each in _DOCKERFILES for file in sorted(folder.glob(each))]
    dockerfiles = [name for name in dockerfiles if has(name) and not name.endswith("ignore")]
    yield from ((f"{tool}.lock", {tool: "."}) for tool in ("uv", "pixi") if has(f"{tool}.lock"))
    yield from ((name, {"dockerfile": name}) for name in dockerfiles if "/" not in name)
    for name in filter(has, ("environment.yml", "environment.yaml")):
        yield name, {"conda": name, **own}
    if has("requirements.txt"):
        yield "requirements.txt", {"requirements": "requirements.txt", **own}
    if not has("pixi.lock") and (has("pixi.toml") or "pixi" in table_at(pyproject, "tool")):
        yield "pixi.toml" if has("pixi.toml") else "tool.pixi", {"pixi": "."}
    if own and not any(map(has, ("uv.lock", "requirements.txt", "environment.yml", "environment.yaml"))):
        yield package, own
    yield from ((name, _from_subfolder(folder, name)) for name in dockerfiles if "/" in name)


def _from_subfolder(folder: Path, dockerfile: str) -> Build:
    """It is built from its own folder if only that has what it copies."""
    before = r"(?:^\s*(?:COPY|ADD)\s+(?:--(?!from)\S+\s+)*|--mount=type=bind,source=)"
    sources = re.findall(rf"(?im){before}(\w[\w./-]*)[\s,]", read_text(folder / dockerfile))
    own = (folder / dockerfile).parent
    is_own = any((own / name).exists() and not (folder / name).exists() for name in sources)
    return {"dockerfile": dockerfile} | ({"context": str(own.relative_to(folder))} if is_own else {})


def _with_git(folder: Path, source: str, build: Build) -> Build:
    """A slim image lacks it, and a package that comes from a repository needs it."""
    is_needed = source and "dockerfile" not in build and (folder / source).is_file()
    return (
        {"apt": ["git"], **build}
        if is_needed and re.search(r"git\+\w+:|\{ git =", read_text(folder / source))
        else build
    )


def _python_minor(folder: Path, pyproject: dict[str, Any]) -> int:
    """Takes the version that the project pins, or else this Python's, as far as the project allows it."""
    pins = (read_text(file) for name in (".python-version", "runtime.txt") if (file := folder / name).is_file())
    if pinned := re.search(r"(?m)^[^#\d]*3\.([0-9]{1,2})", "\n".join(pins)):
        return int(pinned[1])
    wanted = [
        table_at(pyproject, "project").get("requires-python"),
        table_at(pyproject, "tool", "poetry", "dependencies").get("python"),
    ]
    for file in filter(Path.is_file, (folder / "setup.py", folder / "setup.cfg")):
        wanted += re.findall(r"python_requires\s*=(.*)", read_text(file))
    minor = sys.version_info.minor
    for sign, version, patch in _PYTHON_BOUND.findall(str(wanted)):
        bound = int(version) - (sign == "<" and not patch)
        is_floor = sign in (">=", "^") or (sign == "~=" and not re.search(rf"~=\s*3\.{version}\.", str(wanted)))
        minor = max(minor, bound) if is_floor else min(minor, bound) if sign in ("<", "<=") else bound
    return minor


def _commands(folder: Path, pyproject: dict[str, Any], *, is_installed: bool) -> Iterator[str]:
    """Yields the likeliest first: the usual names, the package's commands, and then any program at the top."""
    declared = [*table_at(pyproject, "project", "scripts"), *table_at(pyproject, "tool", "poetry", "scripts")]
    declared = list(map(shlex.quote, declared)) if is_installed else []
    nearby = (
        file for pattern in ("*.py", "*/*.py", "src/*/*.py") for file in sorted(folder.glob(pattern)) if file.is_file()
    )
    programs = [path for path in (file.relative_to(folder) for file in nearby) if _may_be_program(path)]
    for usual in _USUAL_PROGRAMS:
        if usual in declared:
            yield usual
        elif usual != "train":  # A package's own command beats any guess but that one.
            yield from declared
        yield from (_command_for(folder, path, is_installed) for path in programs if path.stem == usual)
    yield from (_command_for(folder, path, is_installed) for path in programs if "train" in path.stem.split("_"))
    tops = [path for path in programs if len(path.parts) == 1]
    tops.sort(key=lambda path: b"__main__" not in (folder / path).read_bytes())
    yield from (_command_for(folder, path, is_installed) for path in tops)


def _may_be_program(path: Path) -> bool:
    return not (_NOT_PROGRAMS.fullmatch(path.stem) or any(map(_NOT_PACKAGES.fullmatch, path.parts[:-1])))


def _command_for(folder: Path, path: Path, is_installed: bool) -> str:
    """A module of a package may import its neighbours, which works only under -m."""
    parts = path.with_suffix("").parts[path.parts[0] == "src" and len(path.parts) > 2 :]
    is_importable = parts[0] != "src" and (is_installed or path.parts[0] != "src") and all(map(str.isidentifier, parts))
    if path.parent.parts and is_importable and (folder / path.parent / "__init__.py").is_file():
        return f"python -m {'.'.join(parts).removesuffix('.__main__')}"
    return f"python {shlex.quote(str(path))}"


def _as_yaml(value: str | list[str]) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_as_yaml, value))}]"
    is_plain = re.fullmatch(r"[\w.][\w .=<>~!,+/-]*", value) and value.lower() != "null"
    return value if is_plain else json.dumps(value.encode(errors="replace").decode(), ensure_ascii=False)
