"""Reads .gitignore files as git does, on machines with or without it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_TOKEN = re.compile(r"(?<![^/])\*\*/|/\*\*$|\*+|\\.|\[[!^]?+.[^\]]*\]|.")


@dataclass(frozen=True)
class Rule:
    pattern: re.Pattern[str]
    """Matches absolute paths."""
    ignores: bool
    folders_only: bool


def rules_in(folder: Path) -> list[Rule]:
    file = folder / ".gitignore"
    rules = []
    for line in file.read_text("utf-8-sig", "surrogateescape").splitlines() if file.is_file() else ():
        text = re.sub(r"(?<!\\) +$", "", line)
        glob = text.removeprefix("!").removesuffix("/")
        if glob and not text.startswith("#"):
            start = re.escape(str(folder).rstrip("/")) + ("/" if "/" in glob else "/(?:.*/)?")
            body = "".join(map(_translate, _TOKEN.findall(glob.removeprefix("/"))))
            with suppress(re.error):  # To git, a malformed pattern matches nothing.
                rules.append(Rule(re.compile(start + body, re.DOTALL), not text.startswith("!"), text.endswith("/")))
    return rules


def rules_above(folder: Path) -> list[Rule]:
    """Those of the folders between this one and the top of its repository, if it is in one."""
    rules: list[Rule] = []
    for inner in (folder, *folder.parents):
        if inner != folder:
            rules = rules_in(inner) + rules
        if (inner / ".git").exists():
            return rules
    return []


def is_ignored(path: str, is_folder: bool, rules: Sequence[Rule]) -> bool:
    applying = (rule for rule in reversed(rules) if is_folder or not rule.folders_only)
    return next((rule.ignores for rule in applying if rule.pattern.fullmatch(path)), False)


def _translate(token: str) -> str:
    if token in ("**/", "/**"):
        return "(?:.*/)?" if token == "**/" else "/.+"
    if token.startswith("[") and len(token) > 1:
        return "(?!/)[" + re.sub(r"^!", "^", token[1:].replace("[", r"\["))
    return {"*": "[^/]*", "?": "[^/]"}.get(token[0]) or re.escape(token[-1])
