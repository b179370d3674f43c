"""Reads a script's #SBATCH lines by sbatch's own rules."""

import re
from collections import deque
from collections.abc import Iterator, Mapping
from typing import NamedTuple, NoReturn

from gateway.errors import InputError, Problem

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
KNOWN_OPTIONS = frozenset(re.findall(r"[a-z][a-z-]+", _OPTIONS))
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
MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")
_QUOTED = r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
_WORD = re.compile(rf"""\s*((?:\\.?|{_QUOTED}|[^\s"'#\\])+)""")


class Directive(NamedTuple):
    value: str | bool
    """True for a bare flag."""
    place: str


def read_directives(text: str, source: str, variables: Mapping[str, str]) -> dict[str, Directive]:
    """Returns them by long name. The last of a kind holds, and the caller's SBATCH_ variables come last."""
    found: dict[str, Directive] = {}
    for name, directive in _options(deque(_words(text, source))):
        adds_up = name == "mail-type" and name in found
        found[name] = directive._replace(value=f"{found[name].value},{directive.value}") if adds_up else directive
    for suffix, name in _VARIABLES.items():
        if (value := variables.get(f"SBATCH_{suffix}")) is not None:
            if name in MEMORY_OPTIONS:
                found = {other: each for other, each in found.items() if other not in MEMORY_OPTIONS}
            is_flag = name in _FLAGS and not (name == "exclusive" and value in ("user", "mcs", "topo"))
            found[name] = Directive(is_flag or value, f"$SBATCH_{suffix}")
    if "ignore-pbs" not in found and (foreign := re.search(r"(?m)^#(PBS|BSUB)\s+-", text)):
        cure = 'Write it as an #SBATCH line, or add "#SBATCH --ignore-pbs".'
        _refuse(
            _place(text, foreign, source), f"sbatch would read this #{foreign[1]} line, and the gateway cannot. {cure}"
        )
    if burst_buffer := re.search(r"(?m)^#(BB|DW|BB_LUA)\s", text):
        _refuse(_place(text, burst_buffer, source), "Slurm would not see this request for a burst buffer. Use --bbf.")
    return found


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


def _options(words: deque[tuple[str, str]]) -> Iterator[tuple[str, Directive]]:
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
        if value is None and name in KNOWN_OPTIONS - _FLAGS and not words:
            _refuse(place, f"--{name} needs a value. Add one.")
        # A site's plugin may add options, and only the next word can show whether they take a value.
        if (
            value is None
            and name not in _FLAGS
            and words
            and (name in KNOWN_OPTIONS or not words[0][0].startswith("-"))
        ):
            value = words.popleft()[0]
        yield _SYNONYMS.get(name, name), Directive(True if value is None else value, place)


def _in_full(name: str, place: str) -> str:
    meant = [name] if name in KNOWN_OPTIONS else sorted(each for each in KNOWN_OPTIONS if each.startswith(name))
    if len({_SYNONYMS.get(each, each) for each in meant}) > 1:
        _refuse(place, f"--{name} is short for both --{meant[0]} and --{meant[1]}. Write it out.")
    return meant[0] if meant else name


def _place(text: str, match: re.Match[str], source: str) -> str:
    line = text.count("\n", 0, match.start()) + 1
    return f"{source}:{line}"


def _refuse(place: str, message: str) -> NoReturn:
    raise InputError(Problem(place, "", message))
