"""Collects the files of a project that pip, conda, uv and pixi will open."""

import os
import re
import urllib.parse
from collections.abc import Collection, Iterator
from pathlib import Path

from gateway.errors import InputError
from gateway.spec.document import read_document, read_text
from gateway.store.folders import text_if_any
from gateway.store.project_files import project_files

_BY_PRODUCT = re.compile(r"(^|/)(__pycache__|\.pixi|\.venv|[^/]*\.egg-info)(/|$)")
_PACKAGING = re.compile(r"pyproject\.toml|setup\.(py|cfg)|requirements.*\.(txt|in)")
_BUILD_SCRIPT = re.compile(r"(hatch_|pdm_)?build\.py|CMakeLists\.txt|meson\.build|Cargo\.(toml|lock)")
_SOURCE_SUFFIX = re.compile(r"(?i)\.([ch](c|h|pp|xx)?|cuh?|hip|pyx|px[di]|rs|f(90)?|in|proto|cmake|j2|tpl)")
_INCLUDE = re.compile(r"(?:-[rc]|--requirement|--constraint)[=\s]*(.+)")
_LOCAL = re.compile(
    r"(?P<editable>-e|--editable)?(?:-f|--find-links|[\w.\[\],-]+\s*@)?[=\s]*"
    r"(?:file:(?://)?(?P<url>[^\s;#]+?)|(?P<path>[.~/][^;]*?|[^\s:;]+\.(?:whl|zip|tar\.gz)|\w[\w.-]*/[^\s:;]*?))"
    r"(?:\[[\w,. -]*\])?(?:#\S*)?\s*(?:;.*|\s--hash.*)?"
)


def files_of_package(folder: Path, left_out: Collection[Path]) -> Iterator[Path]:
    files = map(Path, project_files(folder, left_out))
    return (file for file in files if not _BY_PRODUCT.search(str(file.relative_to(folder))))


def _is_compiled(package: Path) -> bool:
    """Its build makes modules, which are then in the image and not in the base folder."""
    has_extensions = re.search("ext_modules|cmdclass", text_if_any(package / "setup.py"))
    return bool(has_extensions) or any(map(_BUILD_SCRIPT.fullmatch, os.listdir(package)))


def _is_compilers_input(file: Path) -> bool:
    return bool(_BUILD_SCRIPT.fullmatch(file.name) or _SOURCE_SUFFIX.fullmatch(file.suffix))


class PackageFiles:
    def __init__(self, left_out: Collection[Path]) -> None:
        self.files: set[Path] = set()
        self.packages: dict[Path, bool] = {}
        """It says of each local package's folder whether that is editable."""
        self.in_place = False
        """Something knows a file by its absolute path, which the build must then keep."""
        self.left_out = left_out

    def requirements(self, file: Path, start: Path) -> None:
        if file not in self.files:
            self.add(file)
            for number, line in enumerate(read_text(file).split("\n"), 1):
                self.line(line, f"{file}:{number}", file.parent, start)

    def environment(self, file: Path) -> None:
        self.add(file)
        document = read_document(file)
        wanted = document.data.get("dependencies") if isinstance(document.data, dict) else None
        if not isinstance(wanted, list):
            raise InputError(document.problem((), 'lists no "dependencies". Write it as "conda env export" does.'))
        for each in wanted:
            if isinstance(each, dict) and isinstance(each.get("pip"), list):
                for line in each["pip"]:
                    self.line(str(line), str(file), file.parent, file.parent)

    def line(self, text: str, place: str, beside: Path, start: Path) -> None:
        """pip looks for another list beside this one, and for a package where it was started."""
        text = re.sub(r"(^|\s)#.*|\\$", "", text).strip()
        if (included := _INCLUDE.fullmatch(text)) and "://" not in text:
            self.requirements(self.existing(included[1].removeprefix("file:"), beside, place), start)
        elif local := _LOCAL.fullmatch(text):
            path = self.existing(local["path"] or urllib.parse.unquote(local["url"]), start, place)
            self.add_package(path, editable=bool(local["editable"]))

    def add_package(self, path: Path, *, editable: bool) -> None:
        """The job imports an editable package's code from where it lies, so only its packaging counts."""
        self.add(path)
        if not path.is_dir():
            return
        self.packages[path] = editable and self.packages.get(path, True)
        self.in_place |= editable
        if editable:
            self.add_if_there(path, *filter(_PACKAGING.fullmatch, os.listdir(path)))
            self.files.update(file for file in path.glob("requirements/*") if file.is_file())
            if _is_compiled(path):
                self.files.update(filter(_is_compilers_input, files_of_package(path, self.left_out)))
        else:
            self.files.update(files_of_package(path, self.left_out))

    def add_if_there(self, folder: Path, *names: str) -> None:
        for path in (Path(os.path.normpath(folder / name)) for name in names):
            if path.is_file():
                self.add(path)

    def existing(self, text: str, start: Path, place: str) -> Path:
        text = os.path.expanduser(text.strip("\"'"))
        self.in_place |= os.path.isabs(text)
        path = Path(os.path.abspath(start / text))
        if not os.path.exists(path):
            raise InputError.at(place, f"{path} does not exist. Check the path, or name a package instead.")
        return path

    def add(self, path: Path) -> None:
        self.files.add(path)
        if path.is_symlink():
            self.in_place |= os.path.isabs(os.readlink(path))
            self.add(Path(os.path.normpath(path.parent / os.readlink(path))))
