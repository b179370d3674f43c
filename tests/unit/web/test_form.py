import pytest

from gateway import JobSpec
from gateway.errors import Problem
from gateway.slurm.sbatch import explain
from gateway.spec.document import parse_document
from gateway.web.form import FIELDS, as_yaml, errors_by_field, field_named_in, fill_form, read_form

FAILED = "sbatch: error: Batch job submission failed: "
JOB = {
    "name": "007",
    "image": "busybox",
    "command": ["echo", "a  b", "$C", "🙂"],
    "prepare": '["$A" = b ] || mkdir x\necho "done"',
    "environment": {"A": "1.10", "B": "two\nlines", "C": "no"},
    "secrets": {"TOKEN": "hf-work"},
    "resources": {"cpu": 2, "memory": "1537M", "timeout": "25h1s"},
    "workers": 2,
    "launcher": "torch",
    "ports": [80, 8888],
    "keep_alive": True,
    "mounts": ["/data:/data:ro"],
    "matrix": {"RATE": ["0.10", "no"]},
    "retries": 2,
    "logs": {"collect": False},
}


def test_the_form_has_every_field_of_a_job():
    assert JobSpec.model_fields.keys() - {name.partition(".")[0] for name in FIELDS} == {"version", "timeout"}


def test_a_job_comes_back_from_the_form_and_from_its_yaml():
    spec = JobSpec(**JOB)
    data, problems = read_form(fill_form(spec.model_dump(mode="json", exclude_unset=True)))
    assert (JobSpec(**data).model_dump(), problems) == (spec.model_dump(), [])
    assert JobSpec(**parse_document(as_yaml(data), "job").data).model_dump() == spec.model_dump()


def test_errors_go_beside_their_fields():
    _, problems = read_form({"resources.timeout": "30", "mounts": "- [", "name": "a"})
    errors = errors_by_field([*problems, Problem("", "outputs[0].path", "Wrong."), Problem("", "", "General.")])
    assert list(errors) == ["resources.timeout", "mounts", "outputs", ""]
    assert errors["resources.timeout"].startswith("Time limit: ")


def test_a_variable_without_a_value_gets_advice_that_the_field_takes():
    assert "Write NAME=VALUE" in errors_by_field(read_form({"environment": "A=1\nDEBUG"})[1])["environment"]


@pytest.mark.parametrize(
    ("output", "options", "field"),
    [
        ("sbatch: unrecognized option '--colour=red'", "colour: red", "slurm"),
        (f"{FAILED}Invalid qos specification", "qos: gold", "slurm"),
        (f"{FAILED}Invalid feature specification", "constraint: none", "slurm"),
        (f"{FAILED}Requested reservation is invalid", "reservation: none", "slurm"),
        (f"{FAILED}Invalid account or account/partition combination specified", "account: none", "slurm"),
        (f"{FAILED}Invalid account or account/partition combination specified", "comment: a", "project"),
        (f"{FAILED}Invalid qos specification", "", "project"),
    ],
)
def test_a_refusal_by_slurm_finds_its_field(output, options, field):
    assert field_named_in(f"Slurm rejected the job: {explain(output)[0]}", {"slurm": options}) == field
