"""Tells an image file from any other, by its first bytes."""

from pathlib import Path

from gateway.errors import InputError

_SIF_ARCHITECTURES = {
    b"01": "386",
    b"02": "amd64",
    b"03": "arm",
    b"04": "arm64",
    b"05": "ppc64",
    b"06": "ppc64le",
    b"11": "s390x",
    b"12": "riscv64",
}
_EXT3_MAGIC_AT = 1080


def architecture_of(file: Path) -> str | None:
    """None where the format does not say. Refuses a file that Apptainer cannot run."""
    with file.open("rb") as stream:
        head = stream.read(2048)
    if head[32:41] == b"SIF_MAGIC":
        start, size = (int.from_bytes(head[at : at + 8], "little") for at in (112, 120))
        if len(head) < 128 or file.stat().st_size < start + size:
            raise InputError(f"The image {file} is cut short. Copy or download it again.")
        return _SIF_ARCHITECTURES.get(head[45:47])
    # Older formats may start with a line that makes them executable.
    body = head.partition(b"\n")[2] if head.startswith(b"#!") else head
    if body.startswith(b"hsqs") or body[_EXT3_MAGIC_AT : _EXT3_MAGIC_AT + 2] == b"\x53\xef":
        return None
    if head[257:262] == b"ustar" or head.startswith(b"\x1f\x8b"):
        cure = f'For what "docker save" wrote, use "image: docker-archive:{file}".'
    elif file.suffix == ".def" or "dockerfile" in file.name.lower():
        cure = f'To build it, use "build: {{{"definition" if file.suffix == ".def" else "dockerfile"}: {file.name}}}".'
    else:
        cure = "Name a SIF or SquashFS file, or a sandbox. If it was downloaded, check that it came whole."
    raise InputError(f"{file} is not a container image. {cure}")
