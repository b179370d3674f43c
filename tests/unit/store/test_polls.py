import pytest

from gateway.store.polls import Poll, forget_polls, last_poll, note_poll


def test_each_cluster_has_its_own_poll_until_all_are_forgotten(tmp_path):
    note_poll(tmp_path, "a/b", Poll(1, 2, "down"))
    assert (last_poll(tmp_path, "a/b"), last_poll(tmp_path, "a")) == (Poll(1, 2, "down"), None)
    forget_polls(tmp_path)
    assert last_poll(tmp_path, "a/b") is None


@pytest.mark.parametrize("text", ["", "{", "{}", "[]", "0", '{"started_at": 1}'])
def test_a_damaged_poll_counts_as_none(tmp_path, text):
    (tmp_path / ".poll.main").write_text(text)
    assert last_poll(tmp_path, "main") is None
