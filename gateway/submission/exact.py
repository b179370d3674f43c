"""The code that a job with a live base folder ran: whether it is still there, and how to get it back from git."""

import os
import subprocess
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from gateway.errors import InputError, log
from gateway.site.config import Config
from gateway.spec.job import NO_IMAGE
from gateway.store.folders import remove_tree
from gateway.store.snapshots import Snapshot, digest_of
from gateway.store.source import Code
from gateway.store.tables import JobRow, SubmissionRow
from gateway.submission.readable import NEVER_COUNTED
from gateway.submission.snapshots import Snapshots, snapshot_files
from gateway.util.programs import small_environment

Past = Collection[tuple[JobRow, SubmissionRow]]


def is_live(submission: SubmissionRow) -> bool:
    return not submission.snapshot and submission.spec.get("base") != "none"


def warn_if_code_has_changed(jobs: Past) -> None:
    noted = {Code.noted_in(job.files.path): (job, row) for job, row in jobs if is_live(row)}
    for then, (job, submission) in noted.items():
        if then and then != (now := Code.in_base(Path(submission.base))):
            what = "other edits than now" if now and now.commit == then.commit else f"the commit {then.commit[:12]}"
            log.warning('The code has changed: %s ran %s. "clone --exact" runs what it ran.', job.id, what)
            return


@contextmanager
def code_as_it_ran(config: Config, jobs: Past) -> Iterator[tuple[Snapshots, list[str]]]:
    """Gives a passing snapshot in place of a live base folder, and the paths that a container has to mount in it."""
    if not (live := [(job, row) for job, row in jobs if is_live(row)]):
        yield {}, []
        return
    job, base = live[0][0], Path(live[0][1].base)
    code, *others = {Code.noted_in(each.files.path) for each, _ in live}
    if others:
        raise InputError(f"The jobs of {job.run_id} ran different code. Clone each with --exact by itself.")
    if not code:
        cure = 'Clone it without --exact. "base: snapshot" keeps the code of future jobs.'
        raise InputError(f"{job.id} has no record of its code, since {base} had no git commit. {cure}")
    with tempfile.TemporaryDirectory() as tree:
        _check_out(base, code, Path(tree))
        # What git has never tracked, such as data, can only be had as it is now.
        tracked = set(os.fsdecode(_git(base, "ls-files", "-z")).split("\0"))
        today = snapshot_files(config, base, (row.spec for _, row in live))
        mounts = _make_way_for(ignored := _ignored(base), base, Path(tree), live)
        covered = tuple(f"{name}/" for name in ignored)
        files = {
            name: path for name, path in today.items() if name not in tracked and not f"{name}/".startswith(covered)
        }
        files |= {str(path.relative_to(tree)): str(path) for path in Path(tree).rglob("*")}
        files = dict(sorted(files.items()))
        snapshot = Snapshot.take(config.snapshots_dir, "exact", digest_of(files), files)
    try:
        code.write_to(snapshot.folder)
        yield {base: snapshot}, mounts
    finally:
        remove_tree(snapshot.folder)


def _ignored(base: Path) -> list[str]:
    """Returns the outermost of what git ignores, without the caches."""
    listed = os.fsdecode(_git(base, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"))
    names = {name.rstrip("/") for name in listed.split("\0")[:-1]}
    outermost = (name for name in names if names.isdisjoint(map(str, Path(name).parents)))
    return sorted(name for name in outermost if set(Path(name).parts).isdisjoint(NEVER_COUNTED))


def _make_way_for(ignored: list[str], base: Path, tree: Path, jobs: Past) -> list[str]:
    """That is mostly data, too large to copy. A job with no container reaches it by links, and others by mounts."""
    names = [name for name in ignored if not os.path.lexists(tree / name) and (base / name).exists()]
    is_bare = {job.image == NO_IMAGE for job, _ in jobs}
    if names and len(is_bare) > 1:
        raise InputError("Only some jobs of this run have a container. Clone each with --exact by itself.")
    for name in names:
        (place := tree / name).parent.mkdir(parents=True, exist_ok=True)
        if True in is_bare:
            place.symlink_to(base / name)
        else:
            place.mkdir() if (base / name).is_dir() else place.touch()
    return [] if True in is_bare else [str(base / name) for name in names]


def _check_out(base: Path, code: Code, tree: Path) -> None:
    """It uses an index of its own, so that the user's repository stays as it is."""
    top = Path(os.fsdecode(_git(base, "rev-parse", "--show-toplevel")).removesuffix("\n"))
    inside = os.path.relpath(base.resolve(), top)
    with tempfile.TemporaryDirectory() as scratch:
        index = f"{scratch}/index"
        _git(top, "read-tree", f"{code.commit}:{'' if inside == '.' else inside}", GIT_INDEX_FILE=index)
        _git(top, "checkout-index", "--all", f"--prefix={tree}/", GIT_INDEX_FILE=index)
    if code.diff:
        _git(tree, "apply", "--whitespace=nowarn", given=code.diff, GIT_CEILING_DIRECTORIES=str(tree.parent))


def _git(folder: Path, *arguments: str, given: bytes = b"", **variables: str) -> bytes:
    environment = small_environment(()) | variables
    done = subprocess.run(
        ["git", "-C", folder, *arguments], input=given, capture_output=True, env=environment, check=False
    )
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise InputError(
            f"git cannot give back the job's code: {cause}. Fetch its commit, or clone it without --exact."
        )
    return done.stdout
