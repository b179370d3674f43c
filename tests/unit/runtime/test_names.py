"""The runtime shares its shell with a site's lines, so its names have a prefix."""

import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from gateway import Gateway
from gateway.store.folders import runtime

SITE_FUNCTIONS = {"main", "cannot_launch", "find_apptainer", "load_module_system", "own_mount", "pass"}
SITE_VARIABLES = {
    *("role", "attempt", "here", "logs", "task_index", "node", "cpus", "memory_mb", "scratch", "scratch_root"),
    *("worker_index", "processes", "process_index", "rank"),
}
# The shell's and Slurm's.
FOREIGN = {"_", "IFS", "PATH", "TERM", "TZ", "LC_ALL", "SLURM_BITSTR_LEN", "SLURM_TIME_FORMAT", "SLURM_MEM_PER_GPU"}
FOREIGN |= {"SLURM_CPUS_ON_NODE", "SLURM_CPUS_PER_TASK", "SLURM_GPUS_ON_NODE", "SLURM_JOB_CPUS_PER_NODE"}
FOREIGN |= {"CUDA_VISIBLE_DEVICES", "APPTAINER_CONFIGDIR", "APPTAINER_SHARENS"}
# These are local to a function that reaches the runtime through the job's script, which is not read here.
LOCAL_ABOVE_THE_SCRIPT = {"gw_passed", "gw_wrapper", "gw_driver", "gw_mpi_plugin"}
FUNCTION = re.compile(r"^(\w+)\(\)", re.MULTILINE)
NOT_CODE = re.compile(r"\\.|\$'(\\.|[^'])*'|'[^']*'|(?<!\S)#[^\n]*", re.DOTALL)
ASSIGNMENTS = (
    r"(?:^|(?<=[\s;(]))(?<!\\ )(?<!=[=~] )([A-Za-z_]\w*)(?:\[[^\]]*\])?\+?=",
    r"\b(\w+)(?:\[\w+\])?(?: [-+*/]?= |\+\+|--\))",
    r"\+\+(\w+)",
    r"\$\{(\w+)(?:\[\w+\])?:=",
    r"(?<!\$)\{(\w+)\}[<>](?!&-)",
    r"\b(?:for|printf -v) (\w+)",
    r"\b(?:read|mapfile)\b[^<;&\n]*?((?: [a-z_]\w*)+)(?: <|;)",
)


def code_of(text):
    """Without comments and quoted text, but with the commands of traps and the expansions inside double quotes."""
    text = re.sub(r"trap '([^']*)'", r"trap ; \1;", text)
    code, closers, at = "", [], 0
    while at < len(text):
        quoted, piece = closers[-1:] == ['"'], text[at]
        if (not quoted or piece == "\\") and (skipped := NOT_CODE.match(text, at)):
            code += "\\ " if skipped[0] == "\\ " else "''"
            at = skipped.end()
            continue
        if closers[-1:] == [piece]:
            closers.pop()
        elif opener := re.match(r'"|\$\(|\$\{', text[at : at + 2]):
            piece = opener[0]
            closers.append({'"': '"', "$(": ")", "${": "}"}[piece])
        elif piece == "(" and closers[-1:] == [")"]:
            closers.append(")")
        elif quoted:
            name = re.compile(r"\$\w+").match(text, at)
            code += name[0] if name else "."
            at = name.end() if name else at + 1
            continue
        code, at = code + piece, at + len(piece)
    assert not closers
    return code


def assigned(code):
    # These KEY=VALUE words are arguments.
    code = re.sub(r"\b(gw_(record|record_line|entry)|dd|scontrol update) .*|\bwhy=\w+|entry\[1\]=\S+", "", code)
    return {name for pattern in ASSIGNMENTS for names in re.findall(pattern, code) for name in names.split()}


def global_variables(text):
    """Those that are assigned somewhere, and are local neither there nor in a function that leads there."""
    top, *parts = FUNCTION.split(code_of(text))
    bodies = dict(zip(parts[::2], parts[1::2], strict=True))
    words = {name: set(re.findall(r"\w+", body)) for name, body in bodies.items()}
    found = assigned(top)
    for name, body in bodies.items():
        # What follows a function's end is at the top level again.
        found |= set(re.findall(r"^(\w+)=", body, re.MULTILINE))
        callers = {name}
        while more := {caller for caller in bodies if words[caller] & callers} - callers:
            callers |= more
        declarations = " ".join(line for each in callers for line in re.findall(r"\blocal (.*)", bodies[each]))
        found |= assigned(body) - set(re.findall(r"(?<!\S)\w+", declarations))
    return found


def test_functions_have_the_prefix():
    listing = subprocess.run(["bash"], input=runtime() + "compgen -A function", env={}, capture_output=True, text=True)
    assert {name for name in listing.stdout.split() if not name.startswith("gw_")} == SITE_FUNCTIONS


def test_global_variables_have_the_prefix():
    plain = {name for name in global_variables(runtime()) if not name.startswith(("gw_", "GATEWAY_"))}
    assert plain - FOREIGN == SITE_VARIABLES


def test_each_global_variable_is_declared_once():
    declarations = " ".join(re.findall(r"^(?:declare .*|gw_\w+=)", runtime(), re.MULTILINE))
    counts = Counter(re.findall(r"\bgw_\w+", declarations))
    names = {name for name in global_variables(runtime()) if name.startswith("gw_")} - LOCAL_ABOVE_THE_SCRIPT
    assert {name: counts[name] for name in names if counts[name] != 1} == {}


@pytest.mark.parametrize(
    "line",
    ["x=1", "x+=(1)", "read -r _ x <f", "for x in 1; do :; done", "printf -v x 1", "((x++))", "trap 'x=1' INT"],
)
def test_a_stray_global_is_found(line):
    assert global_variables(f"gw_a() {{\n  local y\n  y=1\n  {line}\n}}\ngw_b() {{\n  local x\n}}\n") - {"_"} == {"x"}


def test_the_names_kept_for_sites_are_documented():
    section = (Path(__file__).parents[3] / "docs/admin.md").read_text().partition("## Script templates")[2]
    assert set(re.findall(r"`\$?(\w+)", section)) >= SITE_FUNCTIONS | SITE_VARIABLES


def test_the_runtime_keeps_its_own_copy_of_the_scripts_names(job_file):
    script = Gateway().render(job_file("command: [echo, 'two words', '']\nworkers: 2\nbase: none"))
    check = """gw_copy_from_script
        workers=9 command=other
        launcher_variables() { :; }
        launcher_variables
        printf '%s|' "$gw_workers" "${gw_command[@]}" "${#gw_needs[@]}" "${gw_passed[0]}" "${gw_gpus-unset}"
    """
    text = script.partition('\nsource "')[0] + f"\n{runtime()}\n{check}"
    result = subprocess.run(["bash"], input=text, env={"gpus": "4"}, capture_output=True, text=True, check=True)
    assert result.stdout == "2|echo|two words||0|PET_NNODES=2|unset|"
