"""Chooses the files of a folder that a Dockerfile copies."""

import glob
import os
import posixpath
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from pathspec import PathSpec

from gateway.errors import InputError
from gateway.spec.document import read_text

_WILDCARDS = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class BuildContext:
    def __init__(self, folder: Path, dockerfile: Path, left_out: Collection[Path]) -> None:
        self.folder = folder
        self._left_out = {os.path.relpath(path, folder) for path in left_out}
        own = Path(f"{dockerfile}.dockerignore")
        file = own if own.is_file() else folder / ".dockerignore"
        lines = [line.strip() for line in read_text(file).split("\n")] if file.is_file() else []
        rules = [_anchored(line) for line in lines if line.strip("!") and not line.startswith("#")]
        try:
            self._ignored = PathSpec.from_lines("gitignore", [rule + below for rule in rules for below in ("", "/**")])
        except ValueError as error:
            raise InputError.at(file, f"{error}. Correct that line.") from None
        self._tops_of_exceptions = [rule.split("/")[1] for rule in rules if rule.startswith("!")]

    def select(self, pattern: str, files: set[str], excluded: str = "") -> list[str]:
        """Returns the paths that match, and adds all that they hold to `files`. Raises `ValueError`.

        `excluded` is as `exclusion` makes it.
        """
        name = posixpath.normpath(f"/{pattern}").lstrip("/") or "."
        found = sorted(glob.glob(name, root_dir=self.folder, include_hidden=True))
        matches = [each for each in found if self._take_except(each, files, excluded)]
        if not (matches or glob.has_magic(name) or (found and excluded)):
            cause = "is left out by .dockerignore" if found else f"is not in {self.folder}"
            raise ValueError(
                f"{pattern} {cause}. Check the path, or set build.context to the folder that it starts at."
            )
        return matches

    def _take_except(self, name: str, files: set[str], excluded: str) -> bool:
        if not excluded:
            return self._take(name, files)
        real, held = self.real(name), set[str]()
        if not (self.folder / real).is_dir() and re.fullmatch(excluded, f"./{posixpath.basename(name)}"):
            return False
        is_taken = self._take(name, held)
        inner = {each: posixpath.relpath(each, real) for each in held}
        files.update(each for each in held if each == real or not re.fullmatch(excluded, f"./{inner[each]}"))
        return is_taken

    def _take(self, name: str, files: set[str]) -> bool:
        """A link on the way to a source is followed, unlike one inside a folder."""
        inner = self.real(name)
        if inner.partition("/")[0] == ".." or not os.path.exists(self.folder / inner):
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
            top = name.partition("/")[0]
            if wanted or any(each == top or glob.has_magic(each) for each in self._tops_of_exceptions):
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


def exclusion(patterns: Iterable[str]) -> str:
    """Makes one regular expression of `--exclude`, for Python and for find. It matches paths like ./a/b in a source."""

    def translate(piece: re.Match[str]) -> str:
        if piece[0] in _WILDCARDS or len(piece[0]) > 1:
            return _WILDCARDS.get(piece[0], piece[0])
        return "\\" * (piece[0] in r".^$+{}()|[\\") + piece[0]

    pieces = [re.sub(r"\*\*/?|\[\^?[\w.-]+\]|.", translate, _anchored(each)[1:]) for each in patterns]
    try:
        return re.compile(rf"\./({'|'.join(pieces)})(/.*)?").pattern if pieces else ""
    except re.error as error:
        raise ValueError(f"--exclude is not a pattern ({error.msg}). Correct it.") from None
