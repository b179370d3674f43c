"""Knows which names a variable may have, and makes variables of a table's headings and a dotenv file."""

import io
import os
import re
from collections.abc import Iterable
from pathlib import Path

from gateway.errors import InputError
from gateway.spec.document import read_text

# The shell that runs a command gives these values of its own, whatever it was started with.
_OF_THE_SHELL = re.compile(
    r"E?UID|GID|PPID|S?RANDOM|SECONDS|EPOCH(SECONDS|REALTIME)|LINENO|HISTCMD|IFS|OPT(IND|ERR)|(OLD)?PWD|SHLVL|_"
    r"|SHELLOPTS|COMP_WORDBREAKS|BASH(OPTS|PID|_ALIASES|_CMDS|_COMMAND|_EXECUTION_STRING|_SUBSHELL|_VERSINFO|_VERSION)?"
)
PROMPTS = ("PS1", "PS2")
"""Only an interactive shell keeps these."""
# Apptainer's start-up script loops over the variables with these two.
_OF_APPTAINER = ("e", "key")


def not_reserved(name: str) -> str:
    if name.startswith(("GATEWAY_JOB_", "LEPTON_")):
        raise ValueError("is reserved: the gateway sets GATEWAY_JOB_* and LEPTON_* itself. Choose another name.")
    return name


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


def read_env_file(path: Path) -> dict[str, str]:
    """Nothing is expanded, and a name alone copies the caller's value. No error shows a line, which may be secret."""
    from dotenv.parser import parse_stream

    variables = {}
    for name, value, (text, line), is_unreadable in parse_stream(io.StringIO(read_text(path))):
        line += text.removesuffix(text.lstrip()).count("\n")  # The parser starts at the empty lines above.
        if is_unreadable:
            fault = "is not NAME=VALUE. Write it so, close its quotes, and put only a comment after them."
        elif name is None:
            continue
        elif not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            fault = "does not start with a variable's name. Use letters, digits and _, not starting with a digit."
        elif name not in PROMPTS and (why := why_it_cannot_arrive(name)):
            fault = f"{name} {why}"
        elif value is None and name not in os.environ:
            fault = "has no value, and you have no such variable. Write NAME=VALUE."
        else:
            variables[name] = os.environ[name] if value is None else value
            continue
        raise InputError.at(f"{path}:{line}", fault)
    return variables
