"""An sbatch script with its options and its caller's variables, and what these mean for a job."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, Self

from gateway.errors import InputError, Problem, suggest
from gateway.spec.directives import KNOWN_OPTIONS, MEMORY_OPTIONS, Options, read_directives, refuse
from gateway.spec.document import Document, script_text
from gateway.spec.fields import as_text
from gateway.spec.matrix import ARRAY_INDEX
from gateway.spec.sections import MAX_TASKS
from gateway.util.ids import JOB_ID
from gateway.util.units import parse_slurm_size, parse_slurm_time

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
_DEFAULTS_THAT_APPLY = {
    *("queue", "project", "priority", "visibility", "logs", "notify", "environment", "params", "secrets", "unset"),
    *("path", "resources", "workers", "retries", "slurm", "start_at", "depends_on", "base", "workdir", "reuse"),
    *("script", "args", "cluster", "checkpoint", "matrix", "max_parallel", "outputs"),
    *("stall_timeout", "max_failures"),
}
_UNSUPPORTED = {
    "test-only": "Use --dry-run.",
    "export-file": "Use --env-file.",
    **dict.fromkeys(("container", "container-id"), "Write a job file with image."),
    "wrap": "Put the command in a script.",
    **dict.fromkeys(("uid", "gid", "help", "usage", "version", "external"), "Remove it."),
}
_CONDITIONS = {"afterok": "succeeded", "afternotok": "unsuccessful", "afterany": "ended"}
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
    r"SLURMD?_(?!CONF|JWT|CLUSTERS).*|SRUN_.*|PMIX?_.*|GATEWAY_(?!HOME|SITE_).*|LEPTON_.*|PET_.*|TMPDIR"
    r"|\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|(LOCAL_|NODE_)?RANK|(LOCAL_)?WORLD_SIZE|MASTER_(ADDR|PORT)|WORKER_ADDRS"
)


def as_options_file(words: Sequence[str]) -> dict[str, bytes]:
    return {"options": os.fsencode("".join(f"{word}\0" for word in words))} if words else {}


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
    options: Options
    places: Mapping[str, str]

    typed: Sequence[str] = ()
    """These options of sbatch were given on the command line."""

    def __post_init__(self) -> None:
        if pyxis := [name for name in self.options if name.startswith("container-") and name != "container-id"]:
            from gateway.spec.pyxis import as_job_file

            cause = "is for Pyxis, and the gateway runs the container itself. Use this job file:"
            job_file = as_job_file(self.source, self.name, self.options, has_srun="srun" in self.text)
            raise InputError(self.problem(pyxis[0], f"{cause}\n\n{job_file}"))
        if len(sizes := [name for name in MEMORY_OPTIONS if name in self.options]) > 1:
            other = f"--{sizes[0]} at {self.places[sizes[0]]}"
            raise InputError(self.problem(sizes[1], f"cannot be combined with {other}. Keep one."))
        for name, value in self.options.items():
            try:
                _check_option(name, str(value))
            except ValueError as error:
                raise InputError(self.problem(name, str(error))) from None
        has_choice = "?" in (dependency := self.value("dependency"))
        if (has_choice and "singleton" in dependency) or any(
            has_choice or not each["when"] for each in self.parents or ()
        ):
            cure = f"Beside singleton or a gateway's id, use {', '.join(_CONDITIONS)}, joined by commas."
            raise InputError(self.problem("dependency", f"cannot be followed. {cure}"))

    @classmethod
    def read(cls, source: str, files: Mapping[str, bytes]) -> Self:
        """`files` has the script, and that of an earlier job its variables too. It may have `options`."""
        text = script_text(files["script"])
        if not re.match(r"#![ \t]*\S", text) or "\0" in text:
            refuse(f"{source}:1", 'is no script. It must be text that starts like "#!/bin/bash".')
        pairs = (os.fsdecode(pair).partition("=") for pair in files.get("environment", b"").split(b"\0")[:-1])
        variables = {name: value for name, _, value in pairs} if "environment" in files else callers_variables()
        typed = os.fsdecode(files.get("options", b"")).split("\0")[:-1]
        return cls(source, text, variables, *read_directives(text, source, variables, typed), typed)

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
        variables = b"".join(os.fsencode(f"{name}={value}\0") for name, value in self._exported().items())
        files = {"script": self.text.encode(errors="surrogateescape"), "environment": variables}
        return files | as_options_file(self.typed)

    @property
    def is_singleton(self) -> bool:
        return "singleton" in self.value("dependency").split(",")

    @property
    def parents(self) -> list[dict[str, str]] | None:
        """Returns `--dependency` as `depends_on`, if it needs our names or ids. Otherwise Slurm sees to it."""
        conditions = [each.split(":") for each in self.value("dependency").split(",") if each != "singleton"]
        if not (self.is_singleton or any(JOB_ID.fullmatch(word) for each in conditions for word in each)):
            return None
        return [{"job": job, "when": _CONDITIONS.get(kind, "")} for kind, *jobs in conditions for job in jobs]

    @property
    def lasting_variables(self) -> dict[str, str]:
        """Returns the variables that the script gets, and that would be the same after logging in again."""
        lasting = {name: value for name, value in self._exported().items() if not _OF_THE_SESSION.fullmatch(name)}
        if "STY" in self.variables:  # GNU screen sets both.
            lasting.pop("WINDOW", None)
        return lasting

    @property
    def interpreter(self) -> list[str]:
        """The first line is read as the kernel reads it. What sbatch does not export comes from a login shell."""
        words = self.text[2:].partition("\n")[0].strip().split(maxsplit=1)
        listed = self.value("export").upper() not in ("", "ALL", "NIL") and "ALL" not in self.value("export").split(",")
        return ["/bin/bash", "--login", "-c", 'exec "$@"', "bash"] * listed + words

    def as_fields(self) -> tuple[dict[str, Any], Document]:
        """Returns what the gateway does in sbatch's place, and the lines that ask for it."""
        fields = array_as_fields(self.value("array")) if "array" in self.options else {}
        if chdir := self.value("chdir"):
            fields["workdir"] = chdir
        document = Document(fields, self.source)
        for path, names in OPTIONS_OF_FIELD.items():
            for place in (self.places[name] for name in names if name in self.options):
                document.lines[path] = 0
                document.sources[path] = place
        return fields, document

    def sets(self, path: tuple[str, ...]) -> bool:
        """Says whether a directive says what this field of a job would."""
        names = path[1:] if path[0] == "slurm" else OPTIONS_OF_FIELD.get(path, ())
        return any(name in self.options for name in names) or (path[-1] == "gpu" and "gpu" in self.value("gres"))

    def leaves_open(self, defaults: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the defaults that apply to a script, and that no directive overrules."""
        names = (name for name in defaults if name in _DEFAULTS_THAT_APPLY)
        kept = {name: defaults[name] for name in names if not self.sets((name,))}
        for name in kept.keys() & {"resources", "slurm"}:
            kept[name] = {key: value for key, value in kept[name].items() if not self.sets((name, key))}
        return kept

    def doubts(self) -> list[str]:
        """A site's plugin may add options, so one that sbatch itself lacks is not refused."""
        return [
            str(self.problem(name, f"is no option of Slurm's own sbatch. {suggest(name, KNOWN_OPTIONS)}"))
            for name in self.options.keys() - KNOWN_OPTIONS
            if get_close_matches(name, KNOWN_OPTIONS, cutoff=0.8)
        ]

    def problem(self, name: str, message: str) -> Problem:
        return Problem(self.places[name], f"--{name}", message)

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


def _check_option(name: str, value: str) -> None:
    if name in _UNSUPPORTED:
        raise ValueError(f"cannot be used with the gateway. {_UNSUPPORTED[name]}")
    if not value.isprintable():
        raise ValueError("holds a character that is not printable text. Retype it.")
    if name in _COUNTS and not re.match(r"0*[1-9][0-9]{0,5}(?![0-9])", value):
        raise ValueError(f'"{value[:40]}" is not a count. Write it like 4.')
    if name in ("gres", *OPTIONS_OF_FIELD["resources", "gpu"]) and _NO_GPUS.search(value):
        example = "gpu:2 or gpu:a100:2" if name == "gres" else "2 or a100:2"
        raise ValueError(f'"{value[:40]}" is not a number of GPUs. Write it like {example}.')
    if name == "chdir" and as_text(value).isspace():
        raise ValueError("is only spaces. Name a folder, or leave it out.")
    if name in MEMORY_OPTIONS:
        parse_slurm_size(value)
    elif name == "time":
        parse_slurm_time(value)
    elif name == "array":
        array_as_fields(value)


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
