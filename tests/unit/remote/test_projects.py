import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway import InputError
from gateway.remote.client import pending
from gateway.remote.projects import updated_copy
from gateway.remote.wire import Piece, pieces_of, stamp_of, write_piece
from gateway.store.project_files import choose_files
from tests.unit.properties import examples

NAMES = st.sampled_from(["a", "b", "é \udcff"])
LEAVES = st.sampled_from([b"", b"one", b"two" * 100_000, "a", "../b", "/nowhere"])
"""Bytes are a file, and text is a link."""
TREES = st.dictionaries(NAMES, st.recursive(LEAVES, lambda inner: st.dictionaries(NAMES, inner), max_leaves=4))


def make(path, tree):
    if isinstance(tree, dict):
        path.mkdir()
        for name, inner in tree.items():
            make(path / name, inner)
    else:
        path.write_bytes(tree) if isinstance(tree, bytes) else path.symlink_to(tree)


def stamps(folder):
    return {os.path.relpath(each.path, folder): stamp_of(each.path) for each in choose_files(folder, 99, [])}


def send(base, projects):
    """Returns the copy, and the names that were asked for."""
    asked = []

    def fetch(names):
        asked.extend(names)
        return (piece for name in names for piece in pieces_of(name, base / name))

    with updated_copy(projects, str(base), stamps(base), fetch) as copy:
        return copy, asked


@examples(100)
@given(st.lists(TREES, min_size=2, max_size=3))
def test_the_copy_becomes_the_folder_whatever_it_was(trees):
    with tempfile.TemporaryDirectory() as root:
        base, projects = Path(root, "base"), Path(root, "projects")
        for tree in trees:
            shutil.rmtree(base, ignore_errors=True)
            make(base, tree)
            assert stamps(send(base, projects)[0]) == stamps(base)
        assert send(base, projects)[1] == []


def test_only_a_change_travels(tmp_path):
    make(base := tmp_path / "base", {"same": b"1", "edited": b"1", "run": b"1"})
    send(base, tmp_path / "projects")
    (base / "edited").write_text("2")
    (base / "run").chmod(0o755)
    assert send(base, tmp_path / "projects")[1] == ["edited", "run"]


@pytest.mark.parametrize("name", ["../out", "/tmp/out", "a/../../out"])
def test_a_piece_stays_in_its_folder(tmp_path, name):
    with pytest.raises(InputError, match="outside"):
        write_piece(tmp_path / "work", Piece(name, 0o100644))


def test_a_piece_does_not_follow_a_link_out_of_its_folder(tmp_path):
    write_piece(tmp_path / "work", Piece("link", 0o120777, data=b".."))
    with pytest.raises(InputError, match="outside"):
        write_piece(tmp_path / "work", Piece("link/out", 0o100644))
    assert not (tmp_path / "out").exists()


def test_a_repeat_takes_over_only_from_a_command_that_has_ended_unanswered(tmp_path):
    guards = ({"key": number} for number in range(9)).__next__
    with pending(tmp_path, "same", guards) as (first, _), pending(tmp_path, "same", guards) as (beside, file):
        file.unlink()
    with pending(tmp_path, "other", guards) as (other, _), pending(tmp_path, "same", guards) as (repeat, file):
        file.unlink()
    with pending(tmp_path, "same", guards) as (later, _):
        assert [each["key"] for each in (first, beside, other, repeat, later)] == [0, 1, 2, 0, 3]
