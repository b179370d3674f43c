import pytest

from gateway.reporting.log_excerpts import ProcessLog
from gateway.reporting.logs import logs_in
from tests.unit.reporting.test_logs import write

MOST = 1 << 16
LOGS = {
    "lines": [(1, "out", "a line with é\n" * 20_000)],
    "one line": [(1, "out", "€" * 70_000)],
    "a long bar": [(1, "out", "before\n"), (2, "err", "\r█▌ 50%" * 30_000 + "\n"), (3, "out", "after\n")],
    "turns": [(moment, ["out", "err"][moment % 2], f"{moment} é\n" * 900) for moment in range(1, 60)],
    "short": [(1, "err", "short")],
    "empty": [],
}


def log_of(folder, writes):
    return ProcessLog(logs_in(write(folder, *writes)))


@pytest.mark.parametrize("name", LOGS)
def test_windows_join_up_to_the_whole_log_in_both_directions(tmp_path, name):
    log = log_of(tmp_path, LOGS[name])
    forwards, backwards = [log.window([0, 0], None, MOST)], [log.window(None, None, MOST)]
    while forwards[-1][1] != list(log.sizes().values()):
        forwards.append(log.window(forwards[-1][1], None, MOST))
    while any(backwards[0][0]):
        backwards.insert(0, log.window(None, backwards[0][0], MOST))
    for windows in (forwards, backwards):
        assert "".join(text for _, _, text in windows) == "".join(text for _, _, text in LOGS[name])
        assert max(sum(end) - sum(start) for start, end, _ in windows) <= MOST


def test_a_match_says_where_to_read_on(tmp_path):
    log = log_of(tmp_path, [(1, "out", "noise\n" * 40_000), (2, "err", "\x1b[31mGrößer\x1b[0m als\n")])
    assert not any(log.matches("31m"))
    (match,) = log.matches("GRÖSSER ALS")
    assert match.line == "Größer als"
    assert "Größer" in log.window(match.start, None, MOST)[2]


@pytest.mark.parametrize("most", [MOST, 19])
def test_a_line_never_lands_on_the_other_streams_bar(tmp_path, most):
    log = log_of(tmp_path, [(1, "err", "step 123456 of 999\r"), (2, "out", "loss 0.1\n")])
    _, end, text = log.window([0, 0], None, most)
    assert text + log.window(end, None, most)[2] == "step 123456 of 999\r\nloss 0.1\n"
