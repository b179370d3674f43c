import shlex
from pathlib import Path

import click
import pytest

from gateway import Gateway
from gateway.cli.overrides import job_options, named_after_image, overrides_from
from gateway.cli.submitting import submit
from gateway.errors import InputError


@click.command()
@job_options
def command(**flags):
    return overrides_from(flags)


def parse(line):
    return command.main(shlex.split(line), standalone_mode=False)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", {}),
        ("--name a --gpu 0 --timeout 2h", {"name": "a", "resources": {"gpu": "0", "timeout": 7200}}),
        ("--gpus a100:2 --mem 0", {"resources": {"gpu_type": "a100", "gpu": "2", "memory": "all"}}),
        ("--time 15 --partition p --nodes 2", {"resources": {"timeout": 900}, "queue": "p", "workers": "2"}),
        ("--time 1-12 --account lab", {"resources": {"timeout": 129600}, "slurm": {"account": "lab"}}),
        ("--time 2h --retries 2 --port 80", {"resources": {"timeout": 7200}, "retries": "2", "ports": ["80"]}),
        ("-v cache:/c -v ./d:/d --workdir /d", {"volumes": {"cache": "/c"}, "mounts": ["./d:/d"], "workdir": "/d"}),
        ("--set matrix.A=1,2,3", {"matrix": {"A": ["1", "2", "3"]}}),
        ("--mount a:/a --mount b:/b:ro", {"mounts": ["a:/a", "b:/b:ro"]}),
        ("-e A=b=c -e B= -e MINE", {"environment": {"A": "b=c", "B": "", "MINE": "007"}}),
        ("--cpu 2 --set resources.cpu=1 --set resources.shm=1G", {"resources": {"cpu": "2", "shm": "1G"}}),
        ("--set 'command=[echo, 007]'", {"command": ["echo", "007"]}),
        ("--set 'environment.A=[1]'", {"environment": {"A": "[1]"}}),
    ],
)
def test_flags(monkeypatch, line, expected):
    monkeypatch.setenv("MINE", "007")
    assert parse(line) == expected


def test_env_file():
    Path("vars").write_bytes(b"\xef\xbb\xbf# note\r\n\r\nexport A='x y'\r\nB=$HOME # note\r\nC=file\r\n")
    assert parse("-e C=flag --env-file vars") == {"environment": {"A": "x y", "B": "$HOME", "C": "flag"}}


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("A=0.5 # rate", "0.5"),
        ("A = 2  ", "2"),
        ('A="x # y" # note', "x # y"),
        ("A=x#y", "x#y"),
        ("A= # none", ""),
        ("A=${HOME}/$(id)", "${HOME}/$(id)"),
        ('A="one\ntwo\\nthree"', "one\ntwo\nthree"),
        ("A='C:\\new'", "C:\\new"),
        ("A", "mine"),
    ],
)
def test_an_env_file_is_read_as_dotenv_with_no_expansion(monkeypatch, line, value):
    monkeypatch.setenv("A", "mine")
    Path("vars").write_text(f"{line}\n")
    assert parse("--env-file vars") == {"environment": {"A": value}}


@pytest.mark.parametrize("line", ['B="hunter2', 'B="hunter" 2', "B: hunter2", "hunter2", "=hunter2", "B-C=hunter2"])
def test_a_bad_line_of_an_env_file_is_named_and_not_shown(line):
    Path("vars").write_text(f"A=1\n\n\n{line}\nC=3\n")
    with pytest.raises(InputError, match=r"^vars:4: (?!.*hunter)"):
        parse("--env-file vars")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--set workers", '--set: "workers" is not FIELD=VALUE'),
        ("--set a..b=1", "is not FIELD=VALUE"),
        ("--timeout 60", '"60" needs a unit'),
        ("--set timeout=60", '--set: timeout: "60" needs a unit'),
        ("--set 'resources={timeout: 60}'", '--set: resources.timeout: "60" needs a unit'),
        ("--set 'resources={cpu: 1, cpu: 2}'", "cpu: is given twice"),
        ("--env NO_SUCH_VARIABLE", "--env: has no value"),
        ("--env-file gone", "gone: cannot be read"),
    ],
)
def test_bad_flags(line, message):
    with pytest.raises((InputError, click.BadParameter), match=message):
        parse(line)


def test_an_error_says_that_a_flag_gave_the_value():
    with pytest.raises(InputError, match=r"^command line: resources\.cpu: "):
        Gateway().validate(None, overrides=parse("--name a --image b --cpu many"))


@pytest.mark.parametrize(
    ("line", "file", "args"),
    [
        ("--image busybox -- echo hi", None, ("echo", "hi")),
        ("--image busybox -- ./start.sh", None, ("./start.sh",)),
        ("job.yaml --gpu 1 -- --gpu -- b.yaml", "job.yaml", ("--gpu", "--", "b.yaml")),
        ("-- job.yaml", "job.yaml", ()),
        ("-- -odd-name", "-odd-name", ()),
        ("--image busybox -- job.yaml", "job.yaml", ()),
        ("--name a -- hostname", None, ("hostname",)),
        ("--name -- job.yaml", "job.yaml", ()),
    ],
)
def test_words_after_two_dashes(line, file, args):
    given = submit.make_context("submit", shlex.split(line)).params
    assert (given["file"], given.get("args", ())) == (file, args)


@pytest.mark.parametrize(
    ("image", "name"),
    [("python:3.12", "python"), ("a.org:5000/b/c@sha256:0", "c"), ("./app.sif", "app"), ("oci-archive:d.tar", "d")],
)
def test_a_job_without_a_file_is_named_after_its_image(image, name):
    assert named_after_image(None, {"image": image})["name"] == name
    assert "name" not in named_after_image("job.yaml", {"image": image})
