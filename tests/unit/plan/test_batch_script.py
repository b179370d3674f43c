"""sbatch scripts: how their directives are read, and what goes to Slurm."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from click.testing import CliRunner

from gateway import Gateway, InputError
from gateway.cli.app import gateway as app
from gateway.spec.batch_script import read_directives
from gateway.spec.document import is_script
from gateway.spec.request import read_request
from gateway.submission.idempotency import fingerprint


def options_of(text, **variables):
    return read_directives(f"#!/bin/sh\n{text}", "f", variables)[0]


def write(*directives):
    Path("job.sh").write_text("".join(("#!/bin/bash\n", *(f"#SBATCH {each}\n" for each in directives), "true\n")))
    return "job.sh"


def sent(*directives, **overrides):
    lines = re.findall("^#SBATCH --(.*)", Gateway().render(write(*directives), overrides=overrides), re.MULTILINE)
    return {line for line in lines if not line.startswith(("job-name", "output", "open-mode", "chdir", "export"))}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("#SBATCH -N2 -c 4 --mem=1G --time 15", {"nodes": "2", "cpus-per-task": "4", "mem": "1G", "time": "15"}),
        ("#SBATCH -J 'a # b' # comment -c 9", {"job-name": "a # b"}),
        ('#SBATCH -o a\\ b#c\n#SBATCH --comment="x y"', {"output": "a b", "comment": "x y"}),
        ("#SBATCH -c 1\n\n# note\n##SBATCH -c 7\n  #SBATCH -c 8\n#SBATCH -c 2", {"cpus-per-task": "2"}),
        ("#SBATCH -c 1\nset -e\n#SBATCH -c 2", {"cpus-per-task": "1"}),
        ("#SBATCH --part=gpu --tasks-per-node=2", {"partition": "gpu", "ntasks-per-node": "2"}),
        ("#SBATCH --exclusive --nice=5 -OH", {"exclusive": True, "nice": "5", "overcommit": True, "hold": True}),
        ("#SBATCH --plugins-own=1 --its-flag", {"plugins-own": "1", "its-flag": True}),
        ("#SBATCH --mail-type=BEGIN\n#SBATCH --mail-type END", {"mail-type": "BEGIN,END"}),
        ("#SBATCH --ignore-pbs\n#PBS -l nodes=1", {"ignore-pbs": True}),
    ],
)
def test_directives_are_read_as_sbatch_reads_them(text, expected):
    assert options_of(text) == expected


def test_the_callers_variables_beat_directives():
    found = options_of("#SBATCH -t 5 --mem-per-cpu=1G", SBATCH_TIMELIMIT="9", SBATCH_MEM_PER_NODE="2G")
    assert found == {"time": "9", "mem": "2G"}


@pytest.mark.parametrize(
    ("directive", "words"),
    [
        ("hetjob", "heterogeneous"),
        ("-J 'open", "not closed"),
        ("--n=2", "Write it out"),
        ("-c 2 cores", "is no option of sbatch"),
        ("--time", "needs a value"),
        ("--time=soon", "--time"),
        ("-n many", "is not a count"),
        ("--array=5-1", "counts backwards"),
        ("--array=0-9999999", "Split it"),
        ("--mem=1G --mem-per-cpu=1G", "Keep one"),
        ("--wrap=true", "cannot be used"),
    ],
)
def test_what_cannot_be_held_is_refused_by_line(directive, words):
    with pytest.raises(InputError, match=rf"^job\.sh:3: .*{words}"):
        Gateway().validate(write("-N 1", directive))


def test_directives_reach_slurm_and_no_default_does(site_file, personal_file):
    site_file.write_text("queues: {main: {partition: big, defaults: {cpu: 8, timeout: 1h}}}")
    personal_file.write_text("resources: {memory: 9G}\nimage: busybox")
    assert sent("-n 4 -p big", "--mem-per-cpu=1G") == {"ntasks=4", "partition=big", "mem-per-cpu=1G"}


def test_a_flag_replaces_the_directives_of_its_kind():
    directives = ("--mem-per-cpu=1G --gpus-per-task=1 --gres=nvme:1", "-t 5")
    assert sent(*directives, resources={"memory": "2G", "gpu": 2}) == {"mem=2048M", "gres=gpu:2,nvme:1", "time=5"}


def test_an_array_is_a_sweep_with_its_own_indexes():
    (spec,) = Gateway().validate(write("-a 1-9:4,20%2"))
    assert (spec.model_dump()["matrix"], spec.max_parallel) == ({"SLURM_ARRAY_TASK_ID": ["1", "5", "9", "20"]}, 2)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_script_from_windows_reads_like_a_clean_one(encoding):
    clean = Gateway().validate(path := Path(write("-c 2", "-J café")))
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert Gateway().validate(path) == clean


def test_a_job_file_may_start_with_an_interpreter():
    assert not is_script(b"#!/usr/bin/env -S gateway run\nname: a", "job")
    assert not is_script(b"#!/bin/false\nname: a\nimage: b", "job")
    assert is_script(b"#!/bin/sh\necho note: this", "job")


@pytest.mark.parametrize(("timeout", "warned"), [("3m", False), ("180", True)])
def test_only_a_bare_short_timeout_gets_advice_on_units(spec_of, caplog, timeout, warned):
    spec_of(f"timeout: {timeout}")
    assert ("with a unit" in caplog.text) == warned


def test_a_script_without_its_first_line_is_told_so():
    Path("job.sh").write_text("\n#SBATCH -c 2\nsrun true\n")
    with pytest.raises(InputError, match=r"job\.sh:1: is no script"):
        Gateway().validate("job.sh")


def test_a_misspelt_option_gets_a_warning_with_its_line(caplog):
    Gateway().validate(write("--ntask-per-node=2"))
    assert re.search(r'job\.sh:2: .* Did you mean "ntasks-per-node"', caplog.text)


def test_only_a_key_makes_a_script_with_other_variables_a_repeat(monkeypatch):
    def fingerprints(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return [fingerprint(read_request(write()), key) for key in (None, "key")]

    first, again, other = fingerprints(SEED="1", SSH_TTY="a"), fingerprints(SSH_TTY="b"), fingerprints(SEED="2")
    assert (again, other[0] != first[0], other[1]) == (first, True, first[1])


def test_a_job_file_does_not_load_what_reads_scripts():
    render = "gateway.Gateway().render({'name': 'a', 'image': 'busybox'})"
    program = f"import gateway, sys; {render}; print(*sys.modules)"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    loaded = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert "gateway.plan.script" in loaded
    assert "batch_script" not in loaded


@pytest.mark.parametrize(
    ("variable", "value", "expected"),
    [
        ("SLURM_CLUSTERS", "far", {"clusters": "far"}),
        ("SBATCH_GPUS_PER_TASK", "2", {"gpus-per-task": "2"}),
        ("SLURM_HINT", "nomultithread", {"hint": "nomultithread"}),
        ("SBATCH_EXCLUSIVE", "user", {"exclusive": "user"}),
        ("SBATCH_OVERCOMMIT", "0", {}),
    ],
)
def test_the_variables_that_sbatch_reads(variable, value, expected):
    assert options_of("", **{variable: value}) == expected


def rendered(*words):
    result = CliRunner().invoke(app, ["render", *words], catch_exceptions=False)
    return set(re.findall("^#SBATCH --(.*)", result.stdout, re.MULTILINE)), result.stderr


def test_sbatchs_options_beat_directives_and_ours_keep_their_meaning():
    words = ("--ntasks=3", "-c", "2", "--gres", "gpu:1", "--gpus=2", "-N1", "--time", "15", write("-n 9 -c 9"), "-x")
    assert rendered(*words)[0] >= {"ntasks=3", "cpus-per-task=2", "gres=gpu:1", "gpus=2", "nodes=1", "time=00:15:00"}


def test_an_option_after_the_script_is_not_guessed_at():
    assert "Put it before the script, or after --" in rendered(write(), "--ntasks=2")[1]


def test_pyxis_is_refused_with_a_job_file_that_does_the_same():
    options = (r"--container-image=nvcr.io\#nvidia/pytorch:24.01", f"--container-mounts={Path.cwd()}:/data:ro")
    with pytest.raises(InputError) as caught:
        Gateway().validate(write(*options, "--gres=gpu:2 -t 90 -N 1-2 -A lab -a 0-9"))
    assert str(caught.value).endswith("words: --array")
    Path("job.yaml").write_text(textwrap.dedent(str(caught.value).partition("\n")[2]))
    (spec,) = Gateway().validate("job.yaml")
    assert (spec.image, spec.resources.gpu, spec.mounts[0].target) == ("nvcr.io/nvidia/pytorch:24.01", 2, "/data")
