"""Takes the values of variables out of commands and logs, so that they can be shown to others."""

import re
from collections.abc import Iterable

from gateway.images.recipe import LOGIN
from gateway.store.secrets import SHORTEST_MASKED, Secrets

HIDDEN = "***"
_QUOTED = r"""\$'(?:\\.|[^'\\])*'|'[^']*'|"(?:\\.|[^"\\])*"|\\."""
SHELL_WORD = rf"""(?:{_QUOTED}|[^\s'"()])++"""
_VALUE = rf"""(?:{_QUOTED}|\$?\((?:[^()]|\([^()]*\))*+\)|`[^`]*`|[^\s'"();&|])++"""
_SECRET_NAME = r"(?i:[\w-]{0,60}(?:token|passw(?:or)?d|secret|key))"
# An argument like lr=0.1 sets no variable, and support may need it.
_STATEMENT_START = r"(?:^|[;&|(]|\b(?:export|declare|local|readonly|env|then|do|else)\s(?:\s*-\w+)*)[ \t]*"
_ASSIGNMENT = re.compile(
    rf"((?:{_STATEMENT_START}([A-Za-z_]\w*)|(?<![\w-])([A-Z_][A-Z0-9_]*|{_SECRET_NAME}))="
    rf"|(?<![\w-])--{_SECRET_NAME}[ \t]+|\b(?:Bearer|Basic) )({_VALUE})",
    re.MULTILINE,
)
_SHOWN_VALUE = r"""(?:"[^"]*"|'[^']*'|[^\s;'"]+)"""


class Redactor:
    """It hides the variables that it has learned, and those that are named like secrets."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._names: set[str] = set()
        self._values: set[str] = set()

    def learn(self, variables: Iterable[tuple[str, str]]) -> None:
        """A short value is hidden only behind its name, since elsewhere it cannot be told from other text."""
        for name, value in variables:
            self._names.add(name)
            self._values.update(line for line in map(str.strip, value.splitlines()) if len(line) >= SHORTEST_MASKED)

    def shell(self, code: str) -> str:
        """Hides what the code assigns, and learns it."""

        def hide(found: re.Match[str]) -> str:
            value = re.sub(r"""\\(.)|['"]""", lambda each: each[1] or "", found[4])
            defaults = re.findall(r"\$\{\w+:?[-=]([^}]*)\}", value)
            self.learn((found[2] or found[3] or "", each) for each in (value, *defaults) if not each.startswith("$"))
            self._names.add(found[2] or found[3] or "")
            return found[1] + HIDDEN

        return _ASSIGNMENT.sub(hide, code)

    def values(self, text: str) -> str:
        longest_first = map(re.escape, sorted(self._values, key=len, reverse=True))
        return re.sub("|".join([LOGIN.pattern, *longest_first]), HIDDEN, self._secrets.mask(text))

    def log(self, text: str) -> str:
        names = "|".join([_SECRET_NAME, *map(re.escape, filter(None, self._names))])
        return re.sub(rf"(?<![\w-])({names})={_SHOWN_VALUE}", rf"\1={HIDDEN}", self.values(text))
