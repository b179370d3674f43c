"""Where a user's records live, and where our own templates do."""

import os
from pathlib import Path

import platformdirs

_PACKAGE = Path(__file__).parent
# A wheel carries the templates inside the package; a checkout keeps them beside it.
TEMPLATES = _PACKAGE / "_templates" if (_PACKAGE / "_templates").is_dir() else _PACKAGE.parent / "templates"


def gateway_home(given: str | os.PathLike[str] | None = None) -> Path:
    home = given or os.environ.get("GATEWAY_HOME") or platformdirs.user_state_dir("gateway")
    return Path(os.path.abspath(os.path.expanduser(home)))
