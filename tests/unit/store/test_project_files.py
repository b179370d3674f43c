import os
import subprocess
from pathlib import Path

import pytest

from gateway.errors import InputError
from gateway.store.project_files import choose_files, project_files


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def chosen(base, left_out=(), named=()):
    files = choose_files(Path(base), 1, left_out, named=named)
    return {os.path.relpath(each.path, base) for each in files if each.is_file()}


def test_ignored_files_are_left_out():
    kept = ["keep.log", "sub/top", "build", "docs/a/b.md", "v.x", "sub/mine.log", "cache/stays"]
    ignored = ["a.log", "top", "sub/build/x", "docs/a/b/c.pdf", "docs/c.pdf", "v.1", "#hash", "cache/x", "x.above"]
    write({f"base/{name}": "" for name in (*kept, *ignored, "state/db", "sub/.git")})
    rules = "# note\n*.log \n!keep.log\n/top\nbuild/\ndocs/**/*.pdf\nv.[0-9]\n\\#hash\ncache/**\n!cache/stays\n"
    write({".git/HEAD": "", ".gitignore": "*.above", "base/.gitignore": rules, "base/sub/.gitignore": "!mine.log"})
    assert chosen("base", [Path("base/state")]) == {*kept, ".gitignore", "sub/.gitignore"}


def test_what_git_tracks_is_taken_though_it_is_ignored():
    tracked = ["src/data/__init__.py", "caf\udce9.log", "lib/data/own.py"]
    write({f"repo/base/{name}": "" for name in (*tracked, "src/data/big", "a.log", "lib/data/big")})
    write({"repo/.gitignore": "data/\n*.log"})
    for repository, names in (("repo/base/lib", ["data/own.py"]), ("repo", [f"base/{name}" for name in tracked[:2]])):
        subprocess.run(["git", "init", "--quiet", repository], check=True)
        subprocess.run(["git", "add", "--force", *names], cwd=repository, check=True)
    assert chosen("repo/base") == set(tracked)


def test_a_repository_that_cannot_be_read_is_refused_only_if_that_matters(monkeypatch):
    write({".git/index": "", ".gitignore": "*.log", "code": ""})
    monkeypatch.setenv("PATH", "")
    assert chosen(".") == {".gitignore", "code"}
    write({"a.log": ""})
    with pytest.raises(InputError, match="git is not installed"):
        chosen(".")


def test_what_the_job_names_is_taken_though_it_is_ignored():
    wanted = {"raw/a.fq", "raw/deep/b.fq", "data/one/x.csv", "env/bin/tool"}
    others = ["data/one/y.csv", "data/z.csv", "raw/__pycache__/a.pyc", "raw/venv/pyvenv.cfg", "env/pyvenv.cfg"]
    write(dict.fromkeys([*wanted, *others], "") | {".gitignore": "*.fq\ndata/\nenv\n.*"})
    assert chosen(".", named={"raw", "data/one/x.csv", "env/bin"}) == wanted
    write({"raw/big": "x" * (1024**2 + 1)})
    with pytest.raises(InputError, match="The job names raw, so"):
        chosen(".", named={"raw"})


NAMES = ["a.log", "a.py", "v1", "vx", "vX", "v-", "v ", "v\t", "#x", "!x", "top", "é", "v[", "d"]
FOLDERS = ["", "build/", "data/", "data/raw/", "data/raw/build/", "sub/", "sub/data/", "sub/old.log/"]
CLASSES = "alnum alpha blank cntrl digit graph lower print punct space upper xdigit"


@pytest.mark.parametrize(
    ("above", "own", "below"),
    [
        *(("", f"v[[:{name}:]]", "") for name in CLASSES.split()),
        ("", "v[![:digit:][:upper:]]", ""),
        ("", "v[:digit:]\nv[x[:digit:]]", ""),
        ("", "data[!_]*\ntop", ""),
        ("", "*\n!*/\n!*.py", ""),
        ("", "/*\n!/data\n/data/*\n!/data/raw", ""),
        ("", "*.log\n!data\n!sub/", ""),
        ("", "data/\n!data/a.py", ""),
        ("", "data/**\n!data/raw/\n!*.py", ""),
        ("", "data/**/\n**/old.log/v?", ""),
        ("", "**\n!**/\n!top", ""),
        ("", "data/**/a.*\ntop/\n/vx", ""),
        ("", "#x\n\n!\n/\n\\!x\nv\\ \ntop  \né", ""),
        ("", "\ufefftop\r\nbuild/ \r\n\\#x\r\n", ""),
        ("", "v[\ndata\\\n[z-y]\ntop", ""),
        ("*.log\n/top\n/base/vx\nbase/data/raw", "!a.log", "a.log\n/v1"),
        ("data/", "*.py", "!data/\n!/a.py"),
    ],
)
def test_the_files_are_those_that_git_would_add(above, own, below):
    write({f"repo/base/{folder}{name}": "" for folder in FOLDERS for name in NAMES})
    write({".gitignore": "*", "repo/.gitignore": above, "repo/base/.gitignore": own, "repo/base/sub/.gitignore": below})
    base = Path("repo/base").resolve()
    subprocess.run(["git", "init", "--quiet", "repo"], check=True)
    listed = subprocess.check_output(["git", "ls-files", "-z", "--others", "--exclude-standard"], cwd=base)
    found = {os.path.relpath(entry.path, base) for entry in project_files(base, []) if entry.is_file()}
    assert found == set(os.fsdecode(listed).split("\0")[:-1])
    assert 0 < len(found) < len(FOLDERS) * len(NAMES)


def test_rules_above_count_only_in_a_repository():
    write({".gitignore": "*", "base/kept": ""})
    assert [entry.name for entry in project_files(Path("base").resolve(), [])] == ["kept"]


def test_a_folder_above_the_limit_is_refused_before_anything_is_copied(tmp_path):
    write({"big": "x" * (1024**2 + 1)})
    with pytest.raises(InputError, match=r"more than the 1M that a snapshot may \(reached at big\)"):
        choose_files(Path.cwd(), 1, [])
    assert not (tmp_path / "copy").exists()
