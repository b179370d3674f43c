"""Reads an Apptainer definition file as a recipe."""

import glob
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path

from gateway.errors import InputError, Problem
from gateway.images.recipe import Locate, Recipe, Step, call, require_declared
from gateway.spec.document import read_text
from gateway.spec.image import ImageReference

_PREFIXES = {
    "docker": "",
    "localimage": "",
    "oras": "oras://",
    "library": "library://",
    **{agent: f"{agent}:" for agent in ("docker-archive", "oci-archive", "oci")},
}
_HEADER = re.compile(r"(?i)\s*(bootstrap|from|registry|namespace)\s*:\s*(.*?)\s*(?:#.*)?")
_SECTION = re.compile(r"\s*%(\w+)\s*(.*?)\s*(?:#.*)?")
_ARGUMENT = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_MOUNT_POINT = '%setup\nmkdir -p "${APPTAINER_ROOTFS:-$SINGULARITY_ROOTFS}/gateway/host"\n'


def read_definition(file: Path, context: Path, arguments: Mapping[str, str], locate: Locate) -> Recipe:
    lines = read_text(file).split("\n")
    if any("\0" in line for line in lines):
        raise InputError.at(file, "holds a NUL character. Remove it.")
    first = next((index for index, line in enumerate(lines) if re.match(r"(?i)\s*(bootstrap\s*:|%)", line)), None)
    if first is None or "%" in lines[first].partition(":")[0]:
        raise InputError.at(file, 'has no header. Start it with "Bootstrap: docker" and "From: IMAGE".')
    later = [index for index in range(first + 1, len(lines)) if lines[index].lower().startswith("bootstrap:")]
    require_declared(arguments, set(_ARGUMENT.findall("\n".join(lines))), file)
    bases: list[ImageReference] = []
    files: set[Path] = set()
    written = list(lines)
    for start, end in pairwise([first, *later, len(lines)]):
        stage = list(_sections(lines, 0 if start == first else start, end))
        defaults = [line.strip().partition("=") for _, section, line in stage if section == "arguments"]
        values = {name.strip(): value.strip().strip("\"'") for name, _, value in defaults} | dict(arguments)
        header = {}
        for index, section, line in stage:
            text = _with_arguments(line, values)
            if section == "header" and (found := _HEADER.fullmatch(text)):
                header[found[1].lower()] = index, found[2]
            elif section in ("files", "appfiles") and text.strip() and not text.lstrip().startswith("#"):
                files.update(_sources(text, context, f"{file}:{index + 1}"))
            elif section == "%post":
                written[index] += "\n. /gateway/host/variables.sh"
        if header["bootstrap"][1] in _PREFIXES and "from" in header:
            bases.append(_base(header, file, context, locate))
            for index, _ in header.values():
                written[index] = ""
            written[start] = f"Bootstrap: localimage\nFrom: @BASES@/{len(bases) - 1}"
        written[end - 1] += f"\n{_MOUNT_POINT}"
    inner = [path for path in files if not path.is_absolute()]
    top = Path(os.path.commonpath([context, *(os.path.normpath(context / path) for path in inner)]))
    names = {str(path) if path.is_absolute() else os.path.relpath(context / path, top) for path in files}
    definition, options = "\n".join(written), []
    for name, value in arguments.items():
        if name in _ARGUMENT.findall(definition):
            options += ["--build-arg", f"{name}={value}"]
    code = call("build_definition", os.path.relpath(context, top), definition, *options)
    step = Step(f"apptainer build {file.name}", code)
    return Recipe(str(file), (step,), tuple(bases), top, tuple(sorted(names)), follows_links=True)


def _with_arguments(line: str, values: Mapping[str, str]) -> str:
    return _ARGUMENT.sub(lambda match: values.get(match[1], match[0]), line)


def _sections(lines: list[str], start: int, end: int) -> Iterator[tuple[int, str, str]]:
    """Pairs each line with its section. The line that opens a plain section has that section's name with a %."""
    section = "header"
    for index in range(start, end):
        if opening := _SECTION.fullmatch(lines[index]):
            name, options = opening[1].lower(), opening[2]
            section = "other" if name == "files" and options else name
            yield index, f"%{name}" if re.fullmatch(r"(-c\s+\S*/(ba|da|z)?sh\b.*)?", options) else "other", ""
        else:
            yield index, section, lines[index]


def _base(header: Mapping[str, tuple[int, str]], file: Path, context: Path, locate: Locate) -> ImageReference:
    agent, (index, name) = header["bootstrap"][1], header["from"]
    name = "/".join([*(header[key][1] for key in ("registry", "namespace") if key in header), name])
    if agent == "localimage":
        name = str(context / os.path.expanduser(name))
    try:
        return locate(_PREFIXES[agent] + name.removeprefix(f"{agent}://"))
    except ValueError as error:
        raise InputError(Problem(f"{file}:{index + 1}", "From", str(error))) from None


def _sources(line: str, context: Path, place: str) -> Iterator[Path]:
    """Follows links, as Apptainer does when it copies."""
    try:
        pattern = shlex.split(line)[0]
    except ValueError:
        raise InputError(Problem(place, "%files", "has a quote that is not closed. Close it.")) from None
    matches = [each for each in glob.glob(pattern, root_dir=context) if os.path.exists(context / each)]
    if not matches:
        raise InputError(Problem(place, "%files", f"{context / pattern} does not exist. Check the path."))
    for match in matches:
        yield Path(match)
        for parent, folders, names in os.walk(context / match, followlinks=True):
            for name in (*folders, *names):
                if os.path.exists(os.path.join(parent, name)):
                    yield Path(match, os.path.relpath(parent, context / match), name)
