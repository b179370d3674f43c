"""The runtime reads an image's config straight from its SIF file."""

import struct
import subprocess

import pytest

from gateway.store.folders import runtime


def sif(*objects):
    """Each object is its type, whether it is in use, and its bytes."""
    table, data, start = b"", b"", 4096 + 48 * 585
    for kind, used, content in objects:
        table += struct.pack("<i?12xqq", kind, used, start + len(data), len(content)).ljust(585, b"\0")
        data += content
    header = (bytes(32) + b"SIF_MAGIC").ljust(96, b"\0") + struct.pack("<qq", 4096, 48 * 585)
    return (header.ljust(4096, b"\0") + table).ljust(start, b"\0") + data


OLD, NEW = (0x4006, True, b'{"WorkingDir":"/old"}'), (0x4006, True, b'{"WorkingDir":"/new"}')


@pytest.mark.parametrize(
    ("content", "workdir"),
    [
        pytest.param(sif(OLD, (0x4004, True, bytes(70_000)), NEW), "/new", id="the last config"),
        pytest.param(sif(OLD, (0x4006, True, b'{"data":{"WorkingDir":"/x"}}')), "/old", id="not what inspect shows"),
        pytest.param(sif(OLD, (0x4006, False, NEW[2]), (0x4001, True, NEW[2])), "/old", id="deleted or not JSON"),
        pytest.param(sif(OLD).replace(b"SIF_MAGIC", b"NOT_MAGIC"), "", id="no SIF"),
        pytest.param(sif(OLD)[:100], "", id="cut short"),
    ],
)
def test_an_images_config_is_read_from_its_file(tmp_path, content, workdir):
    (tmp_path / "image").write_bytes(content)
    script = runtime() + 'gw_read_image_config image; printf %s "$gw_image_workdir"'
    result = subprocess.run(["bash"], input=script, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert (result.stdout, result.stderr) == (workdir, "")
