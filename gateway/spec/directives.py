"""Reads sbatch's options by its own rules: from a script's directives, from variables and from a command line."""

import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import NoReturn

from gateway.errors import InputError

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
power reservation resv-ports? runtime segment signal sockets-per-node spread-job? spread-segments? stepmgr? switches
tasks-per-node test-only? thread-spec threads-per-core time:t time-min tmp tres-bind tres-per-task uid usage?
use-min-nodes? verbose:v? version:V? wait:W? wait-all-nodes wckey wrap
"""
KNOWN_OPTIONS = frozenset(re.findall(r"[a-z][a-z-]+", _OPTIONS))
_FLAGS = frozenset(re.findall(r"([a-z-]{2,})(?::\w)?\?", _OPTIONS))
_SHORT = {short: name for name, short in re.findall(r"([a-z-]+):(\w)", _OPTIONS)}
_SYNONYMS = {"tasks-per-node": "ntasks-per-node", "cluster": "clusters"}
# sbatch reads SBATCH_NAME for each of these. Of two variables for one option, the later holds.
_ALSO_VARIABLES = """
account acctg-freq batch cluster-constraint clusters consolidate-segments constraint container container-id core-spec
cpus-per-gpu delay-boot distribution error exclusive export get-user-env gpu-bind gpu-freq gpus gpus-per-node
gpus-per-socket gpus-per-task gres gres-flags hint ignore-pbs input job-name mem-bind mem-per-cpu mem-per-gpu network
no-kill no-requeue open-mode output overcommit partition power profile qos requeue reservation runtime signal spread-job
spread-segments thread-spec threads-per-core tres-bind tres-per-task use-min-nodes wait wait-all-nodes wckey
"""
_VARIABLES = {
    "SLURM_HINT": "hint",
    **{f"SBATCH_{name.upper().replace('-', '_')}": name for name in _ALSO_VARIABLES.split()},
    "SBATCH_ARRAY_INX": "array",
    "SBATCH_BURST_BUFFER": "bb",
    "SBATCH_CPU_FREQ_REQ": "cpu-freq",
    "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_REQ_SWITCH": "switches",
    "SBATCH_SEGMENT_SIZE": "segment",
    "SBATCH_TIMELIMIT": "time",
    "SLURM_CLUSTERS": "clusters",
}
_MAY_TAKE_A_VALUE = ("exclusive", "get-user-env", "no-kill")
COMMAND_LINE = "command line"
MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")
_QUOTED = r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
_WORD = re.compile(rf"""\s*((?:\\.?|{_QUOTED}|[^\s"'#\\])+)""")

Options = dict[str, str | bool]  # A bare flag is True.


def read_directives(
    text: str, source: str, variables: Mapping[str, str], typed: Sequence[str] = ()
) -> tuple[Options, dict[str, str]]:
    """Returns values and places by long name. Variables beat the directives, and `typed` words beat both."""
    options: Options = {}
    places = {}
    of_command_line = _options(deque((word, COMMAND_LINE) for word in typed))
    for group in (_options(deque(_words(text, source))), _of_variables(variables), of_command_line):
        given: Options = {}
        for name, value, place in group:
            places[name] = place
            given[name] = f"{given[name]},{value}" if name == "mail-type" and name in given else value
        replaced = MEMORY_OPTIONS if given.keys() & MEMORY_OPTIONS else ()
        options = {name: value for name, value in options.items() if name not in replaced} | given
    if "ignore-pbs" not in options and (foreign := re.search(r"(?m)^#(PBS|BSUB)\s+-", text)):
        cause = f"sbatch would read this #{foreign[1]} line, and the gateway cannot."
        refuse(_place(text, foreign, source), f'{cause} Write it as an #SBATCH line, or add "#SBATCH --ignore-pbs".')
    if burst_buffer := re.search(r"(?m)^#(BB|DW|BB_LUA)\s", text):
        refuse(_place(text, burst_buffer, source), "Slurm would not see this request for a burst buffer. Use --bbf.")
    return options, places


def _of_variables(variables: Mapping[str, str]) -> Iterator[tuple[str, str | bool, str]]:
    for variable, name in _VARIABLES.items():
        if (value := variables.get(variable)) is None:
            continue
        if name == "switches" and (wait := variables.get("SBATCH_WAIT4SWITCH")):
            value += f"@{wait}"
        if name not in _FLAGS or (name == "exclusive" and value in ("user", "mcs", "topo")):
            yield name, value, f"${variable}"
        elif name in _MAY_TAKE_A_VALUE or re.fullmatch(r"(?i)|yes|-?0*[1-9][0-9]*", value):
            yield name, True, f"${variable}"


def words_of_option(word: str) -> int:
    """Counts the words of the option that starts with this one: 0 if it is none of sbatch's."""
    if long := re.fullmatch(r"(?s)--([\w-]+)(=.*)?", word):
        meant = [long[1]] if long[1] in KNOWN_OPTIONS else [each for each in KNOWN_OPTIONS if each.startswith(long[1])]
        is_pyxis = long[1].startswith("container-") and long[2]
        return 1 if is_pyxis else 0 if not meant else 1 if long[2] or meant[0] in _FLAGS else 2
    if word.startswith("-") and word[1:2] in _SHORT:
        return 1 if word[2:] or _SHORT[word[1]] in _FLAGS else 2
    return 0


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
            refuse(place, "has a quote that is not closed. Close it.")


def _unquoted(match: re.Match[str]) -> str:
    return re.sub(r"\\(.)", r"\1", match[2][1:-1]) if match[2] else match[1]


def _options(words: deque[tuple[str, str]]) -> Iterator[tuple[str, str | bool, str]]:
    while words:
        word, place = words.popleft()
        value: str | None
        if word.lower() in ("hetjob", "packjob", ":"):
            refuse(place, "starts a heterogeneous job, which the gateway cannot follow. Submit it with sbatch.")
        elif long := re.fullmatch(r"--([\w-]+)(?:=(.*))?", word):
            name, value = _in_full(long[1], place), long[2]
        elif word.startswith("-") and word[1:2] in _SHORT:
            name, value = _SHORT[word[1]], word[2:] or None
            if value and name in _FLAGS - {"no-kill"}:
                words.appendleft((f"-{value}", place))
                value = None
        else:
            refuse(place, f'"{word[:40]}" is no option of sbatch. Correct it, or start a comment with #.')
        if value is None and name not in _FLAGS:
            # A site's plugin may add options, and only the next word can show whether they take a value.
            if words and (name in KNOWN_OPTIONS or not words[0][0].startswith("-")):
                value = words.popleft()[0]
            elif name in KNOWN_OPTIONS:
                refuse(place, f"--{name} needs a value. Add one.")
        yield _SYNONYMS.get(name, name), True if value is None else value, place


def _in_full(name: str, place: str) -> str:
    meant = [name] if name in KNOWN_OPTIONS else sorted(each for each in KNOWN_OPTIONS if each.startswith(name))
    if len({_SYNONYMS.get(each, each) for each in meant}) > 1:
        refuse(place, f"--{name} is short for both --{meant[0]} and --{meant[1]}. Write it out.")
    return meant[0] if meant else name


def _place(text: str, match: re.Match[str], source: str) -> str:
    line = text.count("\n", 0, match.start()) + 1
    return f"{source}:{line}"


def refuse(place: str, message: str) -> NoReturn:
    raise InputError.at(place, message)
