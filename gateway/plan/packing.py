"""What a packed sweep cannot have, and what makes its tasks start cold. `packers.py` plans its Slurm jobs."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from gateway.plan.allocation import processes_per_node
from gateway.plan.draft import Draft
from gateway.plan.sweep import MATCH_NOW
from gateway.site.config import Config
from gateway.spec.document import KeyPath
from gateway.spec.job import NO_IMAGE

# These are read when a container or a shell starts, and not again.
_READ_AT_THE_START = ("HOME", "PATH", "LD_LIBRARY_PATH", "LD_PRELOAD")
_READ_BY_SHELLS = ("ENV", "BASH_ENV")
_NAME_OF_A_TASK = re.compile(r"(?:\$\{?[#!]?|\(\([^)\n]*\b)(task_index|here|logs|attempt)\b")


def check_packing(draft: Draft) -> None:
    """Also gives a whole GPU to a job that asks for a share, and has no tasks to share it with."""
    spec, shares_gpus = draft.spec, draft.spec.resources.tasks_per_gpu
    if spec.pack and not (draft.matrix or draft.problems):
        draft.warnings.append("pack has no effect without matrix.")
    if not draft.is_packed:
        if shares_gpus:
            draft.warnings.append("it gets a whole GPU and pays for it, since only the tasks of a sweep can share one.")
            draft.spec = spec.with_whole_gpus()
        return
    unsupported: dict[KeyPath, object] = {
        ("workers",): spec.workers > 1,
        ("launcher",): processes_per_node(spec) > 1 or spec.launcher.type != "plain",
        ("script",): spec.script and not spec.pack,
        ("checkpoint",): spec.checkpoint,
        ("ports",): spec.ports,
        ("keep_alive",): spec.keep_alive,
        ("visibility",): spec.visibility == "public",
    }
    if shares_gpus:
        cause, cure = "a share of a GPU", "Remove it, or ask for a whole GPU."
        if draft.request.data.get("pack") is False:
            draft.refuse(("pack",), f"is false, but only packed tasks can share a GPU. {cure}")
    elif spec.pack or spec.follows:
        cause, cure = '"pack"' if spec.pack else '"by"' if any(spec.follows.values()) else '"each"', "Remove one."
    else:
        cause, cure = "a glob that is matched at the start", MATCH_NOW
    for path in filter(unsupported.get, unsupported):
        draft.refuse(path, f"cannot be used with {cause}, whose tasks take turns in one Slurm job. {cure}")


def why_cold(draft: Draft, environment: Mapping[str, str]) -> str | None:
    """Says why each task of a packed sweep needs a start of its own, if it does."""
    spec = draft.spec
    contained, variables = spec.image != NO_IMAGE, {*environment, *spec.secrets, *draft.matrix}
    reasons = (
        contained and spec.writable and 'it has "writable"',
        contained and spec.user == "root" and 'it has "user: root"',
        spec.prepare and 'it has "prepare"',
        spec.retries.replica and 'it has "retries.replica"',
        *(f"its matrix sets ${name}" for name in _READ_AT_THE_START if name in draft.matrix),
        *(f"it sets ${name}" for name in _READ_BY_SHELLS if name in variables),
        *(f"{source} reads ${name}" for source, name in _names_read_by_site(draft.config)),
    )
    return next((each for each in reasons if each and isinstance(each, str)), None)


def _names_read_by_site(config: Config) -> Iterator[tuple[str, str]]:
    texts = {"the site's apptainer.setup": "\n".join(config.site.apptainer.setup)}
    for file in sorted(config.templates_dir.rglob("*")):
        with suppress(OSError):
            texts[f"the site's template {file.relative_to(config.templates_dir)}"] = file.read_text(errors="replace")
    return ((source, found[1]) for source, text in texts.items() if (found := _NAME_OF_A_TASK.search(text)))
