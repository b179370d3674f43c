import errno
import os
import shutil
from pathlib import Path

import pytest

from gateway import InputError
from gateway.reporting.outputs import JobOutputs, outputs_in, outputs_of_tasks


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def content(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in Path(folder).rglob("*") if path.is_file()}


def copy(to):
    job = Path("job").absolute()
    return JobOutputs(outputs_in(job) + outputs_of_tasks(job), [job], None).copy_to(
        Path(to), Path("../state").absolute()
    )


def test_a_copy_leaves_no_stale_file_and_touches_nothing_else():
    write({f"job/{name}": "old" for name in ("outputs/m/a", "outputs/m/b", "outputs/file/x", "outputs/folder")})
    write({"got/mine": "mine", "job/tasks/0/outputs/vcf": "old", "job/tasks/1/outputs/vcf": "old"})
    copy("got")
    shutil.rmtree("job")
    write({f"job/{name}": "new" for name in ("outputs/m/a", "outputs/file", "outputs/folder/x", "tasks/0/outputs/vcf")})
    copy("got")
    assert content("got") == {"m/a": "new", "file": "new", "folder/x": "new", "vcf/0/vcf": "new", "mine": "mine"}
    assert len(os.listdir("got")) == 5


def test_a_folder_with_files_of_the_users_is_set_aside(caplog):
    write({"job/outputs/figures/plot": "new", "got/figures/drawn": "mine"})
    copy("got")
    (aside,) = Path("got").resolve().glob(".figures.*")
    assert (content("got/figures"), content(aside)) == ({"plot": "new"}, {"drawn": "mine"})
    assert f"such as drawn. It is now {aside}" in caplog.text


def test_a_copy_that_fails_changes_nothing(monkeypatch):
    def fill_the_disk(source, target, **_):
        Path(target).write_text("ha")
        if Path(source).name == "b":
            raise OSError(errno.ENOSPC, "No space left on device")

    write({"job/outputs/a": "new", "job/outputs/b": "new", "got/a": "good", "got/b": "good"})
    monkeypatch.setattr(shutil, "copy2", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        copy("got")
    assert (content("got"), sorted(os.listdir("got"))) == ({"a": "good", "b": "good"}, ["a", "b"])


@pytest.mark.parametrize(("name", "to"), [("work", ".."), ("home", ".."), ("job", "."), ("m", "job/outputs")])
def test_a_copy_never_replaces_the_current_folder_the_home_or_the_job(name, to):
    write({f"job/outputs/{name}/a": "kept"})
    with pytest.raises(InputError, match="Choose another folder"):
        copy(to)
    assert content("job") == {f"outputs/{name}/a": "kept"}


def test_a_link_out_of_its_output_is_copied_with_its_content():
    write({"job/outputs/best/near": "1", "job/checkpoint/7/weights": "7"})
    links = {"far": "../../checkpoint/7", "same": "near", "up": "..", "dataset": "/etc/hosts"}
    for name, target in links.items():
        os.symlink(target, f"job/outputs/best/{name}")
    copy("got")
    assert {path.name: os.readlink(path) for path in Path("got/best").iterdir() if path.is_symlink()} == {
        name: links[name] for name in ("same", "up", "dataset")
    }
    assert Path("got/best/far/weights").read_text() == "7"


def test_our_outputs_give_way_to_the_users_names():
    write({"job/outputs/home": "", "job/checkpoint/step": "", "job/record": "@ 1 1 started\n@ 2 2 started\n"})
    write({f"job/home/{name}/model": "" for name in ("1.0", "2.0", "2.3", "2.1.partial")})
    assert {each.name: os.path.relpath(each.path, "job") for each in outputs_in(Path("job"))} == {
        "home": "outputs/home",
        "checkpoint": "checkpoint",
        "home.attempt-1": "home/1.0",
        "gateway.home": "home/2.0",
        "home.worker-3": "home/2.3",
    }
