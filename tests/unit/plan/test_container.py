from pathlib import Path

import pytest

from gateway import Gateway
from gateway.plan.container import command_words


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("command: [--input, a]", 'command: starts with an option. To pass options to the entrypoint, write "args'),
        ("command: --input a", "command: starts with an option"),
        ("args: [a]\ncommand: a | b", "args: cannot follow a command that is shell text"),
        ("path: ['/a:/b']", "path[0]: must be one folder"),
        ("unset: [A]\nenvironment: {A: b}", "unset[0]: the job also sets A"),
        (
            "volumes: ['a:/b']",
            'volumes: must be a mapping, like {cache: ~/.cache}. For a path of the cluster, use "mounts"',
        ),
        ("volumes: {../a: /b}", "is not a usable name"),
        ("volumes: {a: ~/b, c: ~/b/}", "~/b is the target of another mount"),
        ("user: 1000", "user: "),
    ],
)
def test_refusals(errors_of, text, error):
    (line,) = errors_of(text)
    assert line.startswith("job.yaml:1: ")
    assert error in line


def test_volumes_merge_and_a_default_gives_way(job_file, personal_file):
    personal_file.write_text("volumes: {hub: ~/.cache, work: /work}")
    script = Gateway().render(job_file("volumes: {own: /own}\nmounts: ['.:/work']"))
    assert ["volumes/hub" in script, "volumes/own" in script, "volumes/work" in script] == [True, True, False]


def test_a_variable_that_looks_expanded_gets_a_warning(spec_of, caplog):
    assert spec_of("environment: {A: /scratch/$USER, B: 'a$b', C: '${C}:x'}").environment["A"] == "/scratch/$USER"
    assert sorted(message.split()[2] for message in caplog.messages) == ["$C", "$USER"]


def test_a_link_that_would_dangle_is_named_with_its_mount(spec_of, caplog, tmp_path):
    Path("inner").mkdir()
    for name, target in {"inner/data": "../../home", "own": "inner", "broken": "/nowhere", "shell": "/bin/sh"}.items():
        Path(name).symlink_to(target)
    spec_of()
    (warning,) = caplog.messages
    assert "the link inner/data leads to" in warning
    assert f'Add "{tmp_path}/home:{tmp_path}/home" to mounts' in warning
    spec_of(f"mounts: ['{tmp_path}/home:{tmp_path}/home']")
    assert caplog.messages == [warning]


@pytest.mark.parametrize(
    ("text", "count"),
    [("resources: {gpu: 4}", 4), ("resources: {gpu: 4}\ncommand: torchrun --nproc_per_node 2 a.py", 2)],
)
def test_the_processes_of_torchrun_share_the_cpus(job_file, text, count):
    assert f"\ntorchrun_processes={count}\n" in Gateway().render(job_file(text))


def test_datasets_are_listed(site_file, personal_file, tmp_path):
    site_file.write_text("datasets: {b: {path: /nowhere, mode: ro, description: Text}}")
    personal_file.write_text("datasets: {a: '~'}")
    listed = [(each.name, each.path, each.mode, each.exists) for each in Gateway().datasets()]
    assert listed == [("a", str(tmp_path / "home"), "rw", True), ("b", "/nowhere", "ro", False)]


def test_args_follow_a_command_of_plain_words(spec_of):
    assert command_words(spec_of("command: python -m a\nargs: [b c]")) == ["python", "-m", "a", "b c"]
