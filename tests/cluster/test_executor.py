"""Python functions as jobs."""

import sys
import textwrap
from pathlib import Path

import pytest

from tests.cluster.harness import eventually

EXAMPLES = Path(__file__).parents[2] / "examples"
PYTHON = "/opt/gateway/bin/python"
START = "import concurrent.futures as cf, os, time, traceback\nfrom gateway import *\n"


def printed(user, program):
    return user.run(PYTHON, user.write("program.py", START + textwrap.dedent(program))).stdout


@pytest.mark.usefixtures("memory_limits")
def test_results_and_every_kind_of_failure_come_back(alice):
    alice.write("helper.py", "def halve(n):\n    return 1 / n\n")
    program = """
        import helper
        with Executor(resources={"memory": "200M"}) as executor:
            good, raising = executor.submit(helper.halve, n=4), executor.submit(helper.halve, 0)
            hungry, slow = executor.submit(lambda: len(b"x" * 2**30)), executor.submit(time.sleep, 300)
            assert cf.wait([good, slow], return_when=cf.FIRST_COMPLETED).done == {good}
            assert slow.cancel()
            assert len(list(cf.as_completed([good, raising, hungry, slow]))) == 4
        print(good.result(), repr(raising.exception()), hungry.exception().reason)
        assert "in halve" in "".join(traceback.format_exception(raising.exception()))
        assert hungry.job_id in str(hungry.exception())
        try:
            slow.result()
        except cf.CancelledError as error:
            print(slow.job_id in str(error), Gateway().wait(slow.job_id).state)

        executor = Executor(timeout="15s", max_workers=1)
        results = executor.map(lambda seconds: time.sleep(seconds) or os.environ["SLURM_JOB_ID"], [0, 0, 300])
        assert next(results) == next(results)
        try:
            next(results)
        except JobError as error:
            print(error.reason, error.task, error.job_id == executor.jobs[0].id)
    """
    assert printed(alice, program).splitlines() == [
        "0.25 ZeroDivisionError('division by zero') out_of_memory",
        "True cancelled",
        "timeout 2 True",
    ]


@pytest.mark.skipif(sys.version_info[:2] != (3, 13), reason="the test registry has only Python 3.13")
def test_a_map_in_a_built_image_survives_its_caller(alice):
    alice.keep_images()
    with alice.start(PYTHON, EXAMPLES / "executor/cows.py") as caller:
        eventually(lambda: any(state == "RUNNING" for *_, state in alice.slurm_jobs()), "the sweep to start")
        caller.kill()
        assert caller.stdout.read() == ""
    said = alice.run(PYTHON, EXAMPLES / "executor/cows.py", "speak").stdout
    assert [line for line in said.splitlines() if "squared" in line] == [
        f"| {n} squared is {n * n} |" for n in range(6)
    ]
    assert len(alice.json("list")) == 1


def test_an_image_with_no_python_or_another_gets_a_clear_error(alice):
    alice.keep_images()
    program = """
        import sys
        from gateway.executor import bundle
        bundle._MAIN = bundle._MAIN.format(3, 99)
        for future in [Executor(image=image).submit(abs, 1) for image in ("busybox", "python:3")]:
            print(future.exception())
    """
    said = printed(alice, program)
    assert ("the image has no Python" in said, "the function comes from 3.99" in said) == (True, True), said


@pytest.mark.usefixtures("memory_limits")
def test_a_worker_loads_once_and_a_call_that_ends_it_fails_alone(alice):
    program = """
        import ctypes
        MODEL = None
        def load(name):
            global MODEL
            MODEL = name, os.getpid()
        def infer(what):
            if what == "crash": ctypes.string_at(0)
            if what == "hungry": b"x" * 2**30
            if what == "slow": time.sleep(300)
            if what == "exit": os._exit(0)
            return MODEL
        items = ["a", "b", "crash", "c", "hungry", "d", "slow", "e", "exit", "f"]
        with Executor(1, initializer=load, initargs=["model"], resources={"memory": "200M"}, timeout="10s") as executor:
            executor.map(infer, items)
        futures = dict(zip(items, Executor.attach(executor.jobs[0])))
        models = [futures.pop(name).result() for name in "abcdef"]
        print(models[0][0], models[0] == models[1], len(set(models)))
        for name, future in futures.items():
            words = str(future.exception())
            print(f"(item {future.task}, infer('{name}'))" in words, future.exception().reason, "in infer" in words)
    """
    assert printed(alice, program).splitlines() == [
        "model True 5",
        "True exit_code True",
        "True out_of_memory False",
        "True timeout True",
        "True exit_code False",
    ]


@pytest.mark.usefixtures("memory_limits")
def test_an_initializer_that_runs_out_of_memory_breaks_the_executor(alice):
    program = """
        executor = Executor(1, initializer=lambda: b"x" * 2**30, resources={"memory": "200M"})
        try:
            list(executor.map(abs, range(1000)))
        except cf.BrokenExecutor as error:
            print(error.reason, "the initializer did not finish" in str(error))
        executor.shutdown()
        print(Gateway().wait(executor.jobs[0]).state)
    """
    assert printed(alice, program).splitlines() == ["out_of_memory True", "cancelled"]


@pytest.mark.usefixtures("memory_limits")
@pytest.mark.parametrize(("then", "reason"), [('b"x" * 2**30', "out_of_memory"), ("time.sleep(300)", "timeout")])
def test_an_initializer_that_runs_out_is_not_run_again_when_the_caller_has_gone(alice, then, reason):
    program = f"""
        def load():
            os.system("echo loaded >>loads")
            {then}
        executor = Executor(1, initializer=load, resources={{"memory": "200M"}}, timeout="5s")
        executor.map(abs, range(4))
        os._exit(print(executor.jobs[0].id, flush=True) or 0)
    """
    job = printed(alice, program).strip()
    program = f"""
        print(*(task.reason for task in Gateway().tasks(Gateway().wait("{job}"))), *open("loads"), end="")
    """
    assert printed(alice, program).split() == [reason, *["exit_code"] * 3, "loaded"]


def test_a_call_is_like_one_in_the_callers_own_process(alice):
    program = """
        import multiprocessing, sys
        class StepFailed(Exception):
            def __init__(self, step, code):
                super().__init__(f"{step} ended with {code}")
                self.code = code
        def square(n):
            return n * n
        def work(method):
            with cf.ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
                total = sum(pool.map(square, range(4)))
            raise StepFailed(method, (total, os.environ["REFERENCE"], os.environ["OWN"], sys.flags.optimize))
        os.environ.update(REFERENCE="mouse.fa", OWN="caller's", PYTHONOPTIMIZE="1")
        with Executor(1, environment={"OWN": "job's"}) as executor:
            futures = [executor.submit(work, "fork")]
            executor.map(work, ["spawn", "forkserver"])
        for future in futures + Executor.attach(executor.jobs[1]):
            try:
                future.result()
            except StepFailed as error:
                print(*error.code)
    """
    assert printed(alice, program).splitlines() == ["14 mouse.fa job's 1"] * 3


def test_max_workers_holds_for_single_calls_when_the_caller_has_gone(alice):
    program = """
        def alone():
            os.mkdir("busy")
            time.sleep(2)
            os.rmdir("busy")
        executor = Executor(max_workers=1)
        print(*(executor.submit(alone).job_id for _ in range(3)))
    """
    assert [job["state"] for job in alice.json("wait", *printed(alice, program).split())] == ["succeeded"] * 3


def test_several_workers_get_an_array_and_the_first_gives_the_result(alice):
    program = """
        with Executor(workers=2) as executor:
            print(*executor.map(lambda n: (n, os.environ["RANK"], os.environ["WORLD_SIZE"]), range(2)))
            rank = lambda: int(os.environ["RANK"])
            print(repr(executor.submit(lambda: {}["gone"] if rank() else time.sleep(300)).exception()))
    """
    assert printed(alice, program).splitlines() == [
        "(0, '0', '2') (1, '0', '2')",
        "KeyError('gone')",
    ]


def test_many_and_large_results_come_over_ssh_but_no_variables_go(laptop):
    program = """
        os.environ["REFERENCE"] = "mouse.fa"
        def make(size):
            return bytes(size) if size >= 0 else os._exit(3), os.environ.get("REFERENCE")
        sizes = [3 << 20] * 3 + list(range(200))
        results = Executor(2, cluster="hpc").map(make, [*sizes, -1])
        assert all(next(results) == (bytes(size), None) for size in sizes)
        try:
            next(results)
        except JobError as error:
            print(str(error).partition(" (")[2])
    """
    assert printed(laptop, program) == "item 203, make(-1)) ended its interpreter with exit code 3.\n"
