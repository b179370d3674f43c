"""Where things are kept, folders that are their owner's, and writing or replacing files whole or not at all."""

import errno
import hashlib
import os
import shutil
import stat
import sys
import tempfile
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from platformdirs.unix import Unix

from gateway.errors import InputError, StorageError, UnwritableError, log
from gateway.util.programs import user_name

FULL = 'Free some space or quota (for instance with "gateway prune"), then try again.'
_PACKAGE = Path(__file__).parents[1]
# A wheel carries the templates inside the package; a checkout keeps them beside it.
TEMPLATES = _PACKAGE / "_templates" if (_PACKAGE / "_templates").is_dir() else _PACKAGE.parent / "templates"


def gateway_home(given: str | os.PathLike[str] | None = None, sites: Path | None = None) -> Path:
    home = given or os.environ.get("GATEWAY_HOME") or sites or Unix("gateway").user_state_dir
    return Path(os.path.abspath(os.path.expanduser(home)))


def require_own_home(home: Path) -> None:
    """Any command may submit the jobs that wait in a home, and they would run as whoever gave the command."""
    try:
        nearest = next(folder for folder in (home, *home.parents) if os.path.exists(folder))
        owner = nearest.stat().st_uid
    except OSError:
        return  # The first use of the folder says why.
    # Others may make a home in a colleague's shared folder. Root could anywhere, and would lock its owner out.
    if owner != os.geteuid() and (nearest == home or os.geteuid() == 0):
        name = user_name(owner)
        place = "belongs to" if nearest == home else "would be in a folder of"
        raise InputError(
            f"The gateway's folder {home} {place} {name}, and you are {user_name(os.geteuid())}. "
            f"Run the command as {name}, or set GATEWAY_HOME to a folder of your own."
        )


def personal_file() -> Path:
    """It is at the same place on macOS as on Linux."""
    return Path(Unix("gateway").user_config_dir, "config.yaml")


def link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError:
        shutil.copy2(source, target, follow_symlinks=False)


def write_whole(
    path: Path, text: str | bytes | Iterator[str], mode: int = 0o600, *, despite_umask: bool = False
) -> None:
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as stream:
            if despite_umask:
                os.fchmod(stream.fileno(), mode)
            for piece in [text] if isinstance(text, str | bytes) else text:
                stream.write(piece if isinstance(piece, bytes) else piece.encode(errors="surrogateescape"))
        partial.replace(path)
    except BaseException:
        with suppress(OSError):
            partial.unlink()
        raise


def sha256_of(path: str | Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_own_folder(path: Path) -> bool:
    """A link to a folder does not count."""
    try:
        found = path.lstat()
    except OSError:
        return False
    return stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid()


def make_folder(path: Path, mode: int, *, parents: bool = True) -> None:
    """Gives it this mode, whatever the umask, and also if it was there. Refuses one that is someone else's."""
    path.mkdir(mode=mode, parents=parents, exist_ok=True)
    if not is_own_folder(path):
        raise PermissionError(errno.EPERM, "It is not a folder of yours", str(path))
    if (found := stat.S_IMODE(path.stat().st_mode)) & 0o777 != mode:
        path.chmod(found & stat.S_ISGID | mode)


def size_of_tree(folder: Path) -> int:
    """Counts bytes. Files may come and go meanwhile."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += os.lstat(os.path.join(parent, name)).st_size
    return total


def storage_error(error: OSError) -> StorageError:
    full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    kind = UnwritableError if full or error.errno in (errno.EROFS, errno.EACCES) else StorageError
    cure = FULL if full else "Check the path and its permissions."
    return kind(f"{error.filename2 or error.filename or 'A file'}: {error.strerror or error}. {cure}")


@contextmanager
def plain_storage_errors() -> Iterator[None]:
    try:
        yield
    except (BrokenPipeError, TimeoutError):
        raise
    except OSError as error:
        raise storage_error(error) from error
    except UnicodeEncodeError as error:
        if sys.getfilesystemencoding() == "utf-8":
            raise
        cure = "Start Python with PYTHONUTF8=1, or in a UTF-8 locale."
        raise InputError(f"Your locale cannot hold the text {error.object[:60]!a}. {cure}") from error


@contextmanager
def replacing(folder: Path, names: Iterable[str], home: Path, keeping: Iterable[Path] = ()) -> Iterator[Path]:
    """Yields a hidden folder to write them in. Once all are written, each takes the place of its namesake in `folder`.

    A namesake must hold none of `keeping`, the gateway's `home`, the user's or the current folder. It is removed,
    unless it holds a file that no earlier copy put there. `home` has a list of those.
    """
    wanted, folder = set(map(Path, names)), folder.resolve()
    outermost = sorted(name for name in wanted if wanted.isdisjoint(name.parents))
    precious = [each.resolve() for each in (*keeping, home, Path.home(), Path.cwd())]
    for name in outermost:
        if name.is_absolute() or ".." in name.parts:
            raise InputError(f"{name} would lie outside {folder}.")
        if lost := next((each for each in precious if each.is_relative_to(folder / name)), None):
            raise InputError(f"{folder / name} would be replaced, and with it {lost}. Choose another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".gateway-partial.", dir=folder) as work:
        yield Path(work, "new")
        for number, name in enumerate(outermost):
            new, place, aside = Path(work, "new", name), folder / name, Path(work, f"old.{number}")
            listed, files = home / "copies" / hashlib.sha256(os.fsencode(place)).hexdigest()[:32], _files_in(new)
            copied = set(os.fsdecode(listed.read_bytes()).split("\0")) if listed.exists() else set()
            if users := _files_in(place) - files - copied - {"."}:
                aside = place.with_name(f".{place.name}.before-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}")
            _swap(new, place, aside)
            if users:
                log.warning("%s held files that no copy put there, such as %s. It is now %s.", place, min(users), aside)
            with suppress(OSError):
                home.mkdir(mode=0o700, parents=True, exist_ok=True)
                listed.parent.mkdir(exist_ok=True)
                write_whole(listed, "\0".join(files))


def _files_in(top: Path) -> set[str]:
    """Returns their relative paths. What is no folder is just "."."""
    if top.is_symlink() or not top.is_dir():
        return {"."}
    return {os.path.relpath(path, top) for path in top.rglob("*") if path.is_symlink() or not path.is_dir()}


def _swap(new: Path, place: Path, aside: Path) -> None:
    """A file replaces a file in one step. A folder has to be moved aside first."""
    place.parent.mkdir(parents=True, exist_ok=True)
    try:
        if os.path.lexists(place) and (new.is_dir() or place.is_dir()):
            place.rename(aside)
        new.replace(place)
    except BaseException:
        if os.path.lexists(aside) and not os.path.lexists(place):
            aside.rename(place)
        raise


def copy_entry(source: Path, target: Path) -> None:
    """Of a folder, it makes only the folder itself."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink() or source.is_file():
        shutil.copy2(source, target, follow_symlinks=False)
    elif source.is_dir():
        target.mkdir(exist_ok=True)


def tree_of(
    place: Path, top: Path, roots: Collection[Path], outer: tuple[Path, ...] = ()
) -> Iterator[tuple[str, Path]]:
    """Yields `top` and all below it, each with its place in a copy.

    A link to elsewhere in `roots` would lead nowhere in the copy, so it counts as what it names.
    """
    yield str(place), top
    for parent, folders, files in os.walk(top):
        for path in (Path(parent, name) for name in sorted([*folders, *files])):
            its_place = place / path.relative_to(top)
            target = Path(os.path.realpath(path)) if os.path.islink(path) and os.path.exists(path) else top
            is_ours = any(map(target.is_relative_to, roots))
            is_circle = any(each.is_relative_to(target) for each in (top, *outer))
            if is_ours and not is_circle and not target.is_relative_to(top):
                yield from tree_of(its_place, target, roots, (top, *outer))
            else:
                yield str(its_place), path
