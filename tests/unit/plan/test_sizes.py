"""What is too large is refused before it is built."""

import json

import pytest

MANY = {"range": [0, 100_000]}


def errors_for(errors_of, **fields):
    return errors_of(json.dumps({"name": "job", **fields}), bare=True)


def test_too_many_tasks_are_refused_without_listing_them(errors_of):
    jobs = [{"name": f"j{number}", "image": "busybox", "matrix": {"N": MANY}} for number in range(1000)]
    (error,) = errors_for(errors_of, jobs=jobs)
    assert "jobs[1].matrix: brings this file to more than 100,000 tasks" in error
    (error,) = errors_for(errors_of, image="busybox", matrix={f"N{number}": MANY for number in range(1000)})
    assert "matrix: makes more than 100,000 tasks" in error


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"environment": {f"V{n}": "y" * 100_000 for n in range(11)}}, "environment: the variables and the command"),
        ({"environment": {f"V{n}": "<" * 100_000 for n in range(2)}}, "Apptainer passes on"),
        ({"command": ["x" * 100_000] * 11}, "command: the variables and the command"),
        ({"image": "none", "command": ["x" * 100_000] * 70}, "Linux passes on"),
    ],
)
def test_what_the_node_could_not_pass_on_is_refused(errors_of, fields, words):
    (error,) = errors_for(errors_of, **{"image": "busybox", **fields})
    assert words in error


def test_only_the_first_mistyped_dependencies_get_a_suggestion(errors_of):
    jobs = [{"name": f"job{n}", "image": "busybox", "depends_on": [f"jbo{n}"]} for n in range(50)]
    errors = errors_for(errors_of, jobs=jobs)
    assert (len(errors), sum("Did you mean" in error for error in errors)) == (50, 10)
