from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from gateway import Gateway

EXAMPLES = Path(__file__).parents[2] / "examples"
FILES = sorted(str(path.relative_to(EXAMPLES)) for path in EXAMPLES.rglob("*.yaml"))


@pytest.fixture(scope="module")
def schema():
    Draft202012Validator.check_schema(Gateway.schema())
    return Draft202012Validator(Gateway.schema())


def test_examples_are_found():
    assert "hello.yaml" in FILES


@pytest.mark.parametrize("name", FILES)
def test_example_is_valid(schema, name):
    assert Gateway().validate(EXAMPLES / name)
    schema.validate(yaml.safe_load((EXAMPLES / name).read_bytes()))


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        ("x-note: hi", True),
        ("timeout: 600", True),
        ("command: [sleep, 1]", True),
        ("environment: {A: 1, B: true, C: null}", True),
        ("mounts: [.:/a, {source: ., target: /b}]", True),
        ("mounts: .:/a", True),
        ("slurm: {exclusive: true}", True),
        ("colour: red", False),
        ("workers: 0", False),
        ("resources: {cpus: 1}", False),
    ],
)
def test_schema_accepts_what_job_files_may_hold(schema, text, valid):
    assert schema.is_valid({"name": "a", "image": "b", **yaml.safe_load(text)}) == valid
