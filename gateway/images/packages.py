"""Makes a recipe that adds packages to an image."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from gateway.errors import InputError
from gateway.images.locks import read_pixi, read_uv
from gateway.images.package_files import PackageFiles
from gateway.images.recipe import FINISH, Recipe, Step, call
from gateway.spec.document import read_toml, table_at
from gateway.spec.image import ImageReference
from gateway.spec.sections import ADDITIONS, Build
from gateway.util.files import TEMPLATES

_CONDA_PREFIX = "/opt/conda-env"
_APT = """command -v apt-get >/dev/null || { echo 'This image has no apt-get. Install with "run".'; exit 1; }
export DEBIAN_FRONTEND=noninteractive
mkdir -p /gateway/cache/apt/partial && apt-get update &&
  apt-get install --yes --no-install-recommends -o Dir::Cache::archives=/gateway/cache/apt -- "$@" &&
  apt-get clean && rm -rf /var/lib/apt/lists/*"""
_PIP = """python=$(command -v python3 || command -v python) && "$python" -c 'import pip' 2>/dev/null ||
  { echo 'This image has no pip. Choose one like python:3.13-slim, or add "apt: [python3-pip]".'; exit 1; }
unset PIP_NO_CACHE_DIR
export PIP_BREAK_SYSTEM_PACKAGES=1 PIP_ROOT_USER_ACTION=ignore
exec "$python" -m pip install --cache-dir /gateway/cache/pip "$@"
"""
_CONDA = """conda=$(command -v micromamba || command -v mamba || command -v conda || command -v /gateway/micromamba) ||
  { echo 'This image has no conda. Choose one like condaforge/miniforge3, or put micromamba on your PATH.'; exit 1; }
export CONDA_PKGS_DIRS=/gateway/cache/conda PIP_CACHE_DIR=/gateway/cache/pip
export CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true
exec "$conda" env create --prefix "$1" --file "$2"
"""
_ACTIVATE = f"""export CONDA_PREFIX={_CONDA_PREFIX}
for script in {_CONDA_PREFIX}/etc/conda/activate.d/*.sh; do if [ -f "$script" ]; then . "$script"; fi; done"""
_BASH_OR_SH = 'if command -v bash >/dev/null; then exec bash -ec "$0"; else exec /bin/sh -ec "$0"; fi'


def read_packages(
    build: Build,
    image: ImageReference,
    base: Path,
    seen_at: Path,
    paths: Mapping[str, Path],
    left_out: Collection[Path],
) -> Recipe:
    """`paths` has the files and folders that `build` names. The job sees `base` under the path `seen_at`."""
    files, chosen = PackageFiles(left_out), []
    if build.conda:
        files.environment(paths["conda"])
    if build.requirements:
        files.requirements(paths["requirements"], base)
    for package in build.pip:
        files.line(package, "build.pip", base, base)
    if build.uv:
        chosen = read_uv(paths["uv"], build.groups, files)
    if build.pixi:
        chosen = read_pixi(paths["pixi"], build.groups, files)
    context = Path(os.path.commonpath([base, *files.files]))
    if files.in_place and len(context.parts) < 2:
        raise InputError(f"build: the files that it reads have no folder in common with {base}. Move them into it.")
    # An editable package is then found in the base folder when the job runs.
    place = Path(os.path.normpath(seen_at / os.path.relpath(context, base)) if files.in_place else "/gateway/context")
    seen = {field: place / path.relative_to(context) for field, path in paths.items()}
    start = (paths.get("uv") or paths.get("pixi") or base).relative_to(context)
    editable = sorted(str(path.relative_to(context)) for path, is_editable in files.packages.items() if is_editable)
    lend = [call("lend_project", place, start)]
    lend += [call("lend_history", place, path.relative_to(context), _name_of(path)) for path in sorted(files.packages)]
    steps = _steps(build, image, "".join(f"{line}\n" for line in lend), seen, chosen)
    keep = [Step("", call("keep_generated", place, _script("generated.py")))] if editable else []
    added = ", ".join(field for field in ADDITIONS if getattr(build, field))
    commands = (Step(command, call("run", "/bin/sh", "-c", _BASH_OR_SH, command)) for command in build.run)
    return Recipe(
        f"{image.text} with {added} of {seen_at}",
        (*steps, *keep, *commands, FINISH),
        (image,),
        context,
        tuple(sorted(str(file.relative_to(context)) for file in files.files)),
        editable=tuple(editable),
        left_out=tuple(left_out),
        manifests=tuple(sorted(str(file.relative_to(context)) for file in files.files if _is_manifest(file, files))),
    )


def _is_manifest(file: Path, files: PackageFiles) -> bool:
    """A package that is installed as a copy may put any part of its pyproject.toml into the image."""
    return file.name in ("pyproject.toml", "pixi.toml") and all(
        is_editable or not file.is_relative_to(folder) for folder, is_editable in files.packages.items()
    )


def _name_of(package: Path) -> str:
    """Spells it as setuptools-scm does in a variable. It is empty where that tool cannot be told by name."""
    file = package / "pyproject.toml"
    whole = read_toml(file) if file.is_file() else {}
    is_told_by_name = "setuptools_scm" in table_at(whole, "tool")
    return re.sub(r"\W+", "_", str(table_at(whole, "project").get("name", ""))).upper() * is_told_by_name


def _script(name: str) -> str:
    return (TEMPLATES / "images/steps" / name).read_text(encoding="utf-8")


def _steps(
    build: Build, image: ImageReference, lend: str, paths: Mapping[str, Path], chosen: list[str]
) -> Iterator[Step]:
    def install(tool: str, script: str, *arguments: object) -> str:
        return call("run_with_downloads", image.text, tool, script, *arguments)

    yield Step(f"unpacking {image.text}", 'from_image 0 "${bases[0]}"')
    if build.apt:
        yield Step(f"apt-get install {' '.join(build.apt)}", "require_root\n" + install("apt", _APT, *build.apt))
    if build.conda:
        create = install("conda", _CONDA, _CONDA_PREFIX, paths["conda"])
        activate = call("activate", _CONDA_PREFIX, _ACTIVATE)
        yield Step(f"conda env create -f {build.conda}", f"lend_micromamba\n{lend}{create}\n{activate}")
    if build.requirements or build.pip:
        listed = ["-r", paths["requirements"]] if build.requirements else []
        # An option and its value may come as one item.
        words = [word for each in build.pip for word in (each.split(None, 1) if each.startswith("-") else [each])]
        shown = " ".join([*(["-r", build.requirements] if build.requirements else []), *build.pip])
        yield Step(f"pip install {shown}", lend + install("pip", _PIP, *listed, *words))
    if build.uv:
        activate = call("activate", "/opt/uv-env", "export VIRTUAL_ENV=/opt/uv-env")
        yield Step(
            " ".join(["uv sync", *chosen]), f"lend_uv\n{lend}{install('uv', _script('uv.sh'), *chosen)}\n{activate}"
        )
    if build.pixi:
        activate = call("activate", "/opt/pixi-env/active", ". /opt/pixi-env/activate.sh")
        yield Step(
            f"pixi install -e {chosen[0]}",
            f"lend_pixi\n{lend}{install('pixi', _script('pixi.sh'), *chosen)}\n{activate}",
        )
