"""The runner, against a stand-in for the slot."""

import atexit
import ctypes
import io
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gateway.executor.runner.files import as_words
from tests.unit.executor.stand_ins import given_folder, outcomes, run_cold, values
from tests.unit.runtime.harness import eventually, lines, until_up


def acting():
    """Returns a function that does what its argument says. Being nested, it travels whole."""

    def act(what):
        if what == "crash":
            ctypes.string_at(0)
        elif what == "hang":
            Path("up").write_text("\n")
            time.sleep(600)
        elif what in ("sys.exit", "os._exit"):
            (sys.exit if what == "sys.exit" else os._exit)(0)
        return os.getpid() if what == "pid" else what

    return act


def loading(then="nothing"):
    act = acting()

    def load():
        with open("loads", "a") as file:
            file.write("loaded\n")
        return act(then) or 1 / 0

    return load


def test_one_interpreter_is_initialized_once_and_makes_every_call(slot_for):
    slot = slot_for(acting(), ["pid"] * 3, initializer=loading())
    assert [slot.run(task) for task in range(3)] == ["0"] * 3
    assert ({values(slot.folder, task)[0] for task in range(3)}, lines("loads")) == ({slot.child()}, ["loaded"])


def test_each_task_gets_all_that_it_prints_whatever_it_leaves_running(slot_for):
    def speak(number):
        subprocess.Popen(["sleep", "600"])
        print(str(number) * 200_000)
        os.system(f"echo error {number} >&2")
        return sys.stdin.read()

    slot = slot_for(speak, [1, 2])
    for task, number in enumerate("12"):
        assert (slot.run(task), values(slot.folder, task)) == ("0", [""])
        assert slot.printed == {"out": number * 200_000 + "\n", "err": f"error {number}\n"}


@pytest.mark.parametrize("what", ["redirect", "redirect and close", "close", "wrap", "reopen", "dup"])
def test_a_call_does_not_take_the_next_ones_output(slot_for, what):
    def speak(what):
        print("before")
        if "redirect" in what:
            sys.stdout = open("own.log", "w")  # noqa: SIM115
        elif what == "wrap":
            sys.stdout = io.TextIOWrapper(sys.stdout.buffer)
        elif what == "reopen":
            sys.stdout = os.fdopen(1, "w")
        elif what == "dup":
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        if "close" in what:
            sys.stdout.close()

    slot = slot_for(speak, [what, ""])
    assert (slot.run(0), slot.run(1), slot.printed["out"]) == ("0", "0", "before\n")


def test_a_call_inherits_neither_a_folder_nor_a_tasks_variables(slot_for):
    def look(_):
        seen = os.getcwd(), os.environ.get("ONCE"), os.environ["RANK"], "GATEWAY_PIPES" in os.environ
        os.chdir("/")
        return seen

    slot, here = slot_for(look, range(4), chunksize=2), os.getcwd()
    assert (slot.run(0, ONCE="a=\n\udce9", RANK="00"), slot.run(1)) == ("0", "0")
    assert values(slot.folder, 0) == [(here, "a=\n\udce9", "00", False)] * 2
    assert values(slot.folder, 1) == [(here, None, "0", False)] * 2


@pytest.mark.parametrize(
    ("what", "answer", "value"), [("crash", "139 last", 139), ("os._exit", "1 last", 0), ("sys.exit", "1", None)]
)
def test_a_call_that_ends_its_interpreter_fails_alone(slot_for, what, answer, value):
    slot = slot_for(acting(), [what, "next"])
    assert (slot.run(0), values(slot.folder, 0)) == (answer, [value])
    assert ("in act" in slot.printed["err"]) == ("in act" in outcomes(slot.folder, 0)[0][1]) == (what != "os._exit")
    assert (slot.run(1), values(slot.folder, 1)) == ("0", ["next"])


def test_the_rest_of_a_chunk_goes_on_after_a_crash(slot_for):
    items = ["a", "crash", "b", "os._exit", "c"]
    slot, cold = slot_for(acting(), items, chunksize=9), given_folder(acting(), items, chunksize=9)
    assert (slot.run(0), run_cold(cold, 0)) == ("139", 139)
    assert values(slot.folder, 0) == values(cold, 0) == ["a", 139, "b", 0, "c"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_task_that_the_slot_ends_keeps_what_it_has_done_and_does_no_more(slot_for, number):
    slot = slot_for(acting(), ["a", "hang", "b"], chunksize=3)
    slot.send(0)
    until_up()
    slot.interrupt(number)
    assert (slot.answer(), values(slot.folder, 0)) == (f"{128 + number} last", ["a", 128 + number])
    assert ("in act" in outcomes(slot.folder, 0)[1][1]) == (number == signal.SIGTERM)


def test_a_death_between_two_tasks_costs_neither(slot_for):
    slot = slot_for(acting(), "ab")
    slot.run(0)
    os.kill(child := slot.child(), signal.SIGKILL)
    eventually(lambda: ") Z " in Path(f"/proc/{child}/stat").read_text())
    assert (slot.run(1), values(slot.folder, 1)) == ("0", ["b"])


@pytest.mark.parametrize(("then", "why"), [("", "ZeroDivisionError"), ("crash", "killed by SIGSEGV")])
def test_a_failed_initializer_is_not_run_again(slot_for, then, why):
    slot = slot_for(acting(), "abc", initializer=loading(then))
    for task in range(3):
        assert slot.run(task) in ("1", "139")
        ((value, text),) = outcomes(slot.folder, task)
        assert (value, why in text) == (None, True)
    assert lines("loads") == ["loaded"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_an_initializer_that_the_slot_ends_is_not_run_again(slot_for, number):
    slot = slot_for(acting(), "ab", initializer=loading("hang"))
    slot.send(0)
    until_up()
    slot.interrupt(number)
    assert (slot.answer(), slot.is_broken()) == (str(128 + number), True)
    assert (slot.run(1), lines("loads")) == ("1", ["loaded"])


def test_a_retry_runs_the_initializer_again(slot_for):
    slot = slot_for(acting(), "ab", initializer=os.stat, initargs=["model"])
    assert (slot.run(0), slot.is_broken()) == ("1", True)
    Path("model").touch()
    assert (slot.run(0, GATEWAY_JOB_ATTEMPT="2"), values(slot.folder, 0), slot.is_broken()) == ("0", ["a"], False)


@pytest.mark.parametrize("on_too_large", [signal.SIG_IGN, signal.SIG_DFL])
def test_a_result_that_is_cut_short_leaves_only_the_reason(slot_for, on_too_large):
    def large(_):
        signal.signal(signal.SIGXFSZ, on_too_large)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        return bytes(200_000)

    slot = slot_for(large, [0])
    assert slot.run(0) != "0"
    (file,) = (slot.folder / "tasks/0/outputs").iterdir()
    assert (file.name, file.stat().st_size < 1000) == ("result.pickle", True)
    assert ("could not be written" in outcomes(slot.folder, 0)[0][1]) == (on_too_large == signal.SIG_IGN)


def test_a_call_finds_its_output_folder_empty_and_may_make_it_anew(slot_for):
    def renew(_):
        found = os.listdir(folder := os.environ["GATEWAY_JOB_OUTPUT_DIR"])
        shutil.rmtree(folder)
        os.mkdir(folder)
        return found

    slot = slot_for(renew, [0])
    assert (slot.run(0), values(slot.folder, 0)) == ("0", [[]])


def test_the_interpreter_exits_normally(slot_for):
    slot = slot_for(lambda name: atexit.register(Path(name).touch) and None, ["warm", "cold"])
    assert (slot.run(0), run_cold(slot.folder, 1), Path("warm").exists()) == ("0", 0, False)
    slot.close()
    assert (Path("warm").exists(), Path("cold").exists()) == (True, True)


def test_the_callers_variables_are_there_from_the_start_and_below_the_jobs():
    folder = given_folder(lambda _: (sys.flags.optimize, os.environ["OWN"], os.environ["A.B"]), [0])
    (folder / "given/environment").write_bytes(as_words({"PYTHONOPTIMIZE": "2", "OWN": "caller's", "A.B": "$(c)"}))
    assert (run_cold(folder, 0, OWN="job's"), values(folder, 0)) == (0, [(2, "job's", "$(c)")])


def test_of_several_processes_the_first_or_a_failed_one_gives_the_result():
    folder = given_folder(lambda _: 4 // int(os.environ["DIVISOR"]), [0])
    for rank, divisor, expected in [("0", "1", "4"), ("1", "2", "4"), ("1", "0", "ZeroDivisionError")]:
        run_cold(folder, 0, WORLD_SIZE="2", RANK=rank, DIVISOR=divisor)
        assert repr(values(folder, 0)[0]).startswith(expected)
        assert os.listdir(folder / "tasks/0/outputs") == ["result.pickle"]
