from gateway import JobSpec
from gateway.errors import Problem
from gateway.spec.document import parse_document
from gateway.web.form import FIELDS, as_yaml, errors_by_field, fill_form, read_form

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
