"""The files that a Dockerfile may copy."""

import glob
import os
import posixpath
from collections.abc import Collection
from pathlib import Path

from pathspec import PathSpec

from gateway.errors import InputError, Problem
from gateway.spec.document import read_text


class BuildContext:
    def __init__(self, folder: Path, dockerfile: Path, left_out: Collection[Path]) -> None:
        self.folder, self._left_out = folder, {os.path.relpath(path, folder) for path in left_out}
        own = Path(f"{dockerfile}.dockerignore")
        file = own if own.is_file() else folder / ".dockerignore"
        lines = [line.strip() for line in read_text(file).split("\n")] if file.is_file() else []
        rules = [_anchored(line) for line in lines if line.strip("!") and not line.startswith("#")]
        try:
            self._ignored = PathSpec.from_lines("gitignore", [rule + below for rule in rules for below in ("", "/**")])
        except ValueError as error:
            raise InputError(Problem(str(file), "", f"{error}. Correct that line.")) from None
        self._exceptions = [rule[2:] for rule in rules if rule.startswith("!")]

    def select(self, pattern: str, files: set[str]) -> list[str]:
        """Returns the paths that match, and adds all that they hold to `files`. Raises `ValueError`."""
        name = posixpath.normpath(f"/{pattern}").lstrip("/") or "."
        found = sorted(glob.glob(name, root_dir=self.folder, include_hidden=True))
        matches = [each for each in found if self._take(each, files)]
        if not matches and not glob.has_magic(name):
            cause = "is left out by .dockerignore" if found else f"is not in {self.folder}"
            raise ValueError(
                f"{pattern} {cause}. Check the path, or set build.context to the folder that it starts at."
            )
        return matches

    def _take(self, name: str, files: set[str]) -> bool:
        """A link on the way to a source is followed, unlike one inside a folder."""
        top, real = os.path.realpath(self.folder), os.path.realpath(self.folder / name)
        inner = os.path.relpath(real, top)
        if inner.startswith("../") or inner == ".." or not os.path.exists(real):
            raise ValueError(f"{name} is a link that leads out of {self.folder}. Copy the file there, or mount it.")
        return not (name != inner and self._ignored.match_file(name)) and self._walk(inner, files)

    def real(self, name: str) -> str:
        return os.path.relpath(os.path.realpath(self.folder / name), os.path.realpath(self.folder))

    def _walk(self, name: str, files: set[str]) -> bool:
        path = self.folder / name
        wanted = name == "." or not self._ignored.match_file(name)
        if name in self._left_out:
            return False
        if path.is_dir() and not path.is_symlink():
            if wanted or any(_may_hold(name, exception) for exception in self._exceptions):
                inner = [self._walk(posixpath.normpath(f"{name}/{each}"), files) for each in os.listdir(path)]
                wanted = wanted or any(inner)
        elif not (path.is_file() or path.is_symlink()):
            return False
        if wanted:
            files.add(name)
        return wanted


def _anchored(line: str) -> str:
    """Unlike git, Docker matches every pattern from the top."""
    return "!" * line.startswith("!") + "/" + posixpath.normpath("/" + line.removeprefix("!").strip()).lstrip("/")


def _may_hold(folder: str, exception: str) -> bool:
    first = exception.partition("/")[0]
    return glob.has_magic(first) or first == folder.partition("/")[0]
