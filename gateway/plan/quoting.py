"""Users' text stays text. Shell words, sbatch directives and `--mount` values each have their own rules."""

import re
import shlex

from gateway.spec.job import Mount

# sbatch refuses a carriage return, and reads #PBS and #BSUB lines anywhere near the top of a script.
_NEEDS_ESCAPES = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\udc80-\udcff]|\n\s*#")
_ESCAPES = {code: rf"\x{code & 0xFF:02x}" for code in (*range(0x20), 0x7F, *range(0xDC80, 0xDD00))}
_ESCAPES |= str.maketrans({"\n": r"\n", "'": r"\'", "\\": r"\\"})
_WIDTH = 100


def shell(value: object) -> str:
    """Returns one shell word, or an array for a list."""
    if isinstance(value, list | tuple):
        words = [shell(item) for item in value]
        line = " ".join(words)
        return f"({line})" if len(line) <= _WIDTH else "(\n" + "".join(f"  {word}\n" for word in words) + ")"
    text = "" if value is None else str(value)
    if _NEEDS_ESCAPES.search(text):
        return f"$'{text.translate(_ESCAPES)}'"
    return shlex.quote(text)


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
