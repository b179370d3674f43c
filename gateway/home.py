"""Where a user's records live."""

import os
from pathlib import Path

import platformdirs


def gateway_home(given: str | os.PathLike[str] | None = None) -> Path:
    home = given or os.environ.get("GATEWAY_HOME") or platformdirs.user_state_dir("gateway")
    return Path(os.path.abspath(os.path.expanduser(home)))
