"""A part of a pipeline runs only on earlier jobs that are up to date and belong together."""

from pathlib import Path

import pytest

from gateway import InputError
from tests.unit.model.test_runs import User

ALIGN, CALL = {"name": "align"}, {"name": "call", "depends_on": ["align"]}


@pytest.fixture
def user(tmp_path):
    return User(tmp_path)


@pytest.mark.parametrize("start", ["call", "rep"])
def test_a_changed_table_is_refused_and_a_sorted_one_is_not(user, start):
    user.write([ALIGN | {"matrix": "s.csv"}, CALL, {"name": "rep", "depends_on": ["call"]}])
    Path("s.csv").write_text("id,n\na,1\nb,2\n")
    user.go()
    Path("s.csv").write_text("n,id\n2,b\n1,a\n")
    assert user.go(only=start) == [start]
    Path("s.csv").write_text("id,n\na,2\nb,1\n")
    with pytest.raises(InputError, match=r"s\.csv has changed since align-\w+ ran\. Add --from align"):
        user.go(start_from=start)


@pytest.mark.parametrize(
    ("same", "other"),
    [
        ({"N": [1, 0]}, {"N": [0, 2]}),
        ({"N": {"range": [0, 2]}}, {"N": {"range": [0, 3]}}),
        ([{"N": 1}, {"N": 0}], [{"N": 1}]),
    ],
)
def test_a_changed_matrix_is_refused(user, same, other):
    user.write([ALIGN | {"matrix": {"N": [0, 1]}}, CALL])
    user.go()
    user.write([ALIGN | {"matrix": same}, CALL])
    assert user.go(only="call") == ["call"]
    user.write([ALIGN | {"matrix": other}, CALL])
    with pytest.raises(InputError, match='The matrix of "align" has changed'):
        user.go(only="call")


def test_results_of_different_runs_are_not_mixed(user):
    user.write([ALIGN, CALL, {"name": "sum", "depends_on": ["call"]}, {"name": "rep", "depends_on": ["align", "sum"]}])
    user.go(failing="align")
    user.retry(["nightly"])
    user.finish()
    assert user.go(only="rep") == ["rep"]
    with pytest.raises(InputError, match="Add --from call"):
        user.go(only=["align", "rep"])
    user.go(only="align")
    with pytest.raises(InputError, match=r'call-\w+ was made from another "align".* Add --from call'):
        user.go(start_from="rep")
    assert user.go(start_from="call") == ["call", "sum", "rep"]


def test_a_reused_job_is_the_result_that_it_reuses(user):
    user.write([ALIGN | {"reuse": {"watch": []}}, CALL, {"name": "rep", "depends_on": ["align", "call"]}])
    user.go()
    assert (user.go(only="align"), user.go(only="rep")) == ([], ["rep"])
