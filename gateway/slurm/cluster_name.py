"""Which cluster this host submits to. Clusters may share a home, so every record names its own."""

import contextlib
import os
import re
import socket
import zlib
from pathlib import Path

from gateway.errors import SlurmUnavailableError
from gateway.slurm import tables
from gateway.slurm.tools import SlurmTools

_USUAL_FILES = ("/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf")


def cluster_name(tools: SlurmTools, memory: Path) -> str:
    """From slurm.conf if possible, which works with the controller down; else asked once and kept in `memory`."""
    configured = os.environ.get("SLURM_CONF")
    # With Slurm in a folder of its own, the usual file may belong to another installation.
    standard = os.path.dirname(os.path.realpath(tools.locate("sbatch"))) in ("/usr/bin", "/bin")
    for file in [configured] if configured else _USUAL_FILES if standard else ():
        with contextlib.suppress(OSError):
            text = Path(file).read_text(errors="replace")
            if names := re.findall(r'^\s*ClusterName\s*=\s*"?([^\s#"]+)', text, re.IGNORECASE | re.MULTILINE):
                return str(names[-1]).lower()
    installation = zlib.crc32(f"{configured} {os.environ.get('SLURM_CONF_SERVER')} {tools.bin_dir}".encode())
    note = memory / f"{socket.gethostname()}.{installation:08x}"
    with contextlib.suppress(OSError):
        return os.readlink(note)
    name = tables.settings(tools.ask("scontrol", "show", "config")).get("ClusterName", "").lower()
    if not name:
        raise SlurmUnavailableError('"scontrol show config" names no cluster. Try it by hand.')
    with contextlib.suppress(OSError):
        for folder in (memory.parent, memory):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        note.symlink_to(name)
    return name
