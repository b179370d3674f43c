from pathlib import Path

from gateway.store.folders import JobFolder, remove_tree, remove_unused_runtimes, runtime


def runtime_of(name):
    JobFolder(Path(name)).create({}, "", None)
    return Path(name, "runtime.sh")


def test_jobs_share_one_runtime_until_the_last_is_gone():
    first, second = runtime_of("a"), runtime_of("b")
    assert first.samefile(second)
    for name, left in (("a", 1), ("b", 0)):
        remove_tree(Path(name))
        remove_unused_runtimes(Path())
        assert len(list(Path().glob(".runtime.*"))) == left


def test_a_damaged_or_planted_runtime_is_not_used():
    runtime_of("a")
    (shared,) = Path().glob(".runtime.*")
    for name, replace in (("b", shared.touch), ("c", lambda: shared.symlink_to(Path("a/runtime.sh").resolve()))):
        shared.unlink(missing_ok=True)
        replace()
        own = runtime_of(name)
        assert (own.read_text(), own.is_symlink(), own.stat().st_nlink) == (runtime(), False, 1)
