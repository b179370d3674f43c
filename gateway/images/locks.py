"""Reads a project of uv or pixi: the files that its install needs, and the arguments that choose from its lock."""

import re
from collections.abc import Sequence
from pathlib import Path

from gateway.errors import FieldError, InputError, suggest
from gateway.images.package_files import PackageFiles
from gateway.spec.document import read_text, read_toml, table_at

_LOCAL_IN_PIXI = re.compile(r"""(?m)^- pypi: ["']?((?![\w+]+://)[^\n"']+)""")


def read_uv(folder: Path, groups: Sequence[str], files: PackageFiles) -> list[str]:
    lock = _lock(folder, "uv", files)
    locked = read_toml(lock)
    files.add_if_there(folder, "pyproject.toml", "uv.toml", ".python-version")
    known: dict[str, str] = {}
    packages = locked.get("package")
    for package in packages if isinstance(packages, list) else ():
        for kind, text in table_at(package, "source").items():
            if kind in ("editable", "virtual", "directory", "path"):
                path = files.existing(str(text), folder, str(lock))
                if kind == "virtual":
                    files.add_if_there(path, "pyproject.toml")
                else:
                    files.add_package(path, editable=kind == "editable")
            if kind in ("editable", "virtual"):
                known |= dict.fromkeys(table_at(package, "dev-dependencies"), "--group")
                known |= dict.fromkeys(table_at(package, "metadata", "requires-dev"), "--group")
                known |= dict.fromkeys(table_at(package, "metadata").get("provides-extras", ()), "--extra")
                known |= dict.fromkeys(table_at(package, "optional-dependencies"), "--extra")
    known |= dict.fromkeys(table_at(locked, "manifest", "dependency-groups"), "--group")
    arguments = ["--all-packages"] * ("members" in table_at(locked, "manifest")) + ["--no-default-groups"] * bool(
        groups
    )
    for name in (re.sub(r"[-_.]+", "-", each.lower()) for each in groups):
        if name not in known:
            raise FieldError("groups", f'{lock.name} has no extra or group "{name}". {suggest(name, known)}')
        arguments.append(f"{known[name]}={name}")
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
    for table in (settings, *table_at(settings, "feature").values(), *table_at(settings, "target").values()):
        files.add_if_there(folder, *map(str, table_at(table, "activation").get("scripts", ())))
    if groups[1:]:
        raise FieldError("groups", "names several, and pixi installs one environment. Keep one.")
    known = {"default", *table_at(settings, "environments")}
    if groups and groups[0] not in known:
        raise FieldError("groups", f'{manifest.name} has no environment "{groups[0]}". {suggest(groups[0], known)}')
    return [groups[0] if groups else "default"]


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
