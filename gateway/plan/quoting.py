"""Users' text stays text. Shell words, sbatch directives and `--mount` values each have their own rules."""

import re
import shlex
from collections.abc import Sequence

from gateway.spec.job import Mount

# sbatch refuses a carriage return, and reads #PBS and #BSUB lines anywhere near the top of a script.
_NEEDS_ESCAPES = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\udc80-\udcff]|\n\s*#")
_WIDTH = 100


def shell(value: object) -> str:
    """Returns one shell word, or an array for a list."""
    if isinstance(value, list | tuple):
        return _array([shell(item) for item in value])
    text = "" if value is None else str(value)
    if not _NEEDS_ESCAPES.search(text):
        return shlex.quote(text)
    escaped = re.sub(r"[\x00-\x1f\x7f'\\\udc80-\udcff]", lambda match: _escape(match[0]), text)
    return f"$'{escaped}'"


def _escape(character: str) -> str:
    return {"\n": r"\n", "'": r"\'", "\\": r"\\"}.get(character) or rf"\x{ord(character) & 0xFF:02x}"


def _array(words: Sequence[str]) -> str:
    line = " ".join(words)
    return f"({line})" if len(line) <= _WIDTH else "(\n" + "".join(f"  {word}\n" for word in words) + ")"


def option(name: str, value: object) -> str:
    """Spells an option as a directive does. True gives a bare flag."""
    if value is True:
        return f"--{name}"
    text = str(value)
    if re.fullmatch(r"[\w@%+=:,./-]+", text):
        return f"--{name}={text}"
    escaped = re.sub(r'([\\"])', r"\\\1", text)
    return f'--{name}="{escaped}"'


def log_pattern(folder: str, pattern: str) -> str:
    """Quotes a path for `--output`. Slurm 22.05 reads % and \\ in the folder of a relative path too."""
    if "\\" not in folder:
        return f"{folder.replace('%', '%%')}/{pattern}" if "%" in folder else pattern
    # A backslash switches every % off, and an array cannot do without its own.
    return pattern if "%" in pattern else folder.replace("\\", "\\\\") + f"/{pattern}"


def bind(mount: Mount) -> str:
    """Apptainer reads this as one line of CSV."""
    fields = ["type=bind", f"source={mount.source}", f"destination={mount.target}"]
    fields += ["ro"] if mount.mode == "ro" else []
    return ",".join(
        '"{}"'.format(field.replace('"', '""')) if re.search('[",\n]', field) else field for field in fields
    )
