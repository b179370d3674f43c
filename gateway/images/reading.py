"""Reads a job's `build` as a recipe: from a Dockerfile, a definition file, or the packages that it lists."""

import glob
import os
import re
import shlex
import urllib.parse
from collections.abc import Collection, Iterator, Mapping
from itertools import pairwise
from pathlib import Path

from gateway.errors import FieldError, InputError, Problem
from gateway.images.recipe import FINISH, Locate, Recipe, Step, call, require_declared
from gateway.spec.document import read_document, read_text
from gateway.spec.image import ImageReference
from gateway.spec.sections import ADDITIONS, Build
from gateway.store.project_files import project_files

# These are for lists of packages.
_CONDA_PREFIX = "/opt/conda-env"
_APT = """command -v apt-get >/dev/null || { echo 'This image has no apt-get. Install with "run".'; exit 1; }
export DEBIAN_FRONTEND=noninteractive
apt-get update && apt-get install --yes --no-install-recommends -- "$@" &&
  apt-get clean && rm -rf /var/lib/apt/lists/*"""
_PIP = """python=$(command -v python3 || command -v python) && "$python" -c 'import pip' 2>/dev/null ||
  { echo 'This image has no pip. Choose one like python:3.13-slim, or add "apt: [python3-pip]".'; exit 1; }
PIP_BREAK_SYSTEM_PACKAGES=1 PIP_ROOT_USER_ACTION=ignore exec "$python" -m pip install --no-cache-dir "$@\""""
_CONDA = """conda=$(command -v micromamba || command -v mamba || command -v conda || command -v /gateway/micromamba) ||
  { echo 'This image has no conda. Choose one like condaforge/miniforge3, or put micromamba on your PATH.'; exit 1; }
export CONDA_PKGS_DIRS=/tmp/conda-packages CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true PIP_NO_CACHE_DIR=1
"$conda" env create --prefix "$1" --file "$2" && rm -rf "$CONDA_PKGS_DIRS\""""
_ACTIVATE = f"""export CONDA_PREFIX={_CONDA_PREFIX}
for script in {_CONDA_PREFIX}/etc/conda/activate.d/*.sh; do if [ -f "$script" ]; then . "$script"; fi; done"""
_BASH_OR_SH = 'if command -v bash >/dev/null; then exec bash -ec "$0"; else exec /bin/sh -ec "$0"; fi'
_BY_PRODUCT = re.compile(r"(^|/)(__pycache__|[^/]*\.egg-info)(/|$)")
_PACKAGING = re.compile(r"pyproject\.toml|setup\.(py|cfg)|requirements.*\.(txt|in)")
_INCLUDE = re.compile(r"(?:-[rc]|--requirement|--constraint)[=\s]*(.+)")
_LOCAL = re.compile(
    r"(?P<editable>-e|--editable)?(?:-f|--find-links|[\w.\[\],-]+\s*@)?[=\s]*"
    r"(?:file:(?://)?(?P<url>[^\s;#]+?)|(?P<path>[.~/][^;]*?|[^\s:;]+\.(?:whl|zip|tar\.gz)|\w[\w.-]*/[^\s:;]*?))"
    r"(?:\[[\w,. -]*\])?(?:#\S*)?\s*(?:;.*|\s--hash.*)?"
)

# These are for definition files.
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


def read_recipe(
    build: Build,
    image: ImageReference | None,
    base: Path,
    locate: Locate,
    left_out: Collection[Path],
    architecture: str | None,
) -> Recipe:
    """Raises `FieldError` for a fault in the job file, and `InputError` for one in a file that it names."""
    paths = {}
    for field in ("context", "dockerfile", "definition", "requirements", "conda"):
        if text := getattr(build, field):
            paths[field] = path = Path(os.path.abspath(base / os.path.expanduser(text)))
            kind, exists = ("folder", os.path.isdir) if field == "context" else ("file", os.path.isfile)
            if not exists(path):
                raise FieldError(field, f"{path} is not a {kind}. Check the path, which starts at the base folder.")
    context = paths.get("context", base)
    if build.dockerfile:
        from gateway.images.dockerfile import BuildContext, Dockerfile

        file = paths["dockerfile"]
        return Dockerfile(file, BuildContext(context, file, left_out), build.args, locate, architecture).recipe()
    if build.definition:
        return _read_definition(paths["definition"], context, build.args, locate)
    assert image
    return _read_packages(build, image, base, paths, _Reads(left_out))


class _Reads:
    """Collects the files that pip and conda will open."""

    def __init__(self, left_out: Collection[Path]) -> None:
        self.files: set[Path] = set()
        self.also_copied: set[Path] = set()
        self.in_place = False
        """Something knows a file by its absolute path, which the build must then keep."""
        self._left_out = left_out

    def requirements(self, file: Path, start: Path) -> None:
        if file not in self.files:
            self._add(file)
            for number, line in enumerate(read_text(file).split("\n"), 1):
                self.line(line, f"{file}:{number}", file.parent, start)

    def environment(self, file: Path) -> None:
        self._add(file)
        document = read_document(file)
        wanted = document.data.get("dependencies") if isinstance(document.data, dict) else None
        if not isinstance(wanted, list):
            raise InputError(document.problem((), 'lists no "dependencies". Write it as "conda env export" does.'))
        for each in wanted:
            if isinstance(each, dict) and isinstance(each.get("pip"), list):
                for line in each["pip"]:
                    self.line(str(line), str(file), file.parent, file.parent)

    def line(self, text: str, place: str, beside: Path, start: Path) -> None:
        """pip looks for another list beside this one, and for a package where it was started."""
        text = re.sub(r"(^|\s)#.*|\\$", "", text).strip()
        if (included := _INCLUDE.fullmatch(text)) and "://" not in text:
            self.requirements(self._existing(included[1].removeprefix("file:"), beside, place), start)
        elif local := _LOCAL.fullmatch(text):
            path = self._existing(local["path"] or urllib.parse.unquote(local["url"]), start, place)
            self.in_place |= bool(local["editable"])
            self._add(path)
            if path.is_dir():
                self._add_package(path, editable=bool(local["editable"]))

    def _add_package(self, folder: Path, *, editable: bool) -> None:
        for file in map(Path, project_files(folder, self._left_out)):
            name = str(file.relative_to(folder))
            if _BY_PRODUCT.search(name):
                continue
            # The job imports an editable package's code from where it lies.
            if editable and not _PACKAGING.fullmatch(name):
                self.also_copied.add(file)
            else:
                self.files.add(file)

    def _existing(self, text: str, start: Path, place: str) -> Path:
        text = os.path.expanduser(text.strip("\"'"))
        self.in_place |= os.path.isabs(text)
        path = Path(os.path.abspath(start / text))
        if not os.path.exists(path):
            raise InputError.at(place, f"{path} does not exist. Check the path, or name a package instead.")
        return path

    def _add(self, path: Path) -> None:
        self.files.add(path)
        if path.is_symlink():
            self.in_place |= os.path.isabs(os.readlink(path))
            self._add(Path(os.path.normpath(path.parent / os.readlink(path))))


def _read_packages(build: Build, image: ImageReference, base: Path, paths: Mapping[str, Path], reads: _Reads) -> Recipe:
    if build.conda:
        reads.environment(paths["conda"])
    if build.requirements:
        reads.requirements(paths["requirements"], base)
    for package in build.pip:
        reads.line(package, "build.pip", base, base)
    context = Path(os.path.commonpath([base, *reads.files]))
    if reads.in_place and len(context.parts) < 2:
        raise InputError(f"build: the files that pip reads have no folder in common with {base}. Move them into it.")
    # An editable package is then found in the base folder when the job runs.
    place = context if reads.in_place else Path("/gateway/context")
    seen = {field: place / path.relative_to(context) for field, path in paths.items()}
    start = base.relative_to(context)
    lend = f'mkdir -p "$recipe/context"/{call(start)}\nlend "$recipe/context" {call(place)}\n'
    steps = _steps(build, image, f"{lend}run_in={call(place / start)}\n", seen)
    added = ", ".join(field for field in ADDITIONS if getattr(build, field))
    name = f"{image.text} with {added} of {base}"
    files = sorted(str(file.relative_to(context)) for file in reads.files)
    others = sorted(str(file.relative_to(context)) for file in reads.also_copied - reads.files)
    return Recipe(name, tuple(steps), (image,), context, tuple(files), also_copied=tuple(others))


def _steps(build: Build, image: ImageReference, lend: str, paths: Mapping[str, Path]) -> Iterator[Step]:
    yield Step(f"unpacking {image.text}", 'from_image 0 "${bases[0]}"')
    if build.apt:
        yield Step(f"apt-get install {' '.join(build.apt)}", call("run", "/bin/sh", "-c", _APT, "apt", *build.apt))
    if build.conda:
        create = call("run", "/bin/sh", "-c", _CONDA, "conda", _CONDA_PREFIX, paths["conda"])
        activate = f'echo {call(_ACTIVATE)} >"$root/.singularity.d/env/93-conda.sh"'
        first = f'set_env PATH {_CONDA_PREFIX}/bin:"${{vars[PATH]}}"'
        yield Step(f"conda env create -f {build.conda}", f"lend_micromamba\n{lend}{create}\n{first}\n{activate}")
    if build.requirements or build.pip:
        listed = ["-r", paths["requirements"]] if build.requirements else []
        # An option and its value may come as one item.
        words = [word for each in build.pip for word in (each.split(None, 1) if each.startswith("-") else [each])]
        shown = " ".join([*(["-r", build.requirements] if build.requirements else []), *build.pip])
        yield Step(f"pip install {shown}", lend + call("run", "/bin/sh", "-c", _PIP, "pip", *listed, *words))
    for command in build.run:
        yield Step(command, call("run", "/bin/sh", "-c", _BASH_OR_SH, command))
    yield FINISH


def _read_definition(file: Path, context: Path, arguments: Mapping[str, str], locate: Locate) -> Recipe:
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
