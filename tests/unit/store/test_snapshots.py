from pathlib import Path

import pytest

from gateway.errors import InputError
from gateway.store.snapshots import take_snapshot


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def test_ignored_files_are_left_out(tmp_path):
    kept = ["keep.log", "sub/top", "build", "docs/a/b.md", "v.x", "sub/mine.log", "cache/stays"]
    ignored = ["a.log", "top", "sub/build/x", "docs/a/b/c.pdf", "docs/c.pdf", "v.1", "#hash", "cache/x", "x.above"]
    write({f"base/{name}": "" for name in (*kept, *ignored, "state/db", "sub/.git")})
    rules = "# note\n*.log \n!keep.log\n/top\nbuild/\ndocs/**/*.pdf\nv.[0-9]\n\\#hash\ncache/**\n!cache/stays\n"
    write({".git/HEAD": "", ".gitignore": "*.above", "base/.gitignore": rules, "base/sub/.gitignore": "!mine.log"})
    copy = tmp_path / "copy"
    take_snapshot(Path("base"), copy, 1, [Path("base/state")])
    found = {str(path.relative_to(copy)) for path in copy.rglob("*") if path.is_file()}
    assert found == {*kept, ".gitignore", "sub/.gitignore"}


def test_a_folder_above_the_limit_is_refused_before_anything_is_copied(tmp_path):
    write({"big": "x" * (1024**2 + 1)})
    with pytest.raises(InputError, match=r"more than the 1M that a snapshot may \(reached at big\)"):
        take_snapshot(Path.cwd(), tmp_path / "copy", 1, [])
    assert not (tmp_path / "copy").exists()
