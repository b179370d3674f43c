"""Turns headings into the names of variables, and knows the names that never reach a program."""

import re
from collections.abc import Iterable

# The shell that runs a command gives these values of its own, whatever it was started with.
_OF_THE_SHELL = re.compile(
    r"E?UID|GID|PPID|S?RANDOM|SECONDS|EPOCH(SECONDS|REALTIME)|LINENO|HISTCMD|IFS|OPT(IND|ERR)|(OLD)?PWD|SHLVL|_"
    r"|SHELLOPTS|COMP_WORDBREAKS|BASH(OPTS|PID|_ALIASES|_CMDS|_COMMAND|_EXECUTION_STRING|_SUBSHELL|_VERSINFO|_VERSION)?"
)
PROMPTS = ("PS1", "PS2")
"""Only an interactive shell keeps these."""
# Apptainer's start-up script loops over the variables with these two.
_OF_APPTAINER = ("e", "key")


def why_it_cannot_arrive(name: str, *, in_container: bool = False) -> str | None:
    """Returns the cause and the cure, in words that follow the name."""
    if _OF_THE_SHELL.fullmatch(name) or name in PROMPTS:
        return f"is set by the shell, so its value would never arrive. Choose another name, like MY_{name}."
    if in_container and name in _OF_APPTAINER:
        return f"is set by Apptainer, so its value would never arrive. Choose another name, like {name.upper()}."
    return None


def as_variables(headings: Iterable[str]) -> list[str]:
    """Returns a variable's name for each heading. Raises `ValueError` if one gives none, or two give the same."""
    named: dict[str, str] = {}
    for heading in headings:
        if not (name := as_variable(heading)):
            raise ValueError(f'"{heading[:60]}" has nothing that a variable\'s name can hold. Name it with A to Z.')
        if named.get(name) == heading:
            raise ValueError(f'"{heading[:60]}" is there twice. Rename one.')
        if name in named:
            raise ValueError(f'"{named[name][:60]}" and "{heading[:60]}" would both be {name[:60]}. Rename one.')
        named[name] = heading
    return list(named)


def as_variable(heading: str) -> str:
    """Spaces and signs become one `_` between words. Each letter beyond ASCII becomes one too, so µM is not M."""
    if not re.search(r"\w", heading, re.ASCII):
        return ""
    name = re.sub(r"\W", "_", "_".join(re.findall(r"\w+", heading)), flags=re.ASCII)
    return f"_{name}" if name[:1].isdigit() else name
