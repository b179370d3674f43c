"""The variables that a job sets, extends and removes."""

import os
import re

from gateway.plan.draft import Draft
from gateway.spec.job import NO_IMAGE

_LOOKS_EXPANDED = re.compile(r"\$\{?(PATH|USER|LOGNAME|HOME|PWD|LD_LIBRARY_PATH|PYTHONPATH)\b")


def check_variables(draft: Draft) -> None:
    spec = draft.spec
    for name, value in spec.environment.items():
        if name in ("UID", "EUID", "GID"):
            draft.refuse(("environment", name), "is set by the shell and cannot be changed. Choose another name.")
        if name == "HOME" and spec.image != NO_IMAGE and not re.fullmatch(r"/[^:,]+", value):
            draft.refuse(("environment", name), "must be an absolute path below /, with no colon or comma. Change it.")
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
        elif (
            name in spec.secrets or name in (spec.matrix or ()) or name in draft.request.own.data.get("environment", ())
        ):
            draft.refuse(("unset", index), f"the job also sets {name}. Keep one.")


def plan_path(draft: Draft) -> tuple[str, ...]:
    """Absolute folders, or ones that start with ~, which only the node can expand."""
    folders = []
    for index, folder in enumerate(draft.spec.path):
        folders.append(folder if re.match(r"/|~(/|$)", folder) else os.path.normpath(draft.base / folder))
        if ":" in folders[-1] or "$" in folder:
            draft.refuse(("path", index), "must be one folder, with no colon or variable. The image's PATH follows it.")
    return tuple(folders)
