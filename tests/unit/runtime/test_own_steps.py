"""What the runtime concludes from Slurm's answers about a program's own steps."""

import subprocess

import pytest

from gateway.store.folders import runtime


def holds(check, tmp_path, sacct="", squeue="", next_step=""):
    (tmp_path / "err").write_text("srun: error: n1: task 0: Out Of Memory\n")
    script = f"""{runtime()}
        SLURM_JOB_ID=7 gw_status=1 gw_err_file=err
        gw_sleep() {{ :; }}
        gw_ask() {{ printf '%s\\n' ${{!1}}; }}
        gw_on_every_node() {{ [[ -n $next_step ]] && echo "$next_step"; }}
        {check}"""
    answers = {"sacct": sacct, "squeue": squeue, "next_step": next_step}
    done = subprocess.run(["bash"], input=script, cwd=tmp_path, env=answers, capture_output=True, text=True)
    assert done.stderr == ""
    return done.returncode == 0


@pytest.mark.parametrize(
    ("sacct", "squeue", "killed"),
    [
        pytest.param("7.0|100|101|OUT_OF_MEMORY", "", True, id="accounted"),
        pytest.param("7.0|100|101|FAILED", "", False, id="only printed"),
        pytest.param("7.0|99|99|OUT_OF_MEMORY", "0:125", False, id="an earlier program's"),
        pytest.param("8.0|100|101|OUT_OF_MEMORY", "", False, id="another task's"),
        pytest.param("", "0:125", True, id="no accounting"),
        pytest.param("", "1:0", False, id="no accounting, only printed"),
    ],
)
def test_slurm_says_whether_a_step_ran_out_of_memory(tmp_path, sacct, squeue, killed):
    assert holds("gw_own_step_was_killed 100", tmp_path, sacct, squeue) == killed


@pytest.mark.parametrize(
    ("sacct", "next_step", "missed"),
    [
        pytest.param("", "0", True, id="no steps"),
        pytest.param("7.batch|1|Unknown|RUNNING 7.0|1|99|A 7.1|101|105|A 7.2|106|106|A", "2", True, id="around it"),
        pytest.param("7.0|1|100|A 7.1|106|106|A", "1", False, id="ended at once"),
        pytest.param("7.0|1|Unknown|RUNNING 7.1|106|106|A", "1", False, id="still running"),
        pytest.param("7.0|1|99|A", "2", False, id="accounting lags"),
        pytest.param("", "", False, id="srun fails"),
    ],
)
def test_a_script_is_done_only_if_no_step_can_have_had_the_term(tmp_path, sacct, next_step, missed):
    assert holds("gw_steps_missed_the_preemption", tmp_path, sacct, "100", next_step) == missed
