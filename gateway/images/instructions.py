"""Splits a Dockerfile into its instructions."""

import io
import json
import re
from collections.abc import Generator, Iterator
from dataclasses import dataclass

from dockerfile_parse import DockerfileParser

_HEREDOC = re.compile(r"""(?:^|\s)\d*<<(-?) ?(["']?)([A-Za-z_][\w.-]*)\2(?=\s|$)""")
_QUOTED = re.compile(r"""(?<!<<)(?<!<<-)(?<!<< )(?<!<<- )(?<![\w.-])("[^"]*"|'[^']*')|\$\(\(.*?\)\)""")


@dataclass(frozen=True)
class Instruction:
    line: int
    name: str
    flags: tuple[tuple[str, str], ...]
    value: str
    heredocs: tuple[str, ...] = ()
    """Each with its closing line."""
    unclosed: str | None = None

    def as_list(self) -> list[str] | None:
        """The words of the JSON form."""
        try:
            words = json.loads(self.value)
        except (ValueError, RecursionError):
            return None
        return words if isinstance(words, list) and all(isinstance(word, str) for word in words) else None

    @property
    def is_bare_heredoc(self) -> bool:
        return bool(_HEREDOC.fullmatch(self.value))


def escape_of(text: str) -> str:
    return "`" if re.match(r"(?i)(#\s*(syntax|check)\s*=.*\n)*#\s*escape\s*=\s*`", text) else "\\"


def instructions_in(text: str) -> Iterator[Instruction]:
    lines, start = text.split("\n"), 0
    while start < len(lines):
        start = yield from _until_heredoc(lines, start, escape_of(text))


def _until_heredoc(lines: list[str], start: int, escape: str) -> Generator[Instruction, None, int]:
    """The parser knows no here-documents, so it starts afresh after each. Returns where."""
    # Unlike Docker, it ends an instruction at a blank line, and drops a lone word or an unfinished last line.
    rest = [f"# escape={escape}", *(f"{line} " if line.strip() else "#" for line in lines[start:]), " "]
    for found in DockerfileParser(fileobj=io.BytesIO("\n".join(rest).encode())).structure:
        name, value, flags = found["instruction"], found["value"].strip(), []
        if name == "COMMENT":
            continue
        while flag := re.match(r"""--([\w-]+)(?:=((?:"[^"]*"|\S)*))?\s*""", value):
            flags.append((flag[1], flag[2] or ""))
            value = value[flag.end() :]
        heredocs, unclosed, end = [], None, start + int(found["endline"])
        for opening in _HEREDOC.finditer(_QUOTED.sub("", value)) if name in ("RUN", "COPY", "ADD") else ():
            body = [line.lstrip("\t") if opening[1] else line for line in lines[end:]]
            size, unclosed = (body.index(opening[3]) + 1, None) if opening[3] in body else (len(body), opening[3])
            heredocs.append("\n".join(body[:size]))
            end += size
        yield Instruction(start + found["startline"], name, tuple(flags), value, tuple(heredocs), unclosed)
        if heredocs:
            return end
    return len(lines)
