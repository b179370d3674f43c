"""Keeps other users out of a user's job folders and images, also where the folders were made beforehand."""

import os
import stat
from pathlib import Path

from gateway.programs import user_name
from gateway.site.config import Config


def close_own_folders(config: Config) -> None:
    """A folder that a site gives to everyone is left as it is, since closing it would lock the others out."""
    for folder in (config.jobs_dir, config.images_dir):
        if _is_personal(folder, config) and folder != config.shared_images_dir:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            found = folder.stat()
            if found.st_uid == os.getuid() and found.st_mode & 0o077:
                folder.chmod(stat.S_IMODE(found.st_mode) & ~0o077)


def _is_personal(folder: Path, config: Config) -> bool:
    below = any(folder.is_relative_to(top) and folder != top for top in (config.home, Path.home()))
    return below or user_name() in folder.parts
