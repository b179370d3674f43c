"""Moments that are too brief to hit on a cluster."""

import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.slurm.tools import NO_ANSWER
from gateway.store.folders import runtime
from tests.unit.properties import examples


@pytest.fixture
def shell(tmp_path):
    def run(script):
        text = f"{runtime()}\ngw_here=$PWD gw_folder=$PWD gw_attempt=1\n{script}"
        return subprocess.run(["bash"], input=text, cwd=tmp_path, capture_output=True, text=True, check=False).stdout

    return run


@pytest.mark.parametrize("contained", ["", "1"])
def test_a_program_that_starts_just_after_its_signal_is_stopped(shell, contained):
    script = f"""gw_contained={contained}
        gw_open_logs() {{ exec {{gw_out_pipe}}>/dev/null {{gw_err_pipe}}>/dev/null; gw_out_of_time=1; }}
        gw_exec_program() {{ sleep 20; exec touch ran; }}
        gw_run_program; echo $gw_reason; ls ran"""
    assert shell(script) == "timeout\n"


def test_a_container_that_is_stopped_while_it_is_set_up_does_not_start(shell):
    script = """gw_contained=1
        { sh -c 'echo > busy; exec sleep 20'; exec touch ran; } &
        until [[ -e busy ]]; do sleep 0.01; done
        gw_terminate $! 4; wait; ls busy ran"""
    assert shell(script) == "busy\n"


@pytest.mark.parametrize(("sampler", "reason"), [("$$", ""), ("99999999", "preempted")], ids=["by us", "by Slurm"])
def test_a_program_that_ends_as_its_grace_period_begins(shell, sampler, reason):
    """Where Slurm signals every process, it may have had the TERM."""
    script = f"""gw_sampler_pid={sampler}
        gw_open_logs() {{ exec {{gw_out_pipe}}>/dev/null {{gw_err_pipe}}>/dev/null; }}
        gw_exec_program() {{ :; }}
        gw_ask_state() {{ echo grace; }}
        gw_await() {{ wait "$1"; gw_status=$?; gw_handle_term >/dev/null; }}
        gw_run_program; echo "[$gw_reason]"
    """
    assert shell(script) == f"[{reason}]\n"


def test_a_packer_hears_a_failure_that_arrives_in_pieces(shell):
    script = """gw_worker() { printf '@ 1 1 failed worker=0 rea'; sleep 1.5; echo 'son=timeout exit= --'; }
        gw_run_task_worker worker; echo $gw_reason; cat record"""
    assert shell(script) == "timeout\n@ 1 1 failed worker=0 reason=timeout exit= --\n"


def test_a_packer_needs_no_entry_to_know_that_a_task_did_not_succeed(shell):
    script = """gw_packed=1
        gw_worker() { gw_out_of_time=1; gw_fail timeout '' >/dev/null; }
        gw_run_task_worker worker; echo $gw_reason"""
    assert shell(script) == "exit_code\n"


@pytest.mark.parametrize(("status", "collected"), [(3, "model\n"), (137, "")])
def test_outputs_are_judged_by_the_last_attempt_that_could_write_them(shell, status, collected):
    script = f"""gw_outputs=(model /model required folder '')
        gw_attempt=2; gw_prepare_outputs; mkdir -p written/model collected/model; gw_record ended exit={status}
        gw_attempt=3; gw_record started
        gw_attempt=4; gw_prepare_outputs; ls collected"""
    assert shell(script) == collected


@examples(200)
@given(st.from_regex(NO_ANSWER, fullmatch=True).filter(lambda sentence: "script" not in sentence))
def test_the_runtime_knows_every_sentence_for_a_controller_that_gave_no_answer(sentence):
    assert re.search(re.search("^gw_no_answer='(.*)'", runtime(), re.MULTILINE)[1], sentence)
