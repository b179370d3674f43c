"""The names of variables, wherever a job gives them."""

import pytest

from gateway import InputError
from gateway.plan.planner import plan_run
from gateway.site.config import Config
from gateway.spec.request import read_request


def test_matrix_keys_become_names_as_headings_do(spec_of):
    assert list(spec_of("matrix: {learning-rate: [1], '#n': [2]}").matrix) == ["learning_rate", "n"]
    assert spec_of("matrix: [{body site: gut}]").matrix == [{"body_site": "gut"}]
    assert spec_of("matrix: {a_b: [1]}", {"matrix": {"a-b": [2]}}).matrix["a_b"].values == ["2"]


def test_matrix_keys_that_collide_are_refused(errors_of):
    assert errors_of("matrix: {a-b: [1], a.b: [2]}") == [
        'job.yaml:1: matrix: "a-b" and "a.b" would both be a_b. Rename one.'
    ]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("matrix: {SECONDS: [1]}", "matrix.SECONDS: is set by the shell"),
        ("matrix: [{GID: 1}]", "matrix.GID: is set by the shell"),
        ("matrix: {PS1: [1]}", "matrix.PS1: is set by the shell"),
        ("params: {RANDOM: 1}", "params.RANDOM: is set by the shell"),
        ("environment: {UID: 1}", "environment.UID: is set by the shell"),
        ("secrets: {PWD: password}", "secrets.PWD: is set by the shell"),
        ("environment: {key: 1}", "environment.key: is set by Apptainer"),
    ],
)
def test_a_name_that_cannot_arrive_is_refused(errors_of, text, error):
    (line,) = errors_of(text)
    assert line.startswith(f"job.yaml:1: {error}")


def test_names_that_do_arrive_are_kept(spec_of):
    assert list(spec_of("environment: {PS1: a, BASH_ENV: b, KEY: c}").environment) == ["PS1", "BASH_ENV", "KEY"]
    assert spec_of("environment: {key: a}", {"image": "none", "command": "true"}).environment == {"key": "a"}


def test_a_recorded_job_keeps_its_names_and_gets_no_new_ones():
    job = {"name": "a", "image": "none", "command": "true", "matrix": [{"UID": "7"}], "environment": {"IFS": ","}}
    (plan,) = plan_run(read_request(job, recorded=[{}]), Config.load())
    assert plan.matrix == {"UID": ["7"]}
    with pytest.raises(InputError, match=r"^overrides: environment\.PPID: is set by the shell[^\n]*$"):
        plan_run(read_request(job, {"environment": {"PPID": "1"}}, recorded=[{}]), Config.load())
