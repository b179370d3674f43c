import time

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


@pytest.mark.parametrize(
    ("ahead", "interval", "counts"), [(3, 0, True), (20, 0, False), (20, 30, True), (60, 30, False)]
)
def test_a_poll_from_a_clock_that_is_ahead_counts_within_the_interval(ahead, interval, counts):
    now = time.time()
    assert Poll(now + ahead, now + ahead, None).counts_since(now - interval, interval) == counts
