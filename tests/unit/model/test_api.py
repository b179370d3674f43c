"""What the Python API takes, and what it raises."""

import inspect
from contextlib import suppress

import pytest

from gateway import Executor, Gateway, GatewayError, InputError, JobSpec
from tests.unit.model.test_runs import User

METHODS = {name: each for name, each in inspect.getmembers(Gateway, inspect.isfunction) if not name.startswith("_")}
# These would wait, or reach beyond the Slurm in memory.
LEFT_OUT = {"run", "wait", "shell", "doctor", "install_sync", "add_schedule", "pull_image", "schema"}
JUNK = (None, -1, 1.5, "", "\0", b"x", [None], {1: 2}, object())


def spec(name, **fields):
    return JobSpec(name=name, image="none", command="true", **fields)


@pytest.fixture
def user(tmp_path):
    return User(tmp_path)


def test_a_list_of_specs_is_one_run_and_depends_on_takes_jobs(user):
    first = user.submit(spec("first"))
    last, sweep = user.submit([spec("last", depends_on=["sweep", first]), spec("sweep", matrix={"N": range(3)})])
    assert (last.run_id, set(user.status(last).parents)) == (sweep.run_id, {first.id, sweep.id})
    assert len(user.tasks(sweep)) == 3


def test_a_project_stands_for_its_active_jobs(user):
    ours, other = user.submit(spec("ours", project="p")), user.submit(spec("other"))
    for method in (user.hold, user.release, user.cancel):
        assert [job.id for job in method(project="p")] == [ours.id]
    user.finish()
    assert [job.state for job in user.status([ours, other])] == ["cancelled", "succeeded"]
    assert user.wait(project="p") == []


def test_every_method_has_a_docstring():
    assert [name for name, method in METHODS.items() if not inspect.getdoc(method)] == []


@pytest.mark.parametrize("name", sorted(METHODS.keys() - LEFT_OUT))
def test_a_wrong_argument_raises_only_our_errors(user, name):
    job = user.submit(spec("job"))
    user.finish()
    usual = {"source": spec("new"), "job": job, "jobs": job, "run": job, "older_than": "9d", "port": 1}
    parameters = list(inspect.signature(METHODS[name]).parameters.values())[1:]
    needed = {each.name: usual.get(each.name, "word") for each in parameters if each.default is each.empty}
    foreign = []
    for argument, value in ((each.name, value) for each in parameters if each.annotation != "bool" for value in JUNK):
        try:
            with suppress(GatewayError):
                found = user.__getattr__(name)(**needed | {argument: value})
                list(found) if inspect.isgenerator(found) else None
        except Exception as error:
            foreign.append((argument, value, error))
    assert foreign == []


def test_an_executor_refuses_what_it_cannot_send():
    with pytest.raises(InputError, match="command: cannot be used with functions"):
        Executor(command="true")
    with pytest.raises(InputError, match="cannot be pickled"):
        Executor().submit(print, (each for each in ()))
    with pytest.raises(InputError, match=r"^Executor: resources\.cpus"):
        Executor(resources={"cpus": 1})
