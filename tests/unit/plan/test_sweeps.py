"""Where a sweep's tasks come from, and how they are packed."""

import json
from pathlib import Path

import pytest

from gateway import InputError
from gateway.plan.draft import ClusterView
from gateway.plan.planner import plan_run
from gateway.plan.sweep import late_glob
from gateway.site.config import Config
from gateway.slurm.rows import Node, Partition
from gateway.spec.globs import Glob
from gateway.spec.request import read_request

ROWS = [{"SAMPLE": "007", "NOTE": "a, é"}, {"SAMPLE": "1.50", "NOTE": ""}]
LATE = {"F": {"glob": "raw/*.csv", "when": "start"}}
AFTER = {"name": "b", "depends_on": ["a"], "matrix": {"F": {"glob": "raw/*.csv"}}}
EACH = {"name": "b", "depends_on": [{"job": "a", "each": True}]}


def plans(*jobs, **partition):
    cluster = ClusterView([Partition("p", default=True, **partition)], [Node("n", ("p",), True, 8, 8000)] * 2)
    jobs = [{"name": "a", "image": "busybox", **job} for job in jobs]
    return plan_run(read_request({"jobs": jobs}), Config.load(), cluster)


@pytest.mark.parametrize(
    "content",
    [
        'SAMPLE,NOTE\n007,"a, é"\n1.50,\n'.encode(),
        '\ufeffsep=;\r\n"SAMPLE"; NOTE ;;\r\n007;a, é;;\r\n\r\n1.50;\r\n;;;\r\n'.encode(),
        "sep=|\nSAMPLE|NOTE\n007 |a, é\n1.50|".encode(),
        "SAMPLE\tNOTE\r\n007\ta, é\r\n1.50\t\r\n".encode("utf-16"),
        '{"SAMPLE": "007", "NOTE": "a, é"}\n\n{"NOTE": null, "SAMPLE": 1.50}'.encode(),
    ],
)
def test_a_table_reads_like_a_list_of_rows(content):
    Path("samples").write_bytes(content)
    assert plans({"matrix": "samples"})[0].matrix.as_field() == plans({"matrix": ROWS})[0].matrix.as_field() == ROWS


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("A,B\n", "t.csv:1: has no rows"),
        ("A,A\n1,2", '"A" is there twice'),
        ('A,B\n"1\n1",2\n1,2,3', 't.csv:4: "3" is in a column with no name'),
        ('A,B\n1,"2\n3,4', "t.csv:2: is not valid CSV"),
        ('{"A": 1}\n{"A": 1, "B": 2}', "t.csv:1: lacks B"),
        ('{"A": [1]}', "t.csv:1: A holds a list"),
        ('[{"A": 1}]', "t.csv:1: is not a JSON object"),
        ('{"A": "\\u0000"}', "t.csv:1: a value holds a NUL"),
    ],
)
def test_a_bad_table_is_refused_by_line(text, error):
    Path("t.csv").write_text(text)
    with pytest.raises(InputError) as caught:
        plans({"matrix": "t.csv"})
    assert error in str(caught.value)


@pytest.mark.parametrize(
    ("jobs", "error"),
    [
        ([{"matrix": [{"A": 1, "B": 2}, {"A": 1}]}], "matrix[1]: lacks B"),
        ([{"matrix": "nowhere.csv"}], "nowhere.csv is not a file"),
        ([{"matrix": {"A": {"range": [0, 2], "when": "start"}}}], "must be a list"),
        ([{"matrix": LATE | {"G": LATE["F"]}}], "is a second glob"),
        ([{"matrix": {"F": {"glob": "/elsewhere/*", "when": "start"}}}], "that the container does not see"),
        ([{"matrix": ROWS, "pack": True, "workers": 2}], 'workers: cannot be used with "pack"'),
        ([{"matrix": ROWS}, EACH | {"checkpoint": {}}], 'checkpoint: cannot be used with "each"'),
        ([{}, EACH], '"a" is no sweep'),
        ([{"matrix": ROWS}, EACH | {"matrix": {"N": [1, 2]}}], '"a" shares no variable with this job'),
        ([{"matrix": {"F": {"glob": "rwa/*"}}}], "rwa, which does not exist"),
        ([{"matrix": {"F": {"glob": "rwa/*", "when": "start"}}}], "rwa, which does not exist"),
        ([{"matrix": {"F": {"glob": "raw/*.bam"}}}], "raw matches, so there would be no tasks"),
        ([{}, AFTER | {"matrix": {"F": {"glob": "raw/*.{fq,fa}"}}}], "matrix.F: has braces"),
        ([{"matrix": LATE}, EACH | {"matrix": ROWS}], "cannot be paired"),
        ([{"matrix": ROWS}, EACH | {"depends_on": [{"job": "a", "each": True, "when": "ended"}]}], "cannot go with"),
    ],
)
def test_what_cannot_be_held_is_refused(jobs, error):
    Path("raw").mkdir()
    with pytest.raises(InputError) as caught:
        plans(*json.loads(json.dumps(jobs)))
    assert error in str(caught.value)


def test_a_plain_glob_after_a_parent_is_matched_at_the_start():
    _, plan = plans({}, AFTER)
    assert (plan.matrix.is_open, plan.warnings) == (True, ())
    assert late_glob(plan) == Glob.compile(str(plan.base), "raw/*.csv")


@pytest.mark.parametrize(
    "fields",
    [
        {"workers": 2},
        {"base": "none"},
        {"depends_on": [{"job": "a", "each": True}]},
        {"matrix": AFTER["matrix"] | {"G": {"glob": "*", "when": "start"}}},
    ],
)
def test_a_plain_glob_that_cannot_be_matched_at_the_start_needs_when(fields):
    Path("raw").mkdir()
    Path("raw/old.csv").touch()
    parent, child = {"matrix": {"F": ["raw/old.csv"]}}, AFTER | fields
    with pytest.raises(InputError, match='"when: submit"'):
        plans(parent, child)
    now = child["matrix"] | {"F": {"glob": "raw/*.csv", "when": "submit"}}
    assert plans(parent, child | {"matrix": now})[1].matrix["F"] == ["raw/old.csv"]


@pytest.mark.parametrize(
    ("pattern", "found"),
    [("/in/*", "/in/x"), ("./stage/*", "./stage/x"), ("over/*", "over/x"), ("stage/../over/?", "stage/../over/x")],
)
def test_a_glob_gives_the_same_values_at_both_times(pattern, found):
    Path("stage").mkdir()
    Path("stage/x").touch()
    job = {"mounts": ["stage:/in", f"stage:{Path.cwd()}/over"]}
    now, late = (plans(job | {"matrix": {"F": {"glob": pattern, "when": when}}})[0] for when in ("submit", "start"))
    assert now.matrix["F"] == late_glob(late).matches() == [found]


@pytest.mark.parametrize(
    ("fields", "partition", "packers", "time"),
    [
        ({"max_parallel": 10, "timeout": 55}, {}, 10, "00:11:00"),
        ({"resources": {"cpu": 4, "timeout": "1h"}}, {"default_memory_per_cpu": 100}, 4, "04:00:00"),
        ({"resources": {"memory": "1G", "timeout": "1h"}}, {"max_seconds": 5400}, 14, "01:30:00"),
        ({"max_parallel": 500, "resources": {"memory": "1G"}}, {}, 100, None),
    ],
)
def test_packers_are_as_many_as_can_run_and_last_for_their_tasks(fields, partition, packers, time):
    (plan,) = plans({"matrix": {"N": {"range": [0, 100]}}, "pack": True, **fields}, **partition)
    assert (plan.packers, plan.directives.get("time")) == (packers, time)


@pytest.mark.parametrize(("pattern", "found"), [("raw/*", [".", "raw/*", ""]), ("/in/*/x", ["stage", "*/x", "/in/"])])
def test_a_late_glob_is_matched_where_the_container_sees_it(pattern, found):
    Path("stage").mkdir()
    Path("raw").mkdir()
    (plan,) = plans({"matrix": {"F": {"glob": pattern, "when": "start"}}, "mounts": ["stage:/in"]})
    assert late_glob(plan) == Glob.compile(str(plan.base / found[0]), *found[1:])


def test_spaces_around_a_value_count_only_inside_quotes():
    Path("t.csv").write_text('A , B \n a , " b , " \n')
    assert plans({"matrix": "t.csv"})[0].matrix.as_field() == [{"A": "a", "B": " b , "}]
