"""What the declaration of an operation promises on this host."""

import inspect

import pytest

from gateway import Gateway, InputError
from gateway.errors import UnwritableError
from gateway.reconcile import control
from gateway.views.lookup import Reader


def test_a_second_try_on_a_copy_gets_the_same_arguments(monkeypatch):
    tries = []

    def cancel_tasks(context, job_ids, tasks):
        tries.append((job_ids, tasks))
        if not context.database.is_copy:
            raise UnwritableError("The disk is full.")

    monkeypatch.setattr(Reader, "own_ids", lambda reader, jobs, **_: list(jobs))
    monkeypatch.setattr(control, "cancel_tasks", cancel_tasks)
    Gateway().cancel((name for name in "ab"), tasks=iter([1, 2]))
    assert tries == [(["a", "b"], [1, 2])] * 2


@pytest.mark.parametrize("name", [name for name in vars(Gateway) if not name.startswith("_")])
def test_every_public_method_is_declared_or_made_of_others(name):
    from gateway.operations import OPERATIONS

    assert (name in OPERATIONS) != (name in ("schema", "run", "logs", "add_schedule"))
    if name in OPERATIONS:
        declared, parameters = OPERATIONS[name], inspect.signature(getattr(Gateway, name)).parameters
        assert ("source" in declared.sends) == ("source" in parameters)
        assert ("key" in declared.sends) == ("key" in parameters)
        assert declared.by in (parameters.keys() & {"job", "jobs"} or {None, "run"})


@pytest.mark.parametrize("method", ["runs", "usage"])
@pytest.mark.parametrize("name", ["since", "until"])
def test_a_bad_time_is_refused_under_its_own_name(method, name):
    with pytest.raises(InputError, match=f'^{name}: "soon" is neither'):
        getattr(Gateway(), method)(**{name: "soon"})


def test_a_wrong_argument_points_to_no_private_method():
    with pytest.raises(InputError, match=r"overrides: cannot be 1\. See help\(Gateway\)\.$"):
        Gateway().shell(overrides=1)


@pytest.mark.parametrize("source", [{"image": "a", "matrix": {"N": [1]}}, {"jobs": [{"name": "a"}]}])
def test_a_shell_is_one_job(source):
    with pytest.raises(InputError, match="A shell is one job"):
        Gateway().shell(source)
