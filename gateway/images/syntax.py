"""A Dockerfile's syntax: its instructions, and the quotes and variables in their words."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

_HEREDOC = re.compile(r"""(?:^|\s)\d*<<(-?) ?(["']?)([A-Za-z_][\w.-]*)\2(?=\s|$)""")
_QUOTED = re.compile(r"""(?<!<<)(?<!<<-)(?<!<< )(?<!<<- )(?<![\w.-])("[^"]*"|'[^']*')|\$\(\(.*?\)\)""")


@dataclass(frozen=True)
class Instruction:
    line: int
    name: str
    flags: tuple[tuple[str, str], ...]
    value: str
    heredocs: tuple[str, ...] = ()
    """Each ends in its closing line."""
    unclosed: str | None = None

    def as_list(self) -> list[str] | None:
        """Returns the words of the JSON form."""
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
    lines = enumerate(text.split("\n"), 1)
    escape = escape_of(text)
    # As in Docker, comments and blank lines count for nothing, also within an instruction.
    code = ((number, line.rstrip()) for number, line in lines if line.strip()[:1] not in ("", "#"))
    for number, line in code:
        parts = [line]
        while parts[-1].endswith(escape):
            parts[-1] = parts[-1].removesuffix(escape)
            parts.append(next(code, (0, ""))[1])
        if words := "".join(parts).strip().split(maxsplit=1):
            yield _instruction(number, words[0].upper(), "".join(words[1:]), lines)


def _instruction(number: int, name: str, value: str, below: Iterator[tuple[int, str]]) -> Instruction:
    """Takes the lines of the instruction's here-documents from `below`."""
    flags, heredocs, unclosed = [], [], None
    while flag := re.match(r"""--([\w-]+)(?:=((?:"[^"]*"|\S)*))?\s*""", value):
        flags.append((flag[1], flag[2] or ""))
        value = value[flag.end() :]
    for opening in _HEREDOC.finditer(_QUOTED.sub("", value)) if name in ("RUN", "COPY", "ADD", "ONBUILD") else ():
        body = []
        for _, line in below:
            body.append(line.lstrip("\t") if opening[1] else line)
            if body[-1] == opening[3]:
                break
        else:
            unclosed = opening[3]
        heredocs.append("\n".join(body))
    return Instruction(number, name, tuple(flags), value, tuple(heredocs), unclosed)


_VARIABLE = re.compile(r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)(\}|:?[-+?]|##?|%%?))", re.ASCII)


@dataclass(frozen=True)
class Word:
    shell: str = ""
    """It is to stand between double quotes."""
    text: str | None = ""
    """It is None where it depends on the base image."""

    def __add__(self, other: "Word") -> "Word":
        return Word(self.shell + other.shell, None if None in (self.text, other.text) else f"{self.text}{other.text}")

    def __str__(self) -> str:
        return f'"{self.shell}"'


def literal(text: str) -> Word:
    return Word(re.sub(r'([\\"$`])', r"\\\1", text), text)


@dataclass(eq=False)
class Scope:
    known: dict[str, str | None] = field(default_factory=dict)
    has_base: bool = True
    """With a base image, a name that is not known may still be set."""
    escape: str = "\\"
    unset: set[str] = field(default_factory=set)
    """These arguments were declared and got no value."""

    def split(self, text: str) -> list[str]:
        """Splits at white space outside quotes and braces. Nothing is expanded yet."""
        escaped = rf"{re.escape(self.escape)}."
        return re.findall(rf"""(?s)(?:{escaped}|"(?:{escaped}|[^"])*"|'[^']*'|\$\{{[^}}]*\}}|\S)+""", text)

    def expand(self, text: str) -> Word:
        """Raises `ValueError`."""
        try:
            return self._until(text, 0, "")[0]
        except RecursionError:
            raise ValueError("is nested too deeply. Split it over several lines.") from None

    def _until(self, text: str, at: int, end: str) -> tuple[Word, int]:
        word = Word()
        while at < len(text) and text[at] != end:
            character = text[at]
            following = text[at + 1 : at + 2]
            if character == self.escape and (end != '"' or following in ('"', "$", self.escape)):
                part, at = literal(following), at + 2
            elif character == "$" and (following == "{" or _VARIABLE.match(text, at)):
                part, at = self._variable(text, at)
            elif character == '"':
                part, at = self._until(text, at + 1, '"')
            elif character == "'" and end != '"':
                if (close := text.find("'", at + 1)) < 0:
                    raise ValueError("has a ' that is not closed. Close it.")
                part, at = literal(text[at + 1 : close]), close + 1
            else:
                part, at = literal(character), at + 1
            word += part
        if end and at >= len(text):
            raise ValueError(f"lacks a closing {end}. Add it.")
        return word, at + 1

    def _variable(self, text: str, at: int) -> tuple[Word, int]:
        if not (match := _VARIABLE.match(text, at)):
            raise ValueError(f"cannot expand {text[at : at + 30]}. Use $NAME, or ${{NAME}} with :-, :+, :?, # or %.")
        name = match[1] or match[2]
        operator = match[3] or "}"
        value = self.known.get(name, None if self.has_base and name not in self.unset else "")
        if operator == "}":
            return Word(f"${{vars[{name}]}}", value), match.end()
        other, at = self._until(text, match.end(), "}")
        argument = str(other)
        if operator[0] in "#%":
            if other.text is None:
                raise ValueError(f"has a pattern for {name} that depends on the base image. Write it out.")
            argument = re.sub(r"[^\w*?]", r"\\\g<0>", other.text)
        plain = None if value is None else _apply(name, value, name in self.known, operator, other.text)
        return Word(f"${{vars[{name}]{operator}{argument}}}", plain), at


def _apply(name: str, value: str, is_set: bool, operator: str, other: str | None) -> str | None:
    if operator[0] in "#%":
        for size in sorted(range(len(value) + 1), reverse=len(operator) == 2):
            at = len(value) - size
            cut, rest = (value[:size], value[size:]) if operator[0] == "#" else (value[at:], value[:at])
            if fnmatchcase(cut, other or ""):
                return rest
        return value
    present = bool(value) if operator.startswith(":") else is_set
    if operator.endswith("?") and not present:
        raise ValueError(f"needs {name}. Give it under build.args.")
    if operator.endswith("+"):
        return other if present else ""
    return value if present else other
