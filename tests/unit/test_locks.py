import os
import subprocess
import sys
import time

import pytest

from gateway.errors import StorageError
from gateway.util import locks
from gateway.util.locks import Lock

PRELUDE = "import os, sys, pathlib; from gateway.util.locks import Lock; path = pathlib.Path(sys.argv[1])\n"
DIE_HOLDING = "Lock(path).try_acquire(); os._exit(0)"
COUNT = """
counter = path.with_name("counter")
print(flush=True)
sys.stdin.read()
for _ in range(50):
    with Lock(path):
        seen = int(counter.read_text())
        os.sched_yield()
        counter.write_text(str(seen + 1))
"""
ELSEWHERE = "login2:0badcafe:4321:99:abcdef"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "lock"


def start(code, path):
    return subprocess.Popen([sys.executable, "-c", PRELUDE + code, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def age(path):
    then = time.time() - 2 * locks.ABANDONED_AFTER
    os.utime(path, (then, then), follow_symlinks=False)


def test_processes_take_turns_even_when_all_find_an_abandoned_lock(path):
    path.with_name("counter").write_text("0")
    path.symlink_to(ELSEWHERE)
    age(path)
    processes = [start(COUNT, path) for _ in range(3)]
    for process in processes:
        process.stdout.readline()
        process.stdout.close()
    for process in processes:
        process.stdin.close()
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert path.with_name("counter").read_text() == "150"


def test_a_dead_holder_is_replaced_at_once(path):
    start(DIE_HOLDING, path).communicate()
    assert path.is_symlink()
    with Lock(path, patience=0) as lock:
        assert lock.held()
    assert not path.is_symlink()


def test_a_holder_on_another_host_is_waited_for_until_it_falls_silent(path):
    path.symlink_to(ELSEWHERE)
    with pytest.raises(StorageError, match="still held by process 4321 on login2"), Lock(path, patience=0):
        pass
    age(path)
    with Lock(path, patience=0) as lock:
        assert lock.held()


def test_a_holder_that_lost_the_lock_leaves_its_successor_alone(path):
    with Lock(path) as first:
        path.unlink()
        path.symlink_to(ELSEWHERE)
        assert not first.held()
    assert os.readlink(path) == ELSEWHERE


def test_a_holder_keeps_its_lock_fresh(path, monkeypatch):
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.01)
    with Lock(path):
        age(path)
        while path.lstat().st_mtime < time.time() - locks.ABANDONED_AFTER:
            time.sleep(0.01)
        assert not Lock(path).try_acquire()
