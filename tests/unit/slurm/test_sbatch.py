import shutil
from pathlib import Path
from subprocess import CompletedProcess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.slurm.commands import CommandsBackend
from gateway.slurm.sbatch import Accepted, Doubtful, Limited, Rejected, Request, read_answer
from gateway.slurm.tools import SlurmTools
from tests.unit.properties import examples

FAILED = "sbatch: error: Batch job submission failed: "
POLICY = f"{FAILED}Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"


def answer(code, stdout="", stderr=""):
    return read_answer(CompletedProcess([], code, stdout, stderr))


@pytest.mark.parametrize(
    ("stdout", "expected"),
    [
        ("123\n", Accepted("123")),
        ("123;west\n", Accepted("123", "west", clean=False)),
        ("You have 40 hours\nSubmitted batch job 123\n", Accepted("123", clean=False)),
        ("2026\n123\n", Doubtful("sbatch did not print one job id")),
        ("", Doubtful("sbatch did not print one job id")),
    ],
)
def test_job_id(stdout, expected):
    assert answer(0, stdout, "99\n") == expected


@pytest.mark.parametrize(
    ("code", "stdout", "stderr", "kind"),
    [
        (1, "", f"sbatch: error: QOSMaxSubmitJobPerUserLimit\n{POLICY}", Limited),
        (1, "", f"sbatch: error: AssocMaxSubmitJobLimit\n{POLICY}", Limited),
        (1, "", f"sbatch: error: QOSMaxWallDurationPerJobLimit\n{POLICY}", Rejected),
        (1, "", f"{FAILED}Socket timed out on send/recv operation", Doubtful),
        (1, "", f"{FAILED}Unable to contact slurm controller (connect failure)", Doubtful),
        (1, "2026\n", f"Connection trouble? Try again!\n{FAILED}Invalid qos specification", Rejected),
        (1, "123\n", "wrapper: cannot write the audit log", Doubtful),
        (255, "", "sbatch: unrecognized option '--timeout=5'", Rejected),
        (255, "", 'sbatch: error: Invalid numeric value "x" for --sockets-per-node.', Rejected),
        (1, "", "sbatch: error: Set a timeout and try again\nsbatch: error: cli_filter plugin terminated", Rejected),
        (1, "", f"sbatch: error: Socket timed out on send/recv operation\n{FAILED}Unspecified error", Rejected),
        (7, "", "wrapper: curl: Connection refused", Rejected),
        (1, "", "sbatch: fatal: Could not establish a configuration source", Doubtful),
        (-9, "", "Welcome", Doubtful),
        (124, "", "Welcome", Doubtful),
        (1, "", "", Doubtful),
    ],
)
def test_failure(code, stdout, stderr, kind):
    assert type(answer(code, stdout, stderr)) is kind


def test_a_rejection_gives_plain_words_and_slurms_own():
    assert answer(1, "", f"{FAILED}Invalid partition name specified") == Rejected(
        "the partition does not exist. Choose another queue. "
        "(sbatch: Batch job submission failed: Invalid partition name specified)"
    )


@examples(80)
@given(st.text("12 a;\n"), st.text("12 a;\n"))
def test_no_banner_changes_the_id(before, after):
    found = answer(0, f"{before}\n777\n{after}")
    assert found == Doubtful("sbatch did not print one job id") or (found.slurm_id, found.cluster) == ("777", None)


def test_ten_thousand_parents_fit_in_one_argument():
    parents = [f"afterok:{60_000_000 + number}" for number in range(10_000)]
    request = Request("job", Path("script"), dependencies=("afterany:2", *parents, "afterany:1"))
    longest = max(request.arguments(), key=len)
    assert longest.startswith("--dependency=afterany:1:2,afterok:60000000:60000001:")
    assert len(longest) < 128 * 1024


def test_a_compiled_program_in_place_of_sbatch_is_a_wrapper(tmp_path):
    shutil.copy(shutil.which("env"), tmp_path / "sbatch")
    assert CommandsBackend(SlurmTools(str(tmp_path))).is_wrapped()
