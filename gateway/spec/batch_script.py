"""Reads an sbatch script by sbatch's own rules."""

import os
import re
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, NoReturn, Self

from gateway.errors import InputError, Problem, suggest
from gateway.spec.document import Document, script_text
from gateway.spec.fields import as_text
from gateway.spec.matrix import ARRAY_INDEX
from gateway.spec.sections import MAX_TASKS
from gateway.util.units import parse_slurm_size, parse_slurm_time

# Every option of sbatch, with its short form. Those with ? take no value, or only one that is attached.
_OPTIONS = """
account:A acctg-freq array:a batch bb bbf begin:b chdir:D cluster cluster-constraint clusters:M comment
consolidate-segments? constraint:C container container-id contiguous? core-spec:S cores-per-socket cpu-freq cpus-per-gpu
cpus-per-task:c deadline delay-boot dependency:d distribution:m error:e exclude:x exclusive? export export-file
external? extra extra-node-info:B get-user-env? gid gpu-bind gpu-freq gpus:G gpus-per-node gpus-per-socket gpus-per-task
gres gres-flags help:h? hint hold:H? ignore-pbs? input:i job-name:J kill-on-invalid-dep licenses:L mail-type mail-user
mcs-label mem mem-bind mem-per-cpu mem-per-gpu mincpus network nice? no-kill:k? no-requeue? nodefile:F nodelist:w
nodes:N ntasks:n ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket oom-kill-step? open-mode output:o
overcommit:O? oversubscribe:s? parsable? partition:p prefer priority profile propagate? qos:q quiet:Q? reboot? requeue?
reservation resv-ports? segment signal sockets-per-node spread-job? spread-segments? stepmgr? switches tasks-per-node
test-only? thread-spec threads-per-core time:t time-min tmp tres-bind tres-per-task uid usage? use-min-nodes? verbose:v?
version:V? wait:W? wait-all-nodes wckey wrap
"""
_KNOWN_OPTIONS = frozenset(re.findall(r"[a-z][a-z-]+", _OPTIONS))
_FLAGS = frozenset(re.findall(r"([a-z-]{2,})(?::\w)?\?", _OPTIONS))
_SHORT = {short: name for name, short in re.findall(r"([a-z-]+):(\w)", _OPTIONS)}
_SYNONYMS = {"tasks-per-node": "ntasks-per-node", "cluster": "clusters"}
_ALSO_VARIABLES = """
account acctg-freq batch cluster-constraint clusters constraint core-spec cpus-per-gpu delay-boot distribution error
exclusive export get-user-env gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint
ignore-pbs input job-name mem-bind mem-per-cpu mem-per-gpu network no-kill no-requeue open-mode output overcommit
partition profile qos requeue reservation signal spread-job thread-spec threads-per-core tres-bind tres-per-task
use-min-nodes wait-all-nodes wckey
"""
_VARIABLES = {name.upper().replace("-", "_"): name for name in _ALSO_VARIABLES.split()}
_VARIABLES |= {"ARRAY_INX": "array", "MEM_PER_NODE": "mem", "TIMELIMIT": "time", "BURST_BUFFER": "bb"}
_MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")
_QUOTED = r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
_WORD = re.compile(rf"""\s*((?:\\.?|{_QUOTED}|[^\s"'#\\])+)""")

OPTIONS_OF_FIELD = {
    ("workers",): ("nodes",),
    ("queue",): ("partition",),
    ("start_at",): ("begin",),
    ("matrix",): ("array",),
    ("workdir",): ("chdir",),
    ("resources", "cpu"): ("cpus-per-task", "cpus-per-gpu"),
    ("resources", "memory"): _MEMORY_OPTIONS,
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
    **dict.fromkeys(("wrap", "uid", "gid", "help", "usage", "version", "external"), "Remove it."),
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

Options = dict[str, str | bool]  # A bare flag is True.


def read_directives(text: str, source: str, variables: Mapping[str, str]) -> tuple[Options, dict[str, str]]:
    """Returns values and places by long name. The last of a kind holds, and the SBATCH_ variables come last."""
    options: Options = {}
    places = {}
    for name, given, place in _options(deque(_words(text, source))):
        options[name] = f"{options[name]},{given}" if name == "mail-type" and name in options else given
        places[name] = place
    for suffix, name in _VARIABLES.items():
        if (value := variables.get(f"SBATCH_{suffix}")) is not None:
            if name in _MEMORY_OPTIONS:
                options = {other: each for other, each in options.items() if other not in _MEMORY_OPTIONS}
            is_flag = name in _FLAGS and not (name == "exclusive" and value in ("user", "mcs", "topo"))
            options[name], places[name] = is_flag or value, f"$SBATCH_{suffix}"
    if "ignore-pbs" not in options and (foreign := re.search(r"(?m)^#(PBS|BSUB)\s+-", text)):
        cause = f"sbatch would read this #{foreign[1]} line, and the gateway cannot."
        _refuse(_place(text, foreign, source), f'{cause} Write it as an #SBATCH line, or add "#SBATCH --ignore-pbs".')
    if burst_buffer := re.search(r"(?m)^#(BB|DW|BB_LUA)\s", text):
        _refuse(_place(text, burst_buffer, source), "Slurm would not see this request for a burst buffer. Use --bbf.")
    return options, places


def _words(text: str, source: str) -> Iterator[tuple[str, str]]:
    """Yields each word with its place. They end at the first command."""
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            return
        if not (start := re.match("#SBATCH|#SLURM", line)):
            continue
        place, at = f"{source}:{number}", start.end()
        while word := _WORD.match(line, at):
            at = word.end()
            if plain := re.sub(rf"\\(.?)|({_QUOTED})", _unquoted, word[1]):
                yield plain, place
        if line[at:].lstrip()[:1] not in ("", "#"):
            _refuse(place, "has a quote that is not closed. Close it.")


def _unquoted(match: re.Match[str]) -> str:
    return re.sub(r"\\(.)", r"\1", match[2][1:-1]) if match[2] else match[1]


def _options(words: deque[tuple[str, str]]) -> Iterator[tuple[str, str | bool, str]]:
    while words:
        word, place = words.popleft()
        value: str | None
        if word.lower() in ("hetjob", "packjob", ":"):
            _refuse(place, "starts a heterogeneous job, which the gateway cannot follow. Submit it with sbatch.")
        elif long := re.fullmatch(r"--([\w-]+)(?:=(.*))?", word):
            name, value = _in_full(long[1], place), long[2]
        elif word.startswith("-") and word[1:2] in _SHORT:
            name, value = _SHORT[word[1]], word[2:] or None
            if value and name in _FLAGS - {"no-kill"}:
                words.appendleft((f"-{value}", place))
                value = None
        else:
            _refuse(place, f'"{word[:40]}" is no option of sbatch. Correct it, or start a comment with #.')
        if value is None and name not in _FLAGS:
            # A site's plugin may add options, and only the next word can show whether they take a value.
            if words and (name in _KNOWN_OPTIONS or not words[0][0].startswith("-")):
                value = words.popleft()[0]
            elif name in _KNOWN_OPTIONS:
                _refuse(place, f"--{name} needs a value. Add one.")
        yield _SYNONYMS.get(name, name), True if value is None else value, place


def _in_full(name: str, place: str) -> str:
    meant = [name] if name in _KNOWN_OPTIONS else sorted(each for each in _KNOWN_OPTIONS if each.startswith(name))
    if len({_SYNONYMS.get(each, each) for each in meant}) > 1:
        _refuse(place, f"--{name} is short for both --{meant[0]} and --{meant[1]}. Write it out.")
    return meant[0] if meant else name


def _place(text: str, match: re.Match[str], source: str) -> str:
    line = text.count("\n", 0, match.start()) + 1
    return f"{source}:{line}"


def _refuse(place: str, message: str) -> NoReturn:
    raise InputError.at(place, message)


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

    def __post_init__(self) -> None:
        if len(sizes := [name for name in _MEMORY_OPTIONS if name in self.options]) > 1:
            other = f"--{sizes[0]} at {self.places[sizes[0]]}"
            raise InputError(self.problem(sizes[1], f"cannot be combined with {other}. Keep one."))
        for name, value in self.options.items():
            try:
                _check_option(name, str(value))
            except ValueError as error:
                raise InputError(self.problem(name, str(error))) from None

    @classmethod
    def read(cls, source: str, files: Mapping[str, bytes]) -> Self:
        """`files` has the script, and that of an earlier job its variables too."""
        text = script_text(files["script"])
        if not re.match(r"#![ \t]*\S", text) or "\0" in text:
            _refuse(f"{source}:1", 'is no script. It must be text that starts like "#!/bin/bash".')
        pairs = (os.fsdecode(pair).partition("=") for pair in files.get("environment", b"").split(b"\0")[:-1])
        variables = {name: value for name, _, value in pairs} if "environment" in files else callers_variables()
        return cls(source, text, variables, *read_directives(text, source, variables))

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
        return {"script": self.text.encode(errors="surrogateescape"), "environment": variables}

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
            str(self.problem(name, f"is no option of Slurm's own sbatch. {suggest(name, _KNOWN_OPTIONS)}"))
            for name in self.options.keys() - _KNOWN_OPTIONS
            if get_close_matches(name, _KNOWN_OPTIONS, cutoff=0.8)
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
    if name == "dependency" and "singleton" in value:
        cause = "singleton goes by the job's name in Slurm, which is its id here."
        raise ValueError(f"{cause} Use --no-overlap, or --depends-on.")
    if name in _COUNTS and not re.match(r"0*[1-9][0-9]{0,5}(?![0-9])", value):
        raise ValueError(f'"{value[:40]}" is not a count. Write it like 4.')
    if name in ("gres", *OPTIONS_OF_FIELD["resources", "gpu"]) and _NO_GPUS.search(value):
        example = "gpu:2 or gpu:a100:2" if name == "gres" else "2 or a100:2"
        raise ValueError(f'"{value[:40]}" is not a number of GPUs. Write it like {example}.')
    if name == "chdir" and as_text(value).isspace():
        raise ValueError("is only spaces. Name a folder, or leave it out.")
    if name in _MEMORY_OPTIONS:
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
