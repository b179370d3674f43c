import os

import pytest

from gateway.reporting.log_excerpts import ProcessLog
from gateway.reporting.logs import Folder, LogReader, Selection, logs_in


def folders_at(folder):
    return [Folder(folder)]


def text_of(reader, **options):
    """Each chunk has to be valid by itself, as for JSON."""
    return "".join(chunk.text.encode().decode() for chunk in reader.read(**options))


def write(folder, *writes):
    """Appends each (time, stream, text) to worker 0's log, and notes the times as the runtime does."""
    for name in ("out", "err"):
        (folder / f"1.0.{name}").touch()
    written = {"out": 0, "err": 0}
    for moment, name, text in writes:
        with (folder / f"1.0.{name}").open("ab") as file:
            file.write(text.encode())
        written[name] = moment
        sizes = (f"{(folder / f'1.0.{each}').stat().st_size} {at:.3f}" for each, at in written.items())
        with (folder / "1.0.times").open("a") as file:
            print(*sizes, file=file)
    for name, moment in written.items():
        os.utime(folder / f"1.0.{name}", (moment, moment))
    return folders_at(folder)


@pytest.fixture
def folder(tmp_path):
    """Logs are named ATTEMPT.WORKER.STREAM, and were last written in this order."""
    files = {"1.0.out": "old\n", "2.0.out": "a\nb\n", "2.0.err": "oops\n", "2.10.out": "z\n", "2.2.out": "c\nd"}
    for moment, (name, text) in enumerate(files.items()):
        (tmp_path / name).write_text(text)
        os.utime(tmp_path / name, (moment, moment))
    return tmp_path


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        (Selection(worker=0), "a\nb\noops\n"),
        (Selection(attempt=1), "old\n"),
        (Selection(worker=2), "c\nd"),
        (Selection(stderr_only=True), "oops\n"),
        (Selection(worker=0, tail=2), "b\noops\n"),
        (Selection(worker=0, tail=99), "a\nb\noops\n"),
        (Selection(tail=0), ""),
    ],
)
def test_selection(folder, selection, expected):
    assert text_of(LogReader(folders_at(folder), selection)) == expected


@pytest.mark.parametrize(
    ("tail", "expected"), [(None, "[0] a\n[0] b\n[0] oops\n[2] c\n[2] d\n[10] z\n"), (1, "[0] oops\n[2] d\n[10] z\n")]
)
def test_labels(folder, tail, expected):
    assert text_of(LogReader(folders_at(folder), Selection(tail=tail), names_worker=True)) == expected


def test_long_line_gets_one_label(tmp_path):
    (tmp_path / "1.0.out").write_text("x" * 200_000 + "\n")
    assert text_of(LogReader(folders_at(tmp_path), Selection(), names_worker=True)) == "[0] " + "x" * 200_000 + "\n"


def test_following_gives_whole_new_lines_and_later_attempts(tmp_path):
    reader = LogReader(folders_at(logs := tmp_path / "logs"), Selection(), names_worker=True)
    assert text_of(reader, final=False) == ""
    logs.mkdir()
    (logs / "1.0.out").write_text("one\ntw")
    assert text_of(reader, final=False) == "[0] one\n"
    (logs / "1.0.out").write_text("one\ntwo\n")
    (logs / "2.0.out").write_text("again")
    assert text_of(reader) == "[0] two\n[0] again"


@pytest.mark.parametrize(
    ("text", "lines", "expected"),
    [("", 1, ""), ("a\nb\n", 1, "b\n"), ("a\nb", 1, "b"), ("a\nb\n", 5, "a\nb\n"), ("\n\n", 1, "\n")],
)
def test_tail(tmp_path, text, lines, expected):
    assert text_of(LogReader(write(tmp_path, (1, "out", text)), Selection(tail=lines))) == expected


def test_tail_spans_blocks(tmp_path):
    logs = write(tmp_path, (1, "out", "123456789\n" * 20_000))
    assert text_of(LogReader(logs, Selection(tail=15_000))) == "123456789\n" * 15_000


TAKING_TURNS = [(60, "out", "one\n"), (61, "err", "two\n"), (62, "out", "three\n"), (63, "err", "four\n")]


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        (Selection(), "one\ntwo\nthree\nfour\n"),
        (Selection(tail=3), "two\nthree\nfour\n"),
        (Selection(tail=2, timestamps=True), "1970-01-01T00:01:02Z three\n1970-01-01T00:01:03Z four\n"),
    ],
)
def test_streams_come_in_the_order_written(tmp_path, selection, expected):
    assert text_of(LogReader(write(tmp_path, *TAKING_TURNS), selection)) == expected


def test_half_a_line_waits_for_its_end(tmp_path):
    logs = write(tmp_path, (1, "out", "first "), (2, "err", "warning\n"), (3, "out", "half\n"))
    assert text_of(LogReader(logs, Selection())) == "warning\nfirst half\n"


@pytest.mark.parametrize("times", [b"", b"\0" * 500, b"99999 1.0 99999 2.0\n", b"4 60.0 0 0.0\n4 6"])
def test_damaged_times_lose_no_line(tmp_path, times):
    logs = write(tmp_path, *TAKING_TURNS)
    (tmp_path / "1.0.times").write_bytes(times)
    assert sorted(text_of(LogReader(logs, Selection())).split()) == ["four", "one", "three", "two"]


@pytest.mark.parametrize("text", ["x" + "€" * 70_000, "x" + "é😀\n" * 30_000], ids=len)
def test_no_piece_cuts_a_character(tmp_path, text):
    assert text_of(LogReader(write(tmp_path, (1, "out", text)), Selection())) == text


def test_bars_of_several_tasks_stay_under_their_own_labels(tmp_path):
    selection, shown = Selection(), ""
    readers = {name: LogReader(folders_at(tmp_path / name), selection, name=name) for name in "ab"}
    for percent in (10, 20):
        for name, reader in readers.items():
            (tmp_path / name).mkdir(exist_ok=True)
            write(tmp_path / name, (percent, "err", f"{name} {percent}%\r"))
            shown += text_of(reader, final=False)
    assert shown.split("\r\n") == ["[a] a 10%", "[b] b 10%", "[a] a 20%", "[b] b 20%\r"]


@pytest.mark.parametrize("fatal_at", [100, 2.5, 1.5])
def test_warnings_do_not_hide_a_fatal_line_of_the_other_stream(tmp_path, fatal_at):
    logs = write(tmp_path, *sorted([(2, "err", "warning\n" * 15), (fatal_at, "out", "FATAL\n")]))
    assert "FATAL" in ProcessLog(logs_in(logs)).tail(10)
    assert "FATAL" in text_of(LogReader(logs, Selection(tail=10)))


def test_last_lines_are_the_last_written(tmp_path):
    logs = write(tmp_path, (1, "err", "warning\n" * 15), (9, "out", "a\nFATAL\n"))
    assert ProcessLog(logs_in(logs)).tail(3) == ["warning", "a", "FATAL"]


def test_last_lines_are_fit_to_show(tmp_path):
    (tmp_path / "1.0.out").write_bytes(b"first\n10%\r100%\r\n\xff\n" + b"x" * 900)
    logs = folders_at(tmp_path)
    assert ProcessLog(logs_in(logs)).tail(3) == ["100%", "\ufffd", "x" * 500]


def test_an_old_line_does_not_displace_newer_ones(tmp_path):
    logs = write(tmp_path, (1, "out", "old\n"), (5, "err", "warning\n" * 15), (9, "out", "FATAL\n"))
    assert ProcessLog(logs_in(logs)).tail(10) == ["warning"] * 9 + ["FATAL"]
