"""`Executor` from a call to its result, on the Slurm in memory."""

import concurrent.futures as cf
import ctypes
import errno
import itertools
import operator
import os
import sys
import textwrap
import threading
import traceback
import weakref
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import pytest

from gateway import Executor, Gateway, GatewayError, InputError, JobCancelledError, JobError
from gateway.executor import executor as module
from gateway.executor.lanes import Lanes
from gateway.executor.runner.files import pairs_in
from tests.unit.runtime.harness import PATIENCE, lines

pytestmark = pytest.mark.usefixtures("nodes")


@pytest.fixture
def main(monkeypatch):
    """Runs a program as `__main__`, and returns that module."""

    def run(program):
        monkeypatch.setitem(sys.modules, "__main__", ModuleType("__main__"))
        exec(textwrap.dedent(program), vars(sys.modules["__main__"]))
        return sys.modules["__main__"]

    return run


def spec_of(job):
    return Gateway().status(job).spec


@pytest.mark.parametrize(
    ("arguments", "kind", "words"),
    [
        ({"max_workers": 0}, ValueError, "max_workers must be greater than 0"),
        ({"max_workers": "2"}, TypeError, "max_workers must be an integer"),
        ({"initializer": 1}, TypeError, "initializer must be a callable"),
        ({"initializer": print, "initargs": 1}, TypeError, "initargs must be a tuple"),
        ({"initializer": print, "initargs": [threading.Lock()]}, InputError, "initargs cannot be pickled"),
        ({"resource": {}}, InputError, "^Executor: resource: .*resources"),
        ({"jobs": []}, InputError, "jobs: cannot be used with functions"),
    ],
)
def test_bad_arguments_are_refused_at_once(arguments, kind, words):
    with pytest.raises(kind, match=words) as caught:
        Executor(**arguments)
    assert isinstance(caught.value, InputError)


@pytest.mark.parametrize("options", [{"chunksize": 0}, {"chunksize": 1.5}, {"buffersize": 0}])
def test_a_bad_size_is_a_value_error(options):
    with pytest.raises(ValueError, match="size must be"):
        Executor().map(abs, [1], **options)


@pytest.mark.parametrize(
    ("fields", "packed"),
    [({}, True), ({"pack": False}, False), ({"ports": [80]}, False), ({"checkpoint": True, "timeout": "1h"}, False)],
)
def test_a_map_is_packed_wherever_it_can_be(fields, packed):
    executor = Executor(**fields)
    assert list(executor.map(pow, range(5), [2] * 9, chunksize=2)) == [0, 1, 4, 9, 16]
    assert (spec_of(executor.jobs[0])["pack"], len(Gateway().tasks(executor.jobs[0]))) == (packed, 3)


def test_the_users_defaults_neither_refuse_a_map_nor_reuse_other_calls(personal_file):
    personal_file.write_text("{reuse: true, retries: {job: 1, memory_factor: 2}}")
    assert [list(Executor().map(abs, [number])) for number in (1, 2)] == [[1], [2]]


def test_packing_that_was_asked_for_is_not_given_up():
    with pytest.raises(InputError, match='ports: cannot be used with "pack"'):
        Executor(pack=True, ports=[80]).map(abs, [1])


def test_a_default_of_no_packing_is_kept(personal_file):
    personal_file.write_text("pack: false")
    executor = Executor()
    assert (list(executor.map(abs, [-1])), spec_of(executor.jobs[0])["pack"]) == ([1], False)


@pytest.mark.parametrize(
    ("fields", "words"),
    [({"resources": {"gpu": 0.5}}, "ports: cannot be used with a share"), ({"depends_on": "gone"}, "gone")],
)
def test_a_refusal_does_not_blame_packing_that_nobody_asked_for(fields, words):
    with pytest.raises(InputError, match=words) as caught:
        Executor(ports=[80], **fields).map(abs, [1])
    assert "pack" not in str(caught.value)


def test_a_map_that_is_too_large_for_one_sweep_takes_several(monkeypatch):
    monkeypatch.setattr(module, "MAX_TASKS", 2)
    executor = Executor()
    results = executor.map(lambda n: n if n > -4 else sys.exit(), range(0, -5, -1))
    assert (len(executor.jobs), list(itertools.islice(results, 4))) == (3, [0, -1, -2, -3])
    with pytest.raises(JobError, match=r"\(item 4, lambda\(-4\)\) raised SystemExit"):
        next(results)


def test_buffersize_bounds_what_is_taken_from_an_endless_input():
    numbers = itertools.count()
    with Executor() as executor:
        assert list(itertools.islice(executor.map(str, numbers, buffersize=4), 5)) == list("01234")
    assert next(numbers) == 8


def test_a_timeout_leaves_the_map_running(nodes):
    nodes.working.clear()
    executor = Executor()
    with pytest.raises(TimeoutError):
        next(executor.map(abs, [-1], timeout=0))
    nodes.working.set()
    assert [future.result() for future in Executor.attach(executor.jobs[0])] == [1]


def test_a_crash_names_its_item_and_has_its_stack():
    def infer(name, size):
        return ctypes.string_at(0) if size == 2 else size

    with Executor() as executor:
        executor.map(infer, ["a", "b", "c" * 1000, "d"], range(4), chunksize=4)
    *_, crashed, after = futures = Executor.attach(executor.jobs[0])
    assert [future.exception() is None for future in futures] == [True, True, False, True]
    error = crashed.exception()
    first, *stack = str(error).splitlines()
    assert first.startswith(f"Task 0 of {crashed.job_id} (item 2, infer('ccc")
    assert first.endswith("c', 2)) was killed by SIGSEGV.")
    assert (stack[-1].endswith("in infer"), error.reason, after.result()) == (True, "exit_code", 3)


def test_exceptions_come_back_as_themselves():
    class Step(Exception):
        def __init__(self, step, *, code):
            super().__init__(f"{step} ended with {code}")
            self.code, self.lock = code, threading.Lock()

    class Missing(FileNotFoundError):
        def __init__(self, name):
            super().__init__(errno.ENOENT, "Not there", name)

    @dataclass(frozen=True)
    class Frozen(Exception):
        code: int

    class Empty(BaseException):
        __slots__ = ("code",)

        def __new__(cls, code):
            return super().__new__(cls)

        def __init__(self, code):
            self.code = code

        def __len__(self):
            return 0

    class Several(ExceptionGroup):
        def __new__(cls, *errors):
            return super().__new__(cls, "all", errors)

    def fail(make):
        raise make()

    makers = [lambda: Step("align", code=3), lambda: Missing("x"), lambda: Frozen(code=4), lambda: Empty(code=5)]
    with Executor() as executor:
        executor.map(fail, [*makers, lambda: Several(Missing("y"))])
    step, missing, frozen, empty, group = (future.exception() for future in Executor.attach(executor.jobs[0]))
    assert [type(each) for each in (step, missing, frozen, empty)] == [Step, Missing, Frozen, Empty]
    assert (str(step), step.code, frozen.code, empty.code) == ("align ended with 3", 3, 4, 5)
    assert (missing.errno, missing.filename, group.exceptions[0].filename) == (errno.ENOENT, "x", "y")
    assert "in fail\n    raise make()" in "".join(traceback.format_exception(step))
    with pytest.raises(Empty):
        Executor.attach(executor.jobs[0])[3].result()


def test_the_main_program_shares_its_globals_and_keeps_its_classes(main):
    program = """
        import functools
        MODEL = None
        class Item:
            def __init__(self, n): self.n = n
            def scored(self): return Item(self.n * MODEL)
        def load(model):
            global MODEL
            MODEL = model
        @functools.cache
        def score(item): return item.scored()
    """
    ours = main(program)
    method = ours.Item.scored
    with Executor(initializer=ours.load, initargs=[10]) as executor:
        results = list(executor.map(ours.score, map(ours.Item, range(3))))
    assert [(type(each), each.n) for each in results] == [(ours.Item, n) for n in (0, 10, 20)]
    assert (ours.Item.scored, ours.MODEL) == (method, None)
    for again in (program, ""):
        names, attached = vars(main(again)), Executor.attach(executor.jobs[0])[2].result()
        assert (attached.n, type(attached) is names.get("Item")) == (20, bool(again))


def test_attaching_leaves_the_callers_classes_as_they_are(main):
    ours = main("""
        RATE = 1
        class Item:
            made = 0
            def price(self): return RATE
    """)
    with Executor() as executor:
        future = executor.submit(ours.Item)
    ours.RATE, ours.Item.made = 2, 5
    item = Executor.attach(future.job_id)[0].result()
    assert (type(item), item.price(), ours.Item.made) == (ours.Item, 2, 5)


def test_a_process_pool_works_inside_a_call(main):
    ours = main("""
        import concurrent.futures, multiprocessing
        class Square(int): pass
        def square(n): return Square(n * n)
        def total(method):
            with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
                return sum(pool.map(square, range(4)))
    """)
    assert list(Executor().map(ours.total, ["fork", "spawn", "forkserver"])) == [14] * 3


def test_a_failed_initializer_breaks_the_executor(nodes):
    nodes.working.clear()
    executor = Executor(initializer=operator.truediv, initargs=(1, 0))
    waiting = executor.submit(abs, 1)
    Gateway().hold(waiting.job_id)
    results = executor.map(abs, range(3))
    nodes.working.set()
    for step in (lambda: next(results), waiting.result, lambda: executor.submit(abs, 1)):
        with pytest.raises(cf.BrokenExecutor, match=r"(?s)the initializer raised .*ZeroDivisionError"):
            step()
    assert Gateway().status(waiting.job_id).state == "cancelled"


def test_max_workers_bounds_what_slurm_starts_also_after_a_cancel(nodes):
    nodes.working.clear()
    with Executor(max_workers=2) as executor:
        futures = [executor.submit(abs, -n) for n in range(6)]
        results = executor.map(abs, range(9))
        assert futures.pop(2).cancel()
        nodes.schedule()
        assert [job.name for job, _ in nodes.running()] == [future.job_id for future in futures[:2]]
        nodes.working.set()
    assert ([future.result() for future in futures], sum(results)) == ([0, 1, 3, 4, 5], 36)
    assert spec_of(executor.jobs[-1])["max_parallel"] == 2


@pytest.mark.parametrize(("busy", "expected"), [(0, [0] * 4), (2, [0] * 2), (3, [0, 1, 1, 1]), (5, [1, 1, 1, 2])])
def test_a_sweep_waits_only_if_most_of_its_lanes_are_busy(busy, expected):
    lanes = Lanes(4, lambda _: True)
    for job in range(busy):
        lanes.add(str(job), lanes.choose(1))
    assert list(map(len, lanes.choose(100))) == expected


def test_the_callers_variables_are_kept_private_and_only_for_the_bare_node(monkeypatch):
    for name in ("REFERENCE", "UNWANTED", "SLURM_JOB_ID", "GATEWAY_PIPES"):
        monkeypatch.setenv(name, "7")
    future = Executor(unset=["UNWANTED"]).submit(lambda: os.environ["REFERENCE"])
    file = Path(Gateway().status(future.job_id).folder, "given/environment")
    assert (future.result(), file.stat().st_mode & 0o077) == ("7", 0)
    assert pairs_in(file.read_bytes()).keys().isdisjoint({"UNWANTED", "SLURM_JOB_ID", "GATEWAY_PIPES"})
    Path("box/bin").mkdir(parents=True)
    Path("box/bin/sh").touch()
    contained = Executor(image=os.path.abspath("box")).submit(lambda: os.environ.get("REFERENCE"))
    assert contained.result() is None


def test_no_callback_keeps_another_future_from_its_result(nodes):
    nodes.working.clear()
    executor = Executor()
    executor.map(abs, range(3))
    first, second, third = Executor.attach(executor.jobs[0])
    seen, done = [], threading.Event()
    first.add_done_callback(lambda _: sys.exit(1))
    first.add_done_callback(lambda _: seen.append(third.result()))
    first.add_done_callback(lambda _: done.set())
    second.add_done_callback(lambda _: done.wait())
    nodes.working.set()
    assert (done.wait(PATIENCE), seen) == (True, [2])


def test_a_result_that_cannot_be_loaded_fails_alone():
    class Exits:
        def __reduce__(self):
            return sys.exit, ()

    with Executor() as executor:
        bad, good = executor.submit(Exits), executor.submit(abs, -1)
    assert ("cannot be loaded here (SystemExit())" in str(bad.exception()), good.result()) == (True, 1)


def test_shutdown_waits_for_callbacks_which_may_call_it_too(nodes):
    nodes.working.clear()
    with Executor() as executor:
        future = executor.submit(abs, 1)
        future.add_done_callback(lambda _: executor.shutdown())
        future.add_done_callback(lambda _: Path("saved").write_text("\n"))
        nodes.working.set()
    assert lines("saved")
    with pytest.raises(RuntimeError, match="shut down"):
        executor.submit(abs, 1)


def test_a_cancel_reaches_those_who_wait(nodes):
    nodes.working.clear()
    executor = Executor()
    future, results = executor.submit(abs, 1), executor.map(abs, range(3))
    executor.shutdown(cancel_futures=True)
    assert (cf.wait([future]).done, [job.state for job in Gateway().list()]) == ({future}, ["cancelled"] * 2)
    with pytest.raises(JobCancelledError):
        next(results)


def test_futures_fail_if_their_job_cannot_be_followed(monkeypatch):
    def fail(*_):
        raise GatewayError("The disk has gone.")

    monkeypatch.setattr(Gateway, "_call_reports", fail)
    with pytest.raises(JobError, match=r"attach can try again\. The disk has gone"):
        Executor().submit(abs, 1).result()


def test_a_thread_that_cannot_start_leaves_no_future_open(monkeypatch):
    start = threading.Thread.start

    def refuse_once(thread):
        if thread.name != "gateway-futures":
            return start(thread)
        monkeypatch.setattr(threading.Thread, "start", start)
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse_once)
    with Executor() as executor:
        with pytest.raises(GatewayError, match="attach can try again"):
            executor.submit(abs, -1)
        assert executor.submit(abs, -2).result(PATIENCE) == 2


def test_a_result_that_was_read_is_freed():
    results = Executor().map(set, [[1], [2]])
    first = weakref.ref(next(results))
    assert first() is None


def test_a_retry_has_the_results_of_both_tries():
    with Executor() as executor:
        executor.map(lambda name: name and Path(name).read_text(), ["", "late"])
    assert isinstance(Executor.attach(executor.jobs[0])[1].exception(), FileNotFoundError)
    Path("late").write_text("here")
    (again,) = Gateway().retry(Gateway().wait(executor.jobs[0]))
    assert [future.result() for future in Executor.attach(again)] == ["", "here"]


def test_a_half_written_result_that_the_node_has_left_is_removed():
    def die_with_the_parent():
        Path(os.environ["GATEWAY_JOB_OUTPUT_DIR"], "result.pickle.partial").write_text("half")
        os.killpg(0, 9)

    future = Executor().submit(die_with_the_parent)
    assert "die_with_the_parent()) ended as failed" in str(future.exception())
    assert os.listdir(Path(Gateway().status(future.job_id).folder, "outputs")) == []


def test_a_clone_with_another_command_is_not_taken_for_an_interpreter():
    with Executor() as executor:
        assert list(executor.map(abs, [-1, -2])) == [1, 2]
    gateway, (job,) = Gateway(), executor.jobs
    clones = [gateway.clone(job, overrides=changes) for changes in ({"timeout": "1h"}, {"command": "true"})]
    assert [Path(gateway.status(each).folder, "given/serves").exists() for each in clones] == [True, False]
    gateway.cancel(clones)
