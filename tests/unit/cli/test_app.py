import json
import os
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

import gateway
from gateway.cli.app import GROUPS
from gateway.cli.app import gateway as app


def run(*arguments, stdin="", **variables):
    environment = os.environ | {"PYTHONPATH": str(Path(gateway.__file__).parent.parent)} | variables
    command = [sys.executable, "-m", "gateway", *arguments]
    return subprocess.run(command, input=stdin, env=environment, capture_output=True, text=True)


@pytest.fixture(autouse=True)
def no_slurm(site_file):
    site_file.write_text(f"slurm: {{bin_dir: '{site_file.parent}'}}")


def test_validate_keeps_data_and_messages_apart(job_file):
    result = run("validate", job_file("resources: {cpu: 1, memory: 2G}"), "--cpu", "4", "--json")
    assert (result.returncode, result.stderr) == (0, "job.yaml is valid.\n")
    (spec,) = json.loads(result.stdout)
    assert (spec["name"], spec["resources"]["cpu"], spec["resources"]["memory"]) == ("demo", 4, 2048)


def test_bad_input_exits_2_with_every_error():
    result = run("validate", "-", stdin="name: a\nimage: b\nworkers: 0\nqeue: c\n")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.splitlines() == [
        '<stdin>:3: workers: "0" is out of range. It must be at least 1.',
        '<stdin>:4: qeue: is not a known key. Did you mean "queue"?',
    ]


def test_render_from_flags_gives_no_advice_on_units_and_writes_nothing(tmp_path):
    result = run("render", "--name", "a", "--image", "busybox", "--timeout", "30s")
    assert result.returncode == 0
    assert result.stdout.startswith("#!/bin/bash\n")
    assert "#SBATCH --time=00:01:00\n" in result.stdout
    assert result.stderr == ""
    assert not (tmp_path / "state").exists()


def test_schema():
    assert json.loads(run("schema").stdout) == gateway.Gateway.schema()


def test_no_slurm_is_one_line_and_exit_69(job_file, site_file):
    result = run("submit", job_file())
    assert (result.returncode, result.stdout) == (69, "")
    (line,) = result.stderr.splitlines()
    assert line.endswith(
        f"is not in {site_file.parent}. Run this on a login node, or set slurm.bin_dir in the site file."
    )


COMPLETING = {"_GATEWAY_COMPLETE": "bash_complete", "COMP_WORDS": "gateway logs j", "COMP_CWORD": "2"}


@pytest.mark.parametrize(
    ("arguments", "variables", "needed"),
    [
        (["--help"], {}, set()),
        (["--version"], {}, set()),
        ([], COMPLETING, set()),
        (["validate", "job.yaml"], {}, {"pydantic"}),
        (["render", "job.yaml"], {}, {"pydantic", "jinja2"}),
        (["list"], {}, {"pydantic", "sqlalchemy"}),
    ],
)
def test_a_command_loads_only_the_libraries_that_it_needs(arguments, variables, needed, job_file):
    job_file()
    gateway.Gateway().list()
    result = run(*arguments, PYTHONPROFILEIMPORTTIME="1", **variables)
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in result.stderr.splitlines()}
    assert result.returncode == 0
    assert loaded & {"pydantic", "sqlalchemy", "jinja2", "rich", "pathspec"} == needed


@pytest.mark.parametrize("name", sorted({*app.list_commands(click.Context(app))} - {"serve"}))
def test_help_shows_examples(name):
    assert f"gateway {name}" in CliRunner().invoke(app, [name, "--help"]).output.partition("Examples:")[2]


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completion_script(shell):
    assert f"_GATEWAY_COMPLETE={shell}_complete" in run("completion", shell).stdout


@pytest.mark.parametrize(("words", "expected"), [("gateway vali", "plain,validate"), ("gateway status a", "")])
def test_completing(words, expected):
    result = run(_GATEWAY_COMPLETE="bash_complete", COMP_WORDS=words, COMP_CWORD=str(words.count(" ")))
    assert (result.stdout.strip(), result.stderr) == (expected, "")


@pytest.mark.parametrize(("habit", "command"), [("ps -h", "list"), ("stop -h", "cancel"), ("help logs", "logs")])
def test_habits_are_other_names(habit, command):
    assert run(*habit.split()).stdout.splitlines()[1:] == run(command, "--help").stdout.splitlines()[1:]


def test_help_groups_every_command_once_and_cuts_no_description():
    grouped = " ".join(GROUPS.values()).split()
    commands = {name: app.get_command(click.Context(app), name) for name in app.list_commands(click.Context(app))}
    assert sorted(grouped) == [name for name, command in commands.items() if not command.hidden]
    for arguments in ((), *((name,) for name, command in commands.items() if isinstance(command, click.Group))):
        listed = CliRunner().invoke(app, [*arguments, "--help"]).output.partition("Options:")[2]
        assert "...\n" not in listed
    assert all([each.name for each in command.params].count("cluster") == 1 for command in commands.values())


def test_a_command_loads_no_module_of_unrelated_commands():
    program = (
        "import sys; from gateway.cli.app import gateway;"
        "gateway.get_command(None, 'list'); print(*sorted(name for name in sys.modules if 'gateway.cli.' in name))"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(gateway.__file__).parent.parent)}
    loaded = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert loaded.replace("gateway.cli.", "").split() == ["app", "common", "inspecting", "options", "terminal"]
