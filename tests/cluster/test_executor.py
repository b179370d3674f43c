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
