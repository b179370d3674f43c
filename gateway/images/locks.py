"""Reads a project of uv or pixi: the files that its install needs, and the arguments that choose from its lock."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from gateway.errors import FieldError, InputError, suggest
from gateway.images.package_files import PackageFiles
from gateway.spec.document import read_text, read_toml, table_at

_LOCAL_IN_PIXI = re.compile(r"""(?m)^- pypi: ["']?((?![\w+]+://)[^\n"']+)""")


def read_uv(folder: Path, groups: Sequence[str], files: PackageFiles) -> list[str]:
    lock = _lock(folder, "uv", files)
    locked = read_toml(lock)
    files.add_if_there(folder, "pyproject.toml", "uv.toml", ".python-version")
    offered = {"--extra": set[str](), "--group": set(table_at(locked, "manifest", "dependency-groups"))}
    for package in _listed(locked, "package"):
        for kind, text in table_at(package, "source").items():
            if kind == "virtual":
                files.add_if_there(files.existing(str(text), folder, str(lock)), "pyproject.toml")
            elif kind in ("editable", "directory", "path"):
                files.add_package(files.existing(str(text), folder, str(lock)), editable=kind == "editable")
            if kind in ("editable", "virtual"):
                offered["--group"].update(
                    table_at(package, "dev-dependencies"), table_at(package, "metadata", "requires-dev")
                )
                offered["--extra"].update(table_at(package, "optional-dependencies"))
                offered["--extra"].update(map(str, _listed(table_at(package, "metadata"), "provides-extras")))
    arguments = ["--all-packages"] if "members" in table_at(locked, "manifest") else []
    arguments += ["--no-default-groups"] if groups else []
    for name in (re.sub(r"[-_.]+", "-", each.lower()) for each in groups):
        if not (options := [f"{option}={name}" for option, names in offered.items() if name in names]):
            known = offered["--extra"] | offered["--group"]
            raise FieldError("groups", f'{lock.name} has no extra or group "{name}". {suggest(name, known)}')
        arguments += options
    return arguments


def read_pixi(folder: Path, groups: Sequence[str], files: PackageFiles) -> list[str]:
    lock = _lock(folder, "pixi", files)
    manifest = folder / ("pixi.toml" if (folder / "pixi.toml").is_file() else "pyproject.toml")
    if not manifest.is_file():
        raise FieldError("pixi", f"{folder} has neither a pixi.toml nor a pyproject.toml. Check the path.")
    files.add(manifest)
    settings = table_at(read_toml(manifest), *(() if manifest.name == "pixi.toml" else ("tool", "pixi")))
    for text in _LOCAL_IN_PIXI.findall(read_text(lock)):
        path = files.existing(text, folder, str(lock))
        files.add_package(path, editable=_is_editable(settings, folder, path))
    files.in_place = True  # Its activation names the project's folder.
    for feature in (settings, *table_at(settings, "feature").values()):
        for table in (feature, *table_at(feature, "target").values()):
            files.add_if_there(folder, *map(str, _listed(table_at(table, "activation"), "scripts")))
    if groups[1:]:
        raise FieldError("groups", "names several, and pixi installs one environment. Keep one.")
    known = {"default", *table_at(settings, "environments")}
    if groups and groups[0] not in known:
        raise FieldError("groups", f'{manifest.name} has no environment "{groups[0]}". {suggest(groups[0], known)}')
    return [groups[0] if groups else "default"]


def _listed(table: Mapping[str, object], key: str) -> list[object]:
    """What is no list is left for the tool itself to refuse."""
    return found if isinstance(found := table.get(key), list) else []


def _is_editable(table: object, folder: Path, path: Path) -> bool:
    if not isinstance(table, dict):
        return False
    if table.get("editable") is True and isinstance(table.get("path"), str):
        return (folder / str(table["path"])).resolve() == path.resolve()
    return any(_is_editable(each, folder, path) for each in table.values())


def _lock(folder: Path, tool: str, files: PackageFiles) -> Path:
    if not (lock := folder / f"{tool}.lock").is_file():
        raise FieldError(tool, f'{folder} has no {lock.name}. Run "{tool} lock" there, or name the folder that has it.')
    if re.search(r"(?m)^<<<<<<< ", read_text(lock)):
        raise InputError.at(lock, f'holds a conflict of a merge. Resolve it, and run "{tool} lock".')
    files.add(lock)
    return lock
