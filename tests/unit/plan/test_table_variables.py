"""The variables that a table or an env file gives have to be meant as variables, and have to arrive."""

from pathlib import Path

import pytest

from gateway import InputError
from gateway.spec.variables import read_env_file
from tests.unit.plan.test_sweeps import plans


def sweep(text, **fields):
    Path("t.csv").write_text(text)
    return plans({"matrix": "t.csv", **fields})[0].matrix


@pytest.mark.parametrize("text", ["chrX\nchr1\nchr2", "TP53\nEGFR\nKRAS\nBRCA1\nMYC", "liver\nlung\nskin"])
def test_a_list_does_not_lose_its_first_value(text):
    with pytest.raises(InputError, match=r"t\.csv:1: \w+ could be the first value"):
        sweep(text, command="echo $SAMPLE")
    assert sweep(f"SAMPLE\n{text}").count == len(text.split())


@pytest.mark.parametrize(
    "fields", [{"command": "echo $ORGAN"}, {"command": "python3 run.py"}, {"environment": {"COLUMN": "ORGAN"}}]
)
def test_any_heading_that_the_job_names_is_one(fields):
    Path("run.py").write_text("os.environ['ORGAN']")
    assert sweep("ORGAN\nliver\nlung", **fields).summary == "with $ORGAN"


def test_a_home_that_apptainer_would_reject_is_refused():
    with pytest.raises(InputError, match="HOME: must be an absolute path"):
        sweep("id,HOME\na,Leeds")
    assert sweep("id,HOME\na,/home/a").count == 1


def test_an_env_file_is_refused_at_the_line_that_cannot_arrive():
    Path("vars").write_text("PS1=x\nUID=1000\n")
    with pytest.raises(InputError, match=r"^vars:2: UID is set by the shell"):
        read_env_file(Path("vars"))
