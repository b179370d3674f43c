"""The job form's fields, and how their text becomes a job file and back."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

import yaml

from gateway.errors import InputError, Problem
from gateway.spec.document import parse_document, value_at
from gateway.spec.job import JobSpec
from gateway.spec.layers import merge
from gateway.spec.validation import type_at
from gateway.util.units import format_duration, format_size, parse_duration, parse_size

Kind = Literal["text", "size", "time", "choice", "flag", "command", "words", "pairs", "yaml", "folder"]


@dataclass(frozen=True)
class Field:
    name: str
    """It is the path in a job file, for all but the base folder."""
    label: str
    kind: Kind = "text"
    example: str = ""
    hint: str = ""

    @property
    def choices(self) -> tuple[str, ...]:
        annotation = type_at(JobSpec, self.name.split("."))
        return ("true", "false") if annotation is bool else get_args(annotation)


SECTIONS: dict[str, tuple[Field, ...]] = {
    "Job": (
        Field("name", "Name", example="finetune"),
        Field("image", "Image", example="python:3.12"),
        Field("command", "Command", "command", "python train.py", "Runs under bash. Empty: the image's entrypoint."),
        Field("folder", "Base folder", "folder", hint="Mounted in the container. Relative paths start here."),
    ),
    "Resources": (
        Field("resources.shape", "Shape", "choice"),
        Field("queue", "Queue", "choice"),
        Field("workers", "Workers", example="1"),
        Field("resources.timeout", "Time limit", "time", "like 2h"),
        Field("resources.cpu", "CPUs"),
        Field("resources.memory", "Memory", "size", "like 4G"),
        Field("resources.gpu", "GPUs"),
    ),
    "Environment": (
        Field("environment", "Variables", "pairs", "EPOCHS=10", "One NAME=VALUE on each line."),
        Field("secrets", "Secrets", "pairs", "HF_TOKEN", "NAME or VARIABLE=name, from gateway secret set."),
        Field("params", "Parameters", "yaml", "DAY: monday", "A clone keeps those of its job."),
        Field("path", "First on PATH", "yaml", "- /opt/tool/bin"),
        Field("unset", "Unset", "words", "PYTHONPATH"),
        Field("modules", "Modules", "words", "gcc/13"),
        Field("ports", "Ports", "words", "8888"),
        Field("keep_alive", "Keep the container until its time limit", "flag"),
    ),
    "Container": (
        Field("args", "Arguments", "yaml", "[--epochs, 10]", "For the image's entrypoint."),
        Field("build", "Build", "yaml", "{requirements: requirements.txt}"),
        Field("user", "User", "choice"),
        Field("writable", "Let the job write anywhere in the image", "flag"),
    ),
    "Files and data": (
        Field("mounts", "Mounts", "yaml", "- /datasets/corpus:/data:ro"),
        Field("volumes", "Volumes", "yaml", "hub: ~/.cache/huggingface"),
        Field("datasets", "Datasets", "yaml", "- {name: corpus, mount: /data}"),
        Field("outputs", "Outputs", "yaml", "- {name: model, path: /output/model.pt}"),
        Field("inputs", "Inputs", "yaml", "- {job: ID, output: model, mount: /model.pt}"),
        Field("script", "sbatch script", hint="In place of an image and a command."),
        Field("workdir", "Working folder"),
        Field("base", "Mount of the base folder", "choice"),
        Field("resources.disk", "Scratch at /tmp", "size", "like 50G"),
        Field("resources.shm", "Shared memory", "size", "like 8G"),
        Field("resources.exclusive", "Take whole nodes", "flag"),
    ),
    "Scheduling": (
        Field("project", "Project"),
        Field("cluster", "Cluster", hint="Another one under the same Slurm database."),
        Field("priority", "Priority", "choice"),
        Field("visibility", "Visibility", "choice"),
        Field("resources.gpu_type", "GPU type"),
        Field("start_at", "Earliest start", example="now+2h"),
        Field("max_parallel", "Most tasks at once"),
        Field("matrix", "Sweep", "yaml", "RATE: [0.1, 0.01]"),
        Field("pack", "Pack the tasks into a few Slurm jobs", "flag"),
        Field("reuse", "Reuse an earlier result", "yaml", "{watch: [train.py]}"),
        Field("depends_on", "Depends on", "yaml", "- JOB-ID"),
    ),
    "Launch and recovery": (
        Field("launcher.type", "Launcher", "choice"),
        Field("launcher.until", "End with", "choice"),
        Field("launcher.processes_per_node", "Processes per worker"),
        Field("launcher.parameter_servers", "Parameter servers"),
        Field("prepare", "Prepare", "command", "", "Runs once on every node, before the command."),
        Field("retries", "Retries", "yaml", "{job: 2, memory_factor: 2}"),
        Field("checkpoint", "Checkpoint", "yaml", "{signal: USR1, before: 2m}"),
        Field("stall_timeout", "Stop after a silence of", "time", "like 20m"),
        Field("max_failures", "Cancel a sweep after this many failures", example="20, or 5%"),
    ),
    "Registry, logs and alerts": (
        Field("registry", "Registry"),
        Field("registry_auth", "Secret with its login"),
        Field("logs.dir", "Folder for logs"),
        Field("logs.collect", "Keep logs", "choice"),
        Field("notify", "Alerts", "yaml", "{email: you@example.org}"),
        Field("slurm", "sbatch options", "yaml", "constraint: ib"),
        Field("slurm_step", "srun options", "yaml", "cpu-bind: cores"),
    ),
}
FIELDS = {field.name: field for fields in SECTIONS.values() for field in fields}

_NAMED_BY_SLURM = {r"(?i)\baccount\b|\bproject\b": "project", "time limit": "resources.timeout", "partition": "queue"}
_CALLED_BY_SLURM = {"constraint": "feature", "licenses": "license", "nodelist": "node name", "exclude": "node name"}


def read_form(values: Mapping[str, str]) -> tuple[dict[str, Any], list[Problem]]:
    data: dict[str, Any] = {}
    problems = []
    for name, field in FIELDS.items():
        if field.kind != "folder" and (text := values.get(name, "").replace("\r\n", "\n")).strip():
            try:
                value = _parse(field, text)
            except (ValueError, InputError) as error:
                problems.append(Problem("", name, re.sub(r"^line:([0-9]+): ", r"line \1 ", str(error))))
                continue
            for part in reversed(name.split(".")):
                value = {part: value}
            data = merge(data, value)
    return data, problems


def _parse(field: Field, text: str) -> Any:
    yaml_starts = {"yaml": "", "command": '["', "pairs": "{"}
    if text.startswith(yaml_starts.get(field.kind, ())):
        document = parse_document(text, "line")
        if document.problems:
            raise InputError(*document.problems)
        return document.data
    if field.kind == "pairs":
        lines = [line.lstrip() for line in text.split("\n") if line.strip()]
        if field.name == "environment" and (bare := [line for line in lines if "=" not in line]):
            raise ValueError(f'"{bare[0][:40]}" has no "=". Write NAME=VALUE, one on each line.')
        return lines
    if field.kind == "time":
        parse_duration(text)  # A bare number would be seconds, which nobody means here.
    return text.replace(",", " ").split() if field.kind == "words" else text.strip()


def fill_form(data: Mapping[str, Any]) -> dict[str, str]:
    """Takes a job's fields in their full form."""
    values = {}
    for name, field in FIELDS.items():
        value = value_at(data, name.split("."))
        if value not in (None, [], {}) or (name in ("checkpoint", "reuse") and value == {}):
            values[name] = _show(field, value)
    return values


def _show(field: Field, value: Any) -> str:
    match field.kind:
        case "yaml":
            return as_yaml(value).rstrip("\n")
        case "pairs" if not any(re.search("[\r\n]", text) for text in value.values()):
            return "\n".join(f"{name}={text}" for name, text in value.items())
        case "pairs" | "command" if not isinstance(value, str):
            return json.dumps(value, ensure_ascii=False)
        case "command" if value.startswith('["'):
            return f" {value}"  # Or it would be read as a list.
        case "words":
            return ", ".join(map(str, value))
        case "size" if value != "all":
            return size if parse_size(size := format_size(value)) == value else f"{value}M"
        case "time":
            return time if parse_duration(time := format_duration(value)) == value else f"{value}s"
    return json.dumps(value) if isinstance(value, bool) else str(value)


class _Dumper(yaml.SafeDumper):
    """Our own reader keeps every value as text, so a number needs no quotes."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        if re.fullmatch(r"0|[1-9][0-9]*|true|false", data):
            return self.represent_scalar(f"tag:yaml.org,2002:{'int' if data.isdecimal() else 'bool'}", data)
        return self.represent_scalar("tag:yaml.org,2002:str", str(data), "|" if "\n" in data else None)


_Dumper.add_multi_representer(str, _Dumper.represent_str)
_Dumper.add_representer(str, _Dumper.represent_str)


def as_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)


def field_named_in(refusal: str, values: Mapping[str, str]) -> str:
    """Slurm and a site's filter refuse a whole job, and only their words say for what."""
    options = read_form(values)[0].get("slurm") or {}
    for option in options if isinstance(options, dict) else ():
        if re.search(
            rf"(?i)(?<![a-z])({re.escape(option)}|{_CALLED_BY_SLURM.get(option, 'sbatch does not')})", refusal
        ):
            return "slurm"
    named = next((name for words, name in _NAMED_BY_SLURM.items() if re.search(words, refusal)), "")
    return named or ("slurm" if options and "Slurm re" in refusal else "")


def errors_by_field(problems: Iterable[Problem]) -> dict[str, str]:
    """Keeps the form's order. What belongs to no field goes under the empty name."""
    errors: dict[str, str] = {}
    for problem in problems:
        name = next((each for each in FIELDS if re.match(rf"{re.escape(each)}($|[.\[])", problem.field)), "")
        name = name or next((each for each in FIELDS if each.startswith(f"{problem.field}.")), "")
        label = FIELDS[name].label if name and len(name) >= len(problem.field) else problem.field
        message = f"{label + ': ' if label else ''}{_in_form_words(problem.message)}"
        if message not in errors.setdefault(name, ""):
            errors[name] = f"{errors[name]}\n{message}".strip()
    return {name: errors[name] for name in (*FIELDS, "") if name in errors}


def _in_form_words(message: str) -> str:
    """A cure that is written for a job file or a flag names the form's fields instead."""

    def setting(found: re.Match[str]) -> str:
        for name in (found["name"], f"resources.{found['name']}", f"{found['name']}.type"):
            if name in FIELDS:
                return f'"{found["quoted"] or found["bare"]}" under {FIELDS[name].label}'
        return found[0]

    message = re.sub(r' Add ".*", or pass --\w+\.$', "", message)
    message = re.sub(
        r'(")?(?<![\w.-])(?P<name>[a-z_.]+): (?(1)(?P<quoted>[^"]+)"|(?P<bare>[0-9]\w*))', setting, message
    )
    dotted = "|".join(re.escape(name) for name in FIELDS if "." in name)
    return re.sub(rf"\b({dotted})\b", lambda found: FIELDS[found[1]].label, message)
