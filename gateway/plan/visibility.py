"""Where a public job is published."""

import os
import stat
from pathlib import Path

from gateway.plan.draft import Draft
from gateway.site.config import Config


def plan_public_root(draft: Draft, config: Config) -> Path | None:
    if draft.spec.visibility != "public":
        return None
    if draft.spec.logs.dir is not None:
        draft.refuse(("logs", "dir"), "cannot move the logs of a public job. Remove it, or make the job private.")
    root = config.public_dir
    if root is None:
        cure = "Make the job private, or ask an administrator to set paths.public in the site file."
        draft.refuse(("visibility",), f"is public, but this site has no folder for public jobs. {cure}")
    elif fault := public_root_fault(root):
        cure = f'Make the job private, or ask an administrator to run "install -d -m 1777 {root}".'
        draft.refuse(("visibility",), f"is public, but the site's paths.public, {root}, {fault}. {cure}")
    return root


def public_root_fault(root: Path) -> str | None:
    if not os.path.isdir(root):
        return "is not a folder"
    if not os.access(root, os.W_OK | os.X_OK):
        return "cannot be written by you"
    mode = root.stat().st_mode
    if mode & (stat.S_IWGRP | stat.S_IWOTH) and not mode & stat.S_ISVTX:
        return "is not sticky, so others could replace your job's folder"
    return None
