"""Reads YAML or JSON into plain data, with every scalar kept as text and every line remembered."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, NoReturn

import yaml

from gateway.errors import InputError, Problem

MAX_BYTES = 16 * 1024 * 1024
MAX_DEPTH = 50
MAX_VALUES = 500_000

KeyPath = tuple[str | int, ...]
Files = Mapping[str, bytes]

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep. Flatten it."
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_SURROGATE_PAIR = re.compile(r"\\\\|\\u(d[89ab][0-9a-f]{2})\\u(d[c-f][0-9a-f]{2})", re.IGNORECASE)


class Blank(str):
    """An unquoted empty value or `null` means "not given" for a field, and is plain text for a variable."""


@dataclass
class Document:
    data: Any = None
    source: str = ""
    lines: dict[KeyPath, int] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    sources: dict[KeyPath, str] = field(default_factory=dict)
    """It has what came from another file than `source`."""
    files: Files = field(default_factory=dict)
    """These go into the folder of the job that the document describes."""

    def problem(self, path: KeyPath, message: str) -> Problem:
        """Places the problem on the line of `path`, or of the nearest thing that holds it."""
        known = path
        while known and known not in self.lines:
            known = known[:-1]
        source, line = self.sources.get(known, self.source), self.lines.get(known)
        return Problem(f"{source}:{line}" if line else source, format_path(path), message)

    def section(self, at: KeyPath) -> "Document":
        """Makes a document of what is at this path. Each value keeps its place."""
        inner = {path: path[len(at) :] for path in self.lines if path[: len(at)] == at}
        lines = {short: self.lines[path] for path, short in inner.items()}
        sources = {short: self.sources.get(path, self.source) for path, short in inner.items()}
        data = value_at(self.data, at)
        return Document(None if isinstance(data, Blank) else data, self.source, lines, sources=sources)


def format_path(path: KeyPath) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part[:80]}" for part in path).removeprefix(".")


def value_at(data: Any, path: Sequence[str | int]) -> Any:
    """Returns None where the path leads nowhere."""
    try:
        return reduce(getitem, path, data)
    except (LookupError, TypeError):
        return None


def read_document(path: Path) -> Document:
    return parse_document(read_text(path), str(path))


def read_toml(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError.at(path, f"cannot be read ({error}). Mend it, or move it away.") from None


def table_at(data: Any, *path: str) -> dict[str, Any]:
    """Whatever is no mapping reads as an empty one."""
    return found if isinstance(found := value_at(data, path), dict) else {}


def read_text(path: Path) -> str:
    return decoded(read_bytes(path), str(path))


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as stream:
            return read_stream(stream, str(path))
    except OSError as error:
        raise InputError.at(path, f"cannot be read ({error.strerror}). Check the path.") from None


def read_stream(stream: BinaryIO, source: str) -> bytes:
    raw = stream.read(MAX_BYTES + 1)
    if len(raw) > MAX_BYTES:
        raise InputError.at(source, "is larger than 16 MB. Keep data in files of its own, and mount them.")
    return raw


def decoded(raw: bytes, source: str) -> str:
    """Reads UTF-8, UTF-16 or UTF-32, with or without a byte-order mark, and makes its newlines plain."""
    try:
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError.at(f"{source}:{line}", "is not UTF-8 text. Save the file as UTF-8.") from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def script_text(raw: bytes) -> str:
    """Unlike a job file, a script may hold bytes that are not UTF-8. Broken UTF-16 gives no text at all."""
    try:
        text = raw.decode(json.detect_encoding(raw), "surrogateescape").lstrip("\ufeff")
    except UnicodeError:
        return ""
    return text.replace("\r\n" if "\n" in text else "\r", "\n")


def is_script(raw: bytes, source: str) -> bool:
    """To YAML a first line with #! is a comment, so a job file may have one too."""
    text = script_text(raw)
    looks_like_one = re.match(r"#!(?!.*\bgateway\s+\w)", text) or re.search("(?m)^#SBATCH ", text)
    if not looks_like_one or source.endswith((".yaml", ".yml", ".json")):
        return False
    with suppress(InputError, UnicodeError):
        data = parse_document(text, source).data
        return not (isinstance(data, dict) and data.keys() & {"name", "image", "command", "jobs"})
    return True


def parse_document(text: str, source: str) -> Document:
    if text.lstrip().startswith("{"):
        text = _SURROGATE_PAIR.sub(_as_one_escape, text)
    try:
        return _Builder(yaml.parse(text, Loader=_LOADER), source).build()
    except yaml.MarkedYAMLError as error:
        raise InputError(_syntax_problem(error, text, source)) from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        message = "holds a control character. Remove it, or check that this is a text file."
        raise InputError.at(f"{source}:{line}", message) from None


def _as_one_escape(match: re.Match[str]) -> str:
    """JSON spells an emoji as two escapes, which YAML refuses."""
    if not match[1]:
        return match[0]
    return f"\\U{ord(bytes.fromhex(match[1] + match[2]).decode('utf-16-be')):08x}"


def _syntax_problem(error: yaml.MarkedYAMLError, text: str, source: str) -> Problem:
    lines = text.rstrip("\n").split("\n")
    # An unclosed quote or bracket is noticed lines after its cause.
    unclosed = error.context_mark and re.search("quoted|flow|simple key", error.context or "")
    mark = error.context_mark if unclosed else error.problem_mark
    index = min(mark.line if mark else 0, len(lines) - 1)
    # Some builds of libyaml have a limit of their own, which their look-ahead reaches before ours.
    if "nesting depth" in (error.problem or ""):
        return Problem(f"{source}:{index + 1}", "", _TOO_DEEP)
    if re.match(r" *\t", lines[index]):
        cure = "Indent with spaces, not tabs."
    elif lines[index].startswith("```"):
        cure = "Remove the ``` lines, which belong to Markdown."
    elif pasted := [at for at in range(max(0, index - 1), index + 1) if re.search("(^ *|:)\xa0", lines[at])]:
        index, cure = pasted[0], "Replace the non-breaking space on this line with a plain one."
    else:
        cure = 'Check the indentation and brackets, and quote a value that holds ": " or starts with a symbol.'
    return Problem(f"{source}:{index + 1}", "", f"is not valid YAML ({error.problem}). {cure}")


class _Anchored(NamedTuple):
    value: Any
    values: int
    characters: int
    depth: int


class _Builder:
    """Builds from the parser's events, so that a limit stops the work as soon as it is crossed."""

    def __init__(self, events: Iterator[yaml.Event], source: str) -> None:
        self._events = events
        self._document = Document(None, source)
        self._anchors: dict[str, _Anchored] = {}
        self._values = self._characters = self._deepest = 0

    def build(self) -> Document:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                value = self._node(event, ())
                if isinstance(value, Blank):
                    continue
                if self._document.data is not None:
                    self._refuse(event, (), 'is a second YAML document. Keep one, and list several jobs under "jobs:".')
                self._document.data, self._document.lines[()] = value, _line(event)
        return self._document

    def _node(self, event: yaml.Event, path: KeyPath) -> Any:
        assert isinstance(event, yaml.NodeEvent)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, path)
        if not event.anchor:
            return self._value(event, path)
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = 0
        value = self._value(event, path)
        depth = self._deepest - len(path)
        self._anchors[event.anchor] = _Anchored(value, self._values - values, self._characters - characters, depth)
        self._deepest = max(deepest, self._deepest)
        return value

    def _value(self, event: yaml.Event, path: KeyPath) -> Any:
        tag = getattr(event, "tag", None)
        if tag and tag != "tag:yaml.org,2002:str":
            self._refuse(event, path, 'starts with "!", which YAML reads as a tag. Put the value in quotes.')
        if isinstance(event, yaml.ScalarEvent):
            self._count(event, path, 1, len(event.value), 0)
            return Blank(event.value) if not (event.style or tag) and event.value in _NULLS else event.value
        self._count(event, path, 1, 0, 0)
        return self._mapping(path) if isinstance(event, yaml.MappingStartEvent) else self._sequence(path)

    def _alias(self, event: yaml.AliasEvent, path: KeyPath) -> Any:
        anchored = self._anchors.get(event.anchor or "")
        if anchored is None:
            self._refuse(event, path, f'no anchor "&{event.anchor}" ends above this line. Define it, or quote the "*".')
        self._count(event, path, anchored.values, anchored.characters, anchored.depth)
        return anchored.value

    def _sequence(self, path: KeyPath) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            self._document.lines[(*path, len(items))] = _line(event)
            items.append(self._node(event, (*path, len(items))))
        return items

    def _mapping(self, path: KeyPath) -> dict[str, Any]:
        own: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key = self._node(event, (*path, "?"))
            if not isinstance(key, str):
                self._refuse(event, path, "has a list or mapping as a key. If this is text, put it in quotes.")
            here = (*path, str(key))
            first_line = self._document.lines.get(here)
            self._document.lines[here] = _line(event)
            value = self._node(next(self._events), here)
            if key == "<<":
                inherited = self._merged(event, here, value) | inherited
                continue
            if key in own:
                message = f"is given twice (also on line {first_line}). Keep one."
                self._document.problems.append(self._document.problem(here, message))
            own[str(key)] = value
        return inherited | own

    def _merged(self, event: yaml.Event, path: KeyPath, value: Any) -> dict[str, Any]:
        mappings = value if isinstance(value, list) else [value]
        if not all(isinstance(mapping, dict) for mapping in mappings):
            self._refuse(event, path, "can only merge mappings. Point it at the anchor of one.")
        return {key: item for mapping in reversed(mappings) for key, item in mapping.items()}

    def _count(self, event: yaml.Event, path: KeyPath, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, len(path) + depth)
        if self._deepest > MAX_DEPTH:
            self._refuse(event, path[:1], _TOO_DEEP)
        if self._values > MAX_VALUES or self._characters > MAX_BYTES:
            limit = f"{MAX_VALUES:,} values or 16 MB"
            self._refuse(event, path[:1], f"holds more than {limit} once aliases are expanded. Repeat less.")

    def _refuse(self, event: yaml.Event, path: KeyPath, message: str) -> NoReturn:
        raise InputError(Problem(f"{self._document.source}:{_line(event)}", format_path(path), message))


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 0
