"""What runs in a job's container: its image, command, launcher and variables."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from gateway.errors import FieldError, InputError
from gateway.images.recipe import Recipe
from gateway.plan.draft import Draft
from gateway.spec.image import ImageReference
from gateway.spec.job import NO_IMAGE, JobSpec
from gateway.spec.sections import ADDITIONS, Build
from gateway.spec.variables import PROMPTS, why_it_cannot_arrive
from gateway.store.secrets import Secrets


def _recipe_of_own_files(draft: Draft, read: Callable[..., Recipe]) -> Recipe | None:
    """A past job's image is built from the files of its snapshot, unless that lacks some, as those that git ignores."""
    try:
        return read(base=draft.request.own_files, left_out=()) if draft.request.own_files else None
    except (FieldError, InputError):
        draft.warnings.append("its snapshot lacks files that the build needs, so a new build would use today's.")
        return None


def plan_image(draft: Draft, recipes: dict[str, Recipe]) -> tuple[ImageReference | None, Recipe | None]:
    """`recipes` keeps those read so far, since the jobs of a run mostly share one."""
    spec, config, architecture = draft.spec, draft.config, draft.queue.architecture
    if spec.image == NO_IMAGE:
        for name in {"build", "writable", "user"} & draft.request.own.data.keys():
            if getattr(spec, name) not in (False, "self"):
                draft.refuse((name,), 'needs a container, and "image: none" has none. Remove it, or name an image.')
        return None, None
    draft.require_secret(("registry_auth",), spec.registry_auth)

    def locate(name: str) -> ImageReference:
        reference = config.locate_image(name, draft.base, spec.registry, spec.registry_auth)
        return replace(reference, architecture=architecture)

    try:
        image = locate(spec.image) if spec.image else None
    except ValueError as error:
        draft.refuse((error.field if isinstance(error, FieldError) else "image",), str(error))
        return None, None
    if not (spec.build and _is_one_kind(draft, spec.build) and (image or spec.build.file)):
        return image, None
    from gateway.images.reading import read_recipe

    key = repr(
        (spec.build, draft.base, draft.request.own_files, image, spec.registry, spec.registry_auth, architecture)
    )
    try:
        if key not in recipes:
            read = partial(read_recipe, spec.build, image, seen_at=draft.base, locate=locate, architecture=architecture)
            recipe = _recipe_of_own_files(draft, read) or read(base=draft.base, left_out=config.own_folders)
            recipes[key] = replace(recipe, architecture=architecture)
    except FieldError as error:
        draft.refuse(("build", error.field), str(error))
    except InputError as error:
        draft.problems += error.problems
    return image or ImageReference(str(spec.build.file)), recipes.get(key)


def _is_one_kind(draft: Draft, build: Build) -> bool:
    """Returns False also for a build that asks for nothing."""
    before = len(draft.problems)
    additions = [name for name in ADDITIONS if getattr(build, name)]
    if build.dockerfile and build.definition:
        draft.refuse(("build", "definition"), "and dockerfile each describe the whole image. Keep one.")
    if build.file:
        if draft.spec.image:
            draft.refuse(("image",), f"has no use beside {build.file}, which names its own base. Remove one.")
        for name in additions:
            draft.refuse(("build", name), f"adds to an image, and cannot add to {build.file}. Put it in that file.")
    else:
        for name in (name for name in ("args", "context") if getattr(build, name)):
            draft.refuse(("build", name), 'is for a dockerfile or a definition. Add "dockerfile: Dockerfile".')
    if build.target and not build.dockerfile:
        draft.refuse(("build", "target"), 'is a stage of a Dockerfile. Add "dockerfile: Dockerfile".')
    if lock := next((name for name in ("uv", "pixi") if name in additions), None):
        for name in (name for name in additions if name not in (lock, "apt", "run")):
            draft.refuse(("build", name), f'would change what {lock}.lock says. Remove it, and use "{lock} add".')
    elif build.groups:
        draft.refuse(("build", "groups"), 'are for uv or pixi. Add "uv: ." or "pixi: .".')
    return len(draft.problems) == before and bool(build.file or additions)


ENTRYPOINT = "/.singularity.d/runscript"
# Inside the container, since Apptainer would unmount the image under whatever the command left running.
_PLAIN_WORDS = re.compile(r"[\w./-]+( +[\w@%+=:,./-]+)*\s*")
_KEEP_ALIVE = (
    '"$@"; code=$?; echo $code >"$GATEWAY_JOB_CHECKPOINT_DIR/.command-ended.$GATEWAY_JOB_ATTEMPT.$NODE_RANK"; '
    '[ $code = 0 ] || echo "gateway: the command exited with code $code; keep_alive holds the container." >&2; '
    "PATH=$PATH:/usr/bin:/bin; while sleep 3600 || [ $? -gt 128 ]; do :; done; exit 127"
)
_BASH_OR_SH = 'for _shell in bash /bin/bash /bin/sh; do command -v $_shell >/dev/null && exec $_shell -c "$0"; done'


def check_command(draft: Draft) -> None:
    spec = draft.spec
    if spec.image == NO_IMAGE and not (spec.command or spec.args or spec.keep_alive or spec.script):
        draft.refuse(("command",), 'is required with "image: none", which has no entrypoint. Add one.')
    if spec.keep_alive and not spec.resources.timeout:
        draft.refuse(("keep_alive",), 'would hold its nodes for ever. Add a time limit, like "timeout: 2h".')
    if spec.command and spec.command[0].startswith("-"):
        draft.refuse(("command",), 'starts with an option. To pass options to the entrypoint, write "args: [...]".')
    elif spec.args and isinstance(spec.command, str) and not _PLAIN_WORDS.fullmatch(spec.command):
        draft.refuse(("args",), "cannot follow a command that is shell text. Write the command as a list of words.")


def command_words(spec: JobSpec) -> list[str]:
    command = spec.command.split() if spec.args and isinstance(spec.command, str) else spec.command
    words = as_words(command, spec, pipefail=spec.checkpoint is not None)
    words = [*(words or ([] if spec.image == NO_IMAGE else [ENTRYPOINT])), *spec.args]
    return ["/bin/sh", "-c", _KEEP_ALIVE, "keep_alive", *(words or [":"])] if spec.keep_alive else words


def as_words(command: str | list[str] | None, spec: JobSpec, *, pipefail: bool = False) -> list[str]:
    if not isinstance(command, str):
        return command or []
    if pipefail:
        # Or "train | tee log" would exit 0 at its checkpoint, and pass for finished.
        command = f"(set -o pipefail) 2>/dev/null && set -o pipefail; {command}"
    # sh would drop exported functions, such as "module".
    return ["/bin/bash", "-c", command] if spec.image == NO_IMAGE else ["/bin/sh", "-c", _BASH_OR_SH, command]


def calls_module(spec: JobSpec) -> bool:
    texts = (each for each in (spec.command, spec.prepare) if isinstance(each, str))
    return spec.image == NO_IMAGE and any(re.search(r"(?<![\w./-])(module|ml)\s", text) for text in texts)


def check_launcher(draft: Draft) -> None:
    spec, launcher = draft.spec, draft.spec.launcher
    if draft.is_broken("launcher"):
        return
    if launcher.parameter_servers and launcher.type != "tensorflow":
        draft.refuse(("launcher", "parameter_servers"), 'are for the launcher "tensorflow". Remove them, or use it.')
    if launcher.type == "tensorflow" and (launcher.processes_per_node or 1) > 1:
        message = "must be 1 for tensorflow, where one process drives all of a worker's GPUs. Remove it."
        draft.refuse(("launcher", "processes_per_node"), message)
    if launcher.starts_a_cluster and not spec.command:
        draft.refuse(("command",), f"is required under {launcher.type}, to run on worker 0. Add one.")
    if launcher.starts_a_cluster and launcher.until == "all":
        draft.refuse(("launcher", "until"), f"would never come, since {launcher.type}'s workers do not end. Remove it.")


def torchrun_processes(spec: JobSpec) -> int | None:
    """Returns how many processes a worker is expected to start by itself, which then share its CPUs."""
    if spec.launcher.type not in ("plain", "lightning") or spec.script:
        return None
    command = spec.command if isinstance(spec.command, str) else " ".join([*(spec.command or ()), *spec.args])
    stated = re.search(r"--nproc[-_]per[-_]node[=\s]+([1-9][0-9]{0,5})\b", command)
    return int(stated[1]) if stated else spec.launcher.processes_per_node or spec.resources.gpus


_LOOKS_EXPANDED = re.compile(r"\$\{?(PATH|USER|LOGNAME|HOME|PWD|LD_LIBRARY_PATH|PYTHONPATH)\b")


def check_variables(draft: Draft) -> None:
    spec, request = draft.spec, draft.request
    environment = [name for name in spec.environment if name not in PROMPTS]  # They serve "gateway shell".
    fields = {"environment": environment, "params": spec.params, "secrets": spec.secrets, "matrix": draft.matrix}
    for field, names in fields.items():
        for name in names:
            fault = why_it_cannot_arrive(name, in_container=spec.image != NO_IMAGE)
            # What a recorded job had is let through, since a retry or a clone cannot rename it.
            if fault and not (request.is_recorded and request.own.sets((field, name))):
                draft.refuse((field, name), fault)
    homes = {"environment": [spec.environment.get("HOME", "/home")], "matrix": draft.matrix.get("HOME", [])}
    for field, values in homes.items():
        if spec.image != NO_IMAGE and not all(re.fullmatch(r"/[^:,]+", value) for value in values):
            cure = "Change it." if field == "environment" else "Change its values, or choose another name."
            draft.refuse((field, "HOME"), f"must be an absolute path below /, with no colon or comma. {cure}")
    for name, value in spec.environment.items():
        if found := _LOOKS_EXPANDED.search(value) or re.search(rf"\$\{{?({name})\b", value):
            cure = (
                'To put a folder before the image\'s PATH, use "path: [FOLDER]".'
                if name == "PATH"
                else f'Write the value out, or "export {name}=..." in the command, where a shell expands it.'
            )
            draft.warnings.append(f"environment.{name}: ${found[1]} is not expanded, and arrives as written. {cure}")
    for index, name in enumerate(spec.unset):
        if name in ("HOME", "PWD", "UID", "EUID", "GID"):
            draft.refuse(("unset", index), f"{name} is always set. Remove it from the list.")
        elif name in spec.secrets or name in draft.matrix or request.own.sets(("environment", name)):
            draft.refuse(("unset", index), f"the job also sets {name}. Keep one.")


# Apptainer hands its starter 1 MiB of JSON at most. Each limit leaves room for what the gateway and Slurm add.
_MOST_FOR_APPTAINER = 1024 * 1024 - 16_000
_MOST_FOR_LINUX = min(os.sysconf("SC_ARG_MAX"), 6 * 1024 * 1024) - 16_000


def check_passed_size(draft: Draft, environment: Mapping[str, str]) -> None:
    """The variables and the command count together. The node could only fail with "Argument list too long"."""
    longest = {name: max(values, key=len, default="") for name, values in draft.matrix.items()}
    variables = [f"{name}={value}" for name, value in {**environment, **longest}.items()]
    contained = draft.spec.image != NO_IMAGE

    def size(words: Iterable[str]) -> int:
        if not contained:
            return sum(len(os.fsencode(word)) + 9 for word in words)
        text = json.dumps(list(words), ensure_ascii=False, separators=(",", ":"))
        return len(os.fsencode(text)) + 5 * sum(map(text.count, "<>&"))

    sizes = {"environment": size(variables), "command": size(command_words(draft.spec))}
    if (total := sum(sizes.values())) > (most := _MOST_FOR_APPTAINER if contained else _MOST_FOR_LINUX):
        limit = f"{'Apptainer' if contained else 'Linux'} passes on {most // 1000:,} kB"
        message = f"the variables and the command take {total // 1000:,} kB, and {limit}. Put the data in a file."
        draft.refuse((max(sizes, key=sizes.__getitem__),), message)


def plan_path(draft: Draft) -> tuple[str, ...]:
    """Returns absolute folders, or ones that start with ~, which only the node can expand."""
    folders = []
    for index, folder in enumerate(draft.spec.path):
        folders.append(folder if re.match(r"/|~(/|$)", folder) else os.path.normpath(draft.base / folder))
        if ":" in folders[-1] or "$" in folder:
            draft.refuse(("path", index), "must be one folder, with no colon or variable. The image's PATH follows it.")
    return tuple(folders)


def plan_secret_files(draft: Draft) -> dict[str, Path]:
    for variable, name in draft.spec.secrets.items():
        place = ("secrets", variable)
        if variable in draft.spec.environment:
            draft.refuse(place, "is also set under environment. Keep one.")
        if variable == "HOME":
            draft.refuse(place, "cannot hold a secret, since it becomes an argument. Choose another name.")
        draft.require_secret(place, name)
    return {variable: Secrets(draft.config.home).path(name) for variable, name in draft.spec.secrets.items()}
