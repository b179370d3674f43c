"""Writing files whole or not at all."""

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path

from gateway.errors import StorageError

FULL = 'Free some space or quota (for instance with "gateway prune"), then try again.'


def write_whole(path: Path, text: str, mode: int = 0o600) -> None:
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as stream:
            stream.write(text.encode(errors="surrogateescape"))
        partial.replace(path)
    except BaseException:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise


def storage_error(error: OSError) -> StorageError:
    cure = FULL if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else "Check the path and its permissions."
    return StorageError(f"{error.filename2 or error.filename or 'A file'}: {error.strerror or error}. {cure}")


@contextlib.contextmanager
def plain_storage_errors() -> Iterator[None]:
    try:
        yield
    except (BrokenPipeError, TimeoutError):
        raise
    except OSError as error:
        raise storage_error(error) from error
