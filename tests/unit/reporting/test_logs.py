import io
import os

import pytest

from gateway.reporting.log_files import Folder, LogReader, Selection, last_lines, start_of_last_lines


def text_of(reader, **options):
    return b"".join(chunk for _, chunk in reader.read(**options)).decode()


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
    assert text_of(LogReader([Folder(folder)], selection)) == expected


@pytest.mark.parametrize(
    ("tail", "expected"), [(None, "[0] a\n[0] b\n[0] oops\n[2] c\n[2] d\n[10] z\n"), (1, "[0] oops\n[2] d\n[10] z\n")]
)
def test_labels(folder, tail, expected):
    assert text_of(LogReader([Folder(folder)], Selection(tail=tail), labelled=True)) == expected


def test_long_line_gets_one_label(tmp_path):
    (tmp_path / "1.0.out").write_text("x" * 200_000 + "\n")
    assert text_of(LogReader([Folder(tmp_path)], Selection(), labelled=True)) == "[0] " + "x" * 200_000 + "\n"


def test_following_gives_whole_new_lines_and_later_attempts(tmp_path):
    reader = LogReader([Folder(logs := tmp_path / "logs")], Selection(), labelled=True)
    assert text_of(reader, final=False) == ""
    logs.mkdir()
    (logs / "1.0.out").write_text("one\ntw")
    assert text_of(reader, final=False) == "[0] one\n"
    (logs / "1.0.out").write_text("one\ntwo\n")
    (logs / "2.0.out").write_text("again")
    assert text_of(reader) == "[0] two\n[0] again"


@pytest.mark.parametrize(
    ("data", "lines", "expected"),
    [(b"", 1, (0, 0)), (b"a\nb\n", 1, (2, 1)), (b"a\nb", 1, (2, 1)), (b"a\nb\n", 5, (0, 2)), (b"\n\n", 1, (1, 1))],
)
def test_start_of_last_lines(data, lines, expected):
    assert start_of_last_lines(io.BytesIO(data), lines) == expected


def test_tail_spans_blocks():
    assert start_of_last_lines(io.BytesIO(b"123456789\n" * 20_000), 15_000) == (50_000, 15_000)


def test_last_lines_are_fit_to_show(tmp_path):
    (tmp_path / "log").write_bytes(b"first\n10%\r100%\r\n\xff\n" + b"x" * 900)
    assert last_lines([Folder(tmp_path)], ["gone", "log"], 3) == ["100%", "\ufffd", "x" * 500]
