"""Which task of its parent a task with `each` follows."""

from pathlib import Path

import pytest

from gateway import InputError
from gateway.plan.dependencies import Parent
from gateway.plan.pairing import PairingError, pair_tasks
from gateway.plan.script import Places, on_node
from gateway.site.config import Config
from gateway.spec.matrix import Matrix
from tests.unit.plan.test_sweeps import plans


def grid(**axes):
    return Matrix({name: list(values) for name, values in axes.items()})


def rows(**columns):
    return Matrix(grid(**columns), zipped=True)


@pytest.mark.parametrize(
    ("child", "parent", "pairs"),
    [
        pytest.param(rows(S="cba"), rows(S="abc"), [2, 1, 0], id="sorted another way"),
        pytest.param(grid(S="ca"), rows(S="abc", READS="xyz"), [2, 0], id="fewer tasks"),
        pytest.param(grid(N="12", S="ba"), grid(S="ab"), [1, 0, 1, 0], id="several for one"),
        pytest.param(grid(N="12", S="ab"), grid(S="ab", N="12"), [0, 2, 1, 3], id="variables in another order"),
        pytest.param(grid(S="aab"), grid(S="aab"), [0, 1, 2], id="the same list with a repeat"),
        pytest.param(grid(S="b"), grid(S="aab"), [2], id="a repeat that nothing follows"),
        pytest.param(grid(N="1"), grid(S="a"), [0], id="only one to follow"),
    ],
)
def test_tasks_are_paired_by_the_values_that_they_share(child, parent, pairs):
    assert pair_tasks(child, parent) == pairs


@pytest.mark.parametrize(
    ("child", "parent", "error"),
    [
        (grid(N="12"), grid(S="ab"), "shares no variable with this job.* matrix S too"),
        (grid(N="12"), grid(S="a"), "shares no variable with this job"),
        (rows(Sample="ba", lane="12"), rows(sample="ab", lane="12"), "has sample where this job has Sample"),
        (rows(SampleID="ba", N="12"), rows(sample_id="ab", N="12"), "has sample_id where this job has SampleID"),
        (grid(S="abc"), grid(S="ab"), "has no task with S='c'"),
        (rows(S="a", READS="y"), rows(S="a", READS="x"), "has no task with S='a', READS='y'"),
        (grid(S="ab", M="12"), grid(S="ab", N="12"), "has 2 tasks with S='a'.* matrix N too"),
        (grid(S="aba"), grid(S="aab"), "has 2 tasks with S='a'.* tells them apart"),
    ],
)
def test_a_pair_that_is_in_doubt_is_refused(child, parent, error):
    with pytest.raises(PairingError, match=error):
        pair_tasks(child, parent)


def follower_of(first, second):
    child = {"name": "c", "depends_on": [{"job": name, "each": True} for name in "ab"]}
    *parents, plan = plans({"matrix": first}, {"name": "b", "matrix": second}, child)
    by_name = {each.spec.name: Parent(Path(each.spec.name), [], each.matrix) for each in parents}
    return on_node(plan, Places(Path("c"), by_name), Config.load())


def test_a_job_with_no_matrix_takes_the_one_with_most_variables_and_pairs_it_with_the_others():
    plan = follower_of({"S": ["y", "x"]}, {"S": ["x", "y"], "N": [1, 2]})
    assert (plan.matrix, plan.features["pairs"]) == (grid(S="xy", N="12"), ["1 1 0 0", ""])
    assert "pairs" not in follower_of({"S": ["x", "y"]}, {"S": ["x", "y"]}).features


@pytest.mark.parametrize(("first", "second"), [("xy", "xyz"), ("xyz", "xy")])
def test_a_job_with_no_matrix_leaves_out_no_task_of_a_parent(first, second):
    with pytest.raises(InputError, match="task with S='z'"):
        follower_of({"S": list(first)}, {"S": list(second)})
