"""Reads a job's `build` as a recipe: from a Dockerfile, a definition file, or the packages that it lists."""

import os
import re
import urllib.parse
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from gateway.errors import FieldError, InputError, Problem
from gateway.images.recipe import FINISH, Locate, Recipe, Step, call
from gateway.spec.document import read_document, read_text
from gateway.spec.image import ImageReference
from gateway.spec.sections import ADDITIONS, Build
from gateway.store.project_files import project_files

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
        from gateway.images.dockerfile import Dockerfile

        return Dockerfile(paths["dockerfile"], context, build.args, locate, left_out, architecture).recipe()
    if build.definition:
        from gateway.images.definition import read_definition

        return read_definition(paths["definition"], context, build.args, locate)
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
            raise InputError(Problem(place, "", f"{path} does not exist. Check the path, or name a package instead."))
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
