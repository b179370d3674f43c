from pathlib import Path

import pytest

from gateway.reporting.log_files import WINDOW_BYTES, read_window


@pytest.mark.parametrize("text", ["a line with é\n" * 20_000, "€" * 70_000, "short", ""], ids=len)
def test_windows_join_up_to_the_whole_log_in_both_directions(text):
    (path := Path("log")).write_text(text, encoding="utf-8")
    forwards, backwards = [read_window(path, 0, None)], [read_window(path, None, None)]
    while forwards[-1].end < forwards[-1].size:
        forwards.append(read_window(path, forwards[-1].end, None))
    while backwards[0].start:
        backwards.insert(0, read_window(path, None, backwards[0].start))
    for windows in (forwards, backwards):
        assert "".join(each.text for each in windows) == text
        assert max(each.end - each.start for each in windows) <= WINDOW_BYTES
