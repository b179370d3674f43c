"""Calls a function of the nodes' shell library on this host, so that what both do is written once."""

import subprocess

from gateway.util.files import TEMPLATES
from gateway.util.programs import small_environment

_PARTS = {
    "gw_note_source": ("data/source",),
    "gw_describe_source": ("data/source",),
    "gw_checksum": ("data/checksums",),
    "gw_publish_again": ("data/checksums", "data/inputs", "data/outputs", "data/publish"),
    "gw_alert_body": ("json", "alerts/body"),
}


def call_runtime(
    function: str, *arguments: str, given: bytes = b"", **variables: str
) -> subprocess.CompletedProcess[bytes]:
    parts = [str(TEMPLATES / f"runtime/{name}.sh") for name in _PARTS[function]]
    script = f'for part in "${{@:1:{len(parts)}}}"; do . "$part"; done; shift {len(parts)}; {function} "$@"'
    command = ["bash", "-c", script, "gateway", *parts, *arguments]
    return subprocess.run(command, input=given, capture_output=True, env=small_environment(()) | variables, check=False)
