"""Reads the variables of a dotenv file."""

import io
import os
import re
from pathlib import Path

from dotenv.parser import parse_stream

from gateway.errors import InputError, Problem
from gateway.spec.document import read_text
from gateway.spec.variables import PROMPTS, why_it_cannot_arrive


def read_env_file(path: Path) -> dict[str, str]:
    """Nothing is expanded, and a name alone copies the caller's value. No error shows a line, which may be secret."""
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
        raise InputError(Problem(f"{path}:{line}", "", fault))
    return variables
