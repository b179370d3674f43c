"""The variables by which a site makes its network usable. sbatch is called without them, so they travel in a file."""

import os
from collections.abc import Iterable
from fnmatch import fnmatchcase

PROXIES = tuple(
    spelling
    for kind in ("http", "https", "ftp", "all", "no")
    for spelling in (f"{kind}_proxy", f"{kind.upper()}_PROXY")
)
_FABRICS = ("NCCL_*", "RCCL_*", "FI_*", "UCX_*")
# These say where the site has installed its own copy, which an image does not see.
_OF_AN_INSTALL = ("NCCL_HOME", "NCCL_ROOT", "NCCL_VERSION", "UCX_HOME", "UCX_ROOT", "UCX_VERSION")


def network_variables(more: Iterable[str] = ()) -> dict[str, str]:
    """Returns those of this process. `more` has the site's `pass_variables`."""
    patterns = (*_FABRICS, *PROXIES, *more)
    names = (name for name in os.environ if name.isascii() and name.isidentifier() and name not in _OF_AN_INSTALL)
    return {name: os.environ[name] for name in names if any(fnmatchcase(name, each) for each in patterns)}
