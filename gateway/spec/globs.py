"""What the glob of a matrix means.

A pattern is compiled here into steps, one for each name of a path. `Glob.matches` follows them at submission, and
`runtime/sweep/glob.sh` on a node, so neither Python's rules nor those of a node's shell and locale have a say.
"""

import os
import posixpath
import re
import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Self

from gateway.errors import InputError
from gateway.spec.sections import MAX_TASKS

_ANY_DEPTH = "**"
_CLASS = r"\[:\w+:\]"
_WILDCARD = re.compile(rf"(\*+|\?|\[[!^]?+(?:{_CLASS}|.)(?:{_CLASS}|[^\]])*+\])", re.DOTALL)
_MEMBER = re.compile(rf"({_CLASS})|(.)(?:-(.))?", re.DOTALL)
_CLASSES = {
    "[:alnum:]": string.ascii_letters + string.digits,
    "[:alpha:]": string.ascii_letters,
    "[:blank:]": " \t",
    "[:digit:]": string.digits,
    "[:lower:]": string.ascii_lowercase,
    "[:punct:]": string.punctuation,
    "[:space:]": string.whitespace,
    "[:upper:]": string.ascii_uppercase,
    "[:xdigit:]": string.hexdigits,
}
# The expressions are matched against bytes. In UTF-8 only the later bytes of a character lie between 0x80 and 0xBF.
_LATER_BYTES = "[\udc80-\udcbf]*"
_ANY_CHARACTER = "[^\udc80-\udcbf]" + _LATER_BYTES
_BEYOND_ASCII = "[\udcc0-\udcff]" + _LATER_BYTES
_ASCII = frozenset(map(chr, range(1, 128)))
# Inside brackets, Python and POSIX read these differently.
_SPECIAL_IN_BRACKETS = frozenset("\\[]^-")


@dataclass(frozen=True)
class Glob:
    """The search starts in `folder`, which has to exist. `prefix` stands for that folder in each match."""

    folder: str
    prefix: str
    steps: tuple[str, ...]
    """Each is `**`, `=NAME`, or a regular expression that starts with `^` and means the same to Python and POSIX."""

    @classmethod
    def compile(cls, folder: str, pattern: str, prefix: str = "") -> Self:
        """Raises a ValueError, with the cause and the cure, for a pattern that has no clear meaning."""
        if re.search(r"\{[^{}]*(,|\.\.)[^{}]*\}", _WILDCARD.sub("*", pattern)):
            raise ValueError("has braces, which a glob does not expand. Use * or [...], and [{] for a brace itself.")
        fixed = fixed_part(pattern)
        names = re.split("/+", pattern.removeprefix(fixed).lstrip("/"))
        names += ["*"] * (names[-1] == _ANY_DEPTH)
        return cls(posixpath.join(folder, fixed), prefix + fixed, tuple(map(_step, names)))

    @property
    def can_be_read(self) -> bool:
        return os.path.isdir(self.folder) and os.access(self.folder, os.R_OK | os.X_OK)

    def matches(self) -> list[str]:
        """Sorts them by their bytes. It stops at one more than a sweep may have, and refuses an unreadable folder."""
        root, found = os.path.join(os.fsencode(self.folder), b""), set()
        for path in _walk(root, [step.encode(errors="surrogateescape") for step in self.steps]):
            found.add(path.removeprefix(root))
            if len(found) > MAX_TASKS:
                break
        return [self.prefix + path.decode(errors="surrogateescape") for path in sorted(found) if path]


def fixed_part(pattern: str) -> str:
    """Returns the folders that come before the first wildcard, with their last slash."""
    folders, slash, _ = _WILDCARD.split(pattern.rstrip("/") or "/")[0].rpartition("/")
    return folders + slash


def _step(name: str) -> str:
    if name == _ANY_DEPTH:
        return name
    pieces = _WILDCARD.split(name)
    if len(pieces) == 1:
        return f"={name}"
    return "^" + "".join(_wildcard(each) if at % 2 else _literal(each) for at, each in enumerate(pieces)) + "$"


def _literal(text: str) -> str:
    return re.sub(r"[\\.\[\](){}*+?^$|]", r"\\\g<0>", text)


def _wildcard(text: str) -> str:
    if not text.startswith("["):
        return _ANY_CHARACTER if text == "?" else ".*"
    negated = text[1] in "!^"
    members = {member for found in _MEMBER.findall(text[1 + negated : -1]) for member in _members(*found)}
    if not negated:
        return _one_of(members)
    if not members <= _ASCII:
        raise ValueError(f"has {text}, but only ASCII characters can be ruled out. List those that may match.")
    return _one_of(set(_ASCII - members), _BEYOND_ASCII)


def _members(named: str, first: str, last: str) -> Sequence[str]:
    if named:
        if named not in _CLASSES:
            raise ValueError(f"has {named}, which is no class of characters. Use one of {', '.join(_CLASSES)}.")
        return _CLASSES[named]
    if last and not first <= last <= "\x7f":
        raise ValueError(f"has {first}-{last}, which is no rising range of ASCII characters. List them one by one.")
    return [chr(code) for code in range(ord(first), ord(last or first) + 1)]


def _one_of(characters: set[str], *others: str) -> str:
    plain = characters & _ASCII - _SPECIAL_IN_BRACKETS
    runs = (list(run) for is_in, run in groupby(sorted(_ASCII), plain.__contains__) if is_in)
    ranges = "".join(f"{run[0]}-{run[-1]}" if run[1:] else run[0] for run in runs)
    return f"({'|'.join([*[f'[{ranges}]'] * bool(ranges), *map(_literal, sorted(characters - plain)), *others])})"


def _walk(folder: bytes, steps: Sequence[bytes], above: Sequence[bytes] = ()) -> Iterator[bytes]:
    """`folder` ends with a slash. `above` are those that `**` has come through, to which a link must not lead back."""
    step, rest = steps[0], steps[1:]
    if step != b"=" and not os.access(folder, os.X_OK if step.startswith(b"=") else os.R_OK | os.X_OK):
        if os.path.isdir(folder) and not folder.endswith(b"/lost+found/"):
            cure = "Make it readable, or leave it out of the pattern."
            raise InputError(f"The glob looks in {os.fsdecode(folder)}, which cannot be read. {cure}")
        return
    if step == _ANY_DEPTH.encode():
        yield from _walk(folder, rest)
        above = [*above, folder]
        for path in (folder + name for name in _names_in(folder, hidden=False)):
            if os.path.isdir(path) and not any(os.path.samefile(path, each) for each in above):
                yield from _walk(path + b"/", steps, above)
        return
    if step.startswith(b"="):
        names = [step[1:]] if os.path.lexists(folder + step[1:]) else []
    else:
        fits = re.compile(step, re.DOTALL).fullmatch
        names = list(filter(fits, _names_in(folder, hidden=step.startswith(rb"^\."))))
    for name in names:
        if not rest:
            yield folder + name
        elif os.path.isdir(folder + name):
            yield from _walk(folder + name + b"/", rest)


def _names_in(folder: bytes, *, hidden: bool) -> list[bytes]:
    try:
        return [name for name in os.listdir(folder) if hidden or not name.startswith(b".")]
    except (FileNotFoundError, NotADirectoryError):
        return []
