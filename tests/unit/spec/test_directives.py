"""Directives that become a job's fields."""

from pathlib import Path

import pytest

from gateway import Gateway, InputError


@pytest.mark.parametrize(
    ("option", "error"),
    [
        ("--gres=gpu:-1", '--gres: "gpu:-1" is not a number of GPUs'),
        ("--gres=gpu:.x:1", "is not a number of GPUs"),
        (f"--gpus={'a' * 200}:1", "is not a number of GPUs"),
        ('--chdir=" "', "--chdir: is only spaces"),
    ],
)
def test_a_directive_that_no_field_can_hold_is_refused_by_line(option, error):
    Path("s.sh").write_text(f"#!/bin/bash\n#SBATCH {option}\n")
    with pytest.raises(InputError, match=f"^s.sh:2: .*{error}"):
        Gateway().validate("s.sh")


def test_an_array_may_allow_more_at_once_than_it_has():
    Path("s.sh").write_text("#!/bin/bash\n#SBATCH --array=0-3%9999999\n")
    assert Gateway().validate("s.sh")[0].max_parallel == 100_000
