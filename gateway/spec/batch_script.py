"""An sbatch script as it was submitted: its text, its directives and its caller's variables."""

import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import Any, Self, TypeVar

from gateway.errors import InputError, Problem, suggest
from gateway.spec.document import Document, parse_document
from gateway.spec.fields import as_text
from gateway.spec.matrix import ARRAY_INDEX
from gateway.spec.sbatch_directives import KNOWN_OPTIONS, MEMORY_OPTIONS, Directive, read_directives
from gateway.spec.sections import MAX_TASKS
from gateway.util.units import parse_slurm_size, parse_slurm_time

T = TypeVar("T")

OPTIONS_OF_FIELD = {
    ("workers",): ("nodes",),
    ("queue",): ("partition",),
    ("start_at",): ("begin",),
    ("matrix",): ("array",),
    ("workdir",): ("chdir",),
    ("resources", "cpu"): ("cpus-per-task", "cpus-per-gpu"),
    ("resources", "memory"): MEMORY_OPTIONS,
    ("resources", "gpu"): ("gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket"),
    ("resources", "timeout"): ("time",),
    ("resources", "exclusive"): ("exclusive",),
}
_UNHELD = {
    option: cure
    for cure, options in {
        "Use --dry-run.": "test-only",
        "Write a job file with image.": "container container-id",
        "Use --env-file.": "export-file",
        "Remove it.": "wrap uid gid help usage version external",
    }.items()
    for option in options.split()
}
_COUNTS = ("nodes", "ntasks", "ntasks-per-node", "cpus-per-task", "cpus-per-gpu", "ntasks-per-gpu")
_NO_GPUS = re.compile(r"\bgpu:[-.+]|^-|[\w.+-]{129}")
_LARGEST_INDEX = 4_000_000
_OF_THE_SHELL = re.compile("PWD|OLDPWD|_|SHLVL")
# A script's result does not depend on these, so a name that a parameter could have, like WINDOW_SIZE, must not match.
_OF_THE_SESSION = re.compile(
    r"(SSH|XDG|DBUS|TMUX|VSCODE|GPG|ITERM|KITTY|WEZTERM|KONSOLE|GNOME|ZELLIJ|STARSHIP|ATUIN)(_.*)?|KRB5.*"
    r"|TERM(CAP|INFO|_PROGRAM.*|_SESSION_ID)?|COLORTERM|LS_COLORS|LC_TERMINAL.*|STY|DISPLAY|XAUTHORITY|WINDOW(ID|PATH)"
    r"|COLUMNS|LINES|MOTD_SHOWN|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|HOSTNAME|HISTFILE"
)
_OF_AN_ENCLOSING_JOB = re.compile(
    r"SLURMD?_(?!CONF|JWT).*|SRUN_.*|PMIX?_.*|GATEWAY_(?!HOME|SITE_).*|LEPTON_.*|PET_.*|TMPDIR|\w+_VISIBLE_DEVICES"
    r"|GPU_DEVICE_ORDINAL|(LOCAL_|NODE_)?RANK|(LOCAL_)?WORLD_SIZE|MASTER_(ADDR|PORT)|WORKER_ADDRS"
)


def script_text(raw: bytes) -> str:
    text = raw.decode(json.detect_encoding(raw), "surrogateescape").lstrip("\ufeff")
    return text.replace("\r\n" if "\n" in text else "\r", "\n")


def is_script(raw: bytes, source: str) -> bool:
    """To YAML a first line with #! is a comment, so a job file may have one too."""
    with suppress(UnicodeError):
        text = script_text(raw)
        looks_like_one = re.match(r"#!(?!.*\bgateway\s+\w)", text) or re.search("(?m)^#SBATCH ", text)
        if looks_like_one and not source.endswith((".yaml", ".yml", ".json")):
            with suppress(InputError, UnicodeError):
                data = parse_document(text, source).data
                return not (isinstance(data, dict) and data.keys() & {"name", "image", "command", "jobs"})
            return True
    return False


def callers_variables() -> dict[str, str]:
    nested = "SLURM_JOB_ID" in os.environ
    return {
        name: value
        for name, value in os.environ.items()
        if not (_OF_THE_SHELL.fullmatch(name) or (nested and _OF_AN_ENCLOSING_JOB.fullmatch(name)))
    }


@dataclass(frozen=True)
class BatchScript:
    source: str
    text: str
    variables: Mapping[str, str]
    directives: Mapping[str, Directive]

    @classmethod
    def read(cls, source: str, files: Mapping[str, bytes]) -> Self:
        """`files` has the script, and that of an earlier job its variables too."""
        try:
            text = script_text(files["script"])
        except UnicodeError:
            text = ""
        if not re.match(r"#![ \t]*\S", text) or "\0" in text:
            raise InputError(
                Problem(f"{source}:1", "", 'is no script. It must be text that starts like "#!/bin/bash".')
            )
        pairs = (os.fsdecode(pair).partition("=") for pair in files.get("environment", b"").split(b"\0")[:-1])
        variables = {name: value for name, _, value in pairs} if "environment" in files else callers_variables()
        script = cls(source, text, variables, read_directives(text, source, variables))
        script._check()
        return script

    @cached_property
    def options(self) -> dict[str, str | bool]:
        return {name: directive.value for name, directive in self.directives.items()}

    def value(self, name: str) -> str:
        return str(self.options.get(name, ""))

    @property
    def name(self) -> str:
        return self.value("job-name") or os.path.basename(self.source)

    @property
    def cluster(self) -> str | None:
        """Among several, sbatch chooses."""
        named = self.value("clusters")
        return named if named not in ("", "all") and "," not in named else None

    @property
    def files(self) -> dict[str, bytes]:
        """These go into the job's folder."""
        variables = b"".join(os.fsencode(f"{name}={value}\0") for name, value in self._exported().items())
        return {"script": self.text.encode(errors="surrogateescape"), "environment": variables}

    @property
    def lasting_variables(self) -> dict[str, str]:
        """The script gets these, and they would be the same after logging in again."""
        lasting = {name: value for name, value in self._exported().items() if not _OF_THE_SESSION.fullmatch(name)}
        if "STY" in self.variables:  # GNU screen sets both.
            lasting.pop("WINDOW", None)
        return lasting

    @property
    def interpreter(self) -> list[str]:
        """It is read as the kernel reads it. What sbatch does not export comes from a login shell."""
        words = self.text[2:].partition("\n")[0].strip().split(maxsplit=1)
        listed = self.value("export").upper() not in ("", "ALL", "NIL") and "ALL" not in self.value("export").split(",")
        return ["/bin/bash", "--login", "-c", 'exec "$@"', "bash"] * listed + words

    def as_fields(self) -> tuple[dict[str, Any], Document]:
        """Returns what the gateway does in sbatch's place, and the lines that ask for it."""
        fields: dict[str, Any] = {}
        if "array" in self.options:
            fields |= self._parsed("array", array_as_fields)
        if chdir := self.value("chdir"):
            fields["workdir"] = chdir
        document = Document(fields, self.source)
        for path, names in OPTIONS_OF_FIELD.items():
            for place in (self.directives[name].place for name in names if name in self.directives):
                document.lines[path] = 0
                document.sources[path] = place
        return fields, document

    def sets(self, path: tuple[str, ...]) -> bool:
        """Says whether a directive says what this field of a job would."""
        names = path[1:] if path[0] == "slurm" else OPTIONS_OF_FIELD.get(path, ())
        return any(name in self.options for name in names) or (path[-1] == "gpu" and "gpu" in self.value("gres"))

    def doubts(self) -> list[str]:
        """A site's plugin may add options, so one that sbatch itself lacks is not refused."""
        return [
            str(self.problem(name, f"is no option of Slurm's own sbatch. {suggest(name, KNOWN_OPTIONS)}"))
            for name in self.options.keys() - KNOWN_OPTIONS
            if get_close_matches(name, KNOWN_OPTIONS, cutoff=0.8)
        ]

    def problem(self, name: str, message: str) -> Problem:
        return Problem(self.directives[name].place, f"--{name}", message)

    def _exported(self) -> dict[str, str]:
        wanted = self.value("export") or "ALL"
        chosen = {name: value for name, value in self.variables.items() if name.startswith(("SLURM_", "SBATCH_"))}
        for item in re.findall(r"""(?:"[^"]*"|'[^']*'|[^,])+""", wanted):
            name, equals, value = item.partition("=")
            if equals:
                chosen[name] = value
            elif name.upper() == "ALL":
                chosen |= self.variables
            elif name in self.variables:
                chosen[name] = self.variables[name]
        return chosen if wanted.upper() == "ALL" else {"SLURM_EXPORT_ENV": wanted} | chosen

    def _check(self) -> None:
        if len(sizes := [name for name in MEMORY_OPTIONS if name in self.options]) > 1:
            other = f"--{sizes[0]} at {self.directives[sizes[0]].place}"
            raise InputError(self.problem(sizes[1], f"cannot be combined with {other}. Keep one."))
        for name, value in self.options.items():
            if name in _UNHELD:
                raise InputError(self.problem(name, f"cannot be used with the gateway. {_UNHELD[name]}"))
            if not str(value).isprintable():
                raise InputError(self.problem(name, "holds a character that is not printable text. Retype it."))
            if name == "dependency" and "singleton" in str(value):
                cause = "singleton goes by the job's name in Slurm, which is its id here."
                raise InputError(self.problem(name, f"{cause} Use --no-overlap, or --depends-on."))
            if name in _COUNTS and not re.match(r"0*[1-9][0-9]{0,5}(?![0-9])", str(value)):
                raise InputError(self.problem(name, f'"{str(value)[:40]}" is not a count. Write it like 4.'))
            if parse := {"time": parse_slurm_time, "array": array_as_fields, "chdir": _folder}.get(name):
                self._parsed(name, parse)
            if name in MEMORY_OPTIONS:
                self._parsed(name, parse_slurm_size)
            if name in ("gres", *OPTIONS_OF_FIELD["resources", "gpu"]) and _NO_GPUS.search(str(value)):
                cure = f"Write it like {'gpu:2 or gpu:a100:2' if name == 'gres' else '2 or a100:2'}."
                raise InputError(self.problem(name, f'"{str(value)[:40]}" is not a number of GPUs. {cure}'))

    def _parsed(self, name: str, parse: Callable[[str], T]) -> T:
        try:
            return parse(self.value(name))
        except ValueError as error:
            raise InputError(self.problem(name, str(error))) from None


def _folder(text: str) -> str:
    if text.isspace():
        raise ValueError("is only spaces. Name a folder, or leave it out.")
    return str(as_text(text))


def array_as_fields(text: str) -> dict[str, Any]:
    number = "([0-9]{1,7})"
    listed, _, most = text.partition("%")
    tasks: set[int] = set()
    for part in listed.strip("[]").split(","):
        found = re.fullmatch(f"{number}(?:-{number}(?::{number})?)?", part)
        if not (found and re.fullmatch(f"{number}?", most)) or int(found[3] or 1) == 0:
            raise ValueError(f'"{text[:40]}" is not a list of indexes. Write it like 0-15, 1,3,5, 0-15:4 or 0-15%4.')
        if not (span := range(int(found[1]), int(found[2] or found[1]) + 1, int(found[3] or 1))):
            raise ValueError(f'"{part}" counts backwards. Put the lower index first.')
        tasks.update(span[: MAX_TASKS + 1])
        if len(tasks) > MAX_TASKS or span[-1] > _LARGEST_INDEX:
            raise ValueError(f"has over {MAX_TASKS:,} tasks, or an index above {_LARGEST_INDEX:,}. Split it.")
    at_once = min(int(most or 0), MAX_TASKS) or None
    return {"matrix": {ARRAY_INDEX: list(map(str, sorted(tasks)))}, "max_parallel": at_once}
