import random
import re

import pytest

from gateway.formatting import Interleaver
from gateway.reporting.screen import Screen, without_colours
from gateway.results import LogChunk
from tests.unit.reporting.test_log_excerpts import log_of

UP = "\x1b[A"
RICH, ERASE = "train ━━━━ {0}%\ncheck ━━━━ {0}%", "\r\x1b[2K\x1b[1A\x1b[2K"
PRINTED = ["epoch 0 val_acc=0.90", "epoch 1 val_acc=0.91", "epoch 2 val_acc=0.92", "ERROR: loss is NaN"]


def nested_bars(batches=30):
    """Yields the writes of two tqdm bars, with `print` between them."""
    for epoch in range(3):
        yield "err", f"\repochs {epoch}/4"
        for state in (*(f"batches {batch}/{batches}" for batch in range(batches)), " " * 20):
            yield from (("err", text) for text in ("\n", f"\r{state}", UP))
        yield "out", f"{PRINTED[epoch]}\n"
    yield "out", "\x1b[31mERROR\x1b[0m: loss is NaN\n"
    yield "err", "\repochs 2/4\n"


def jumbled(seed):
    """Each stream keeps its order, and the order between the two is anyone's guess."""
    chance, writes = random.Random(seed), list(nested_bars())
    if seed % 4 == 0:
        return [(1, "err", text) for _, text in writes]
    streams = [stream for stream, _ in writes]
    chance.shuffle(streams)
    own = {name: iter([text for stream, text in writes if stream == name]) for name in ("out", "err")}
    return [(moment + 1, stream, next(own[stream])) for moment, stream in enumerate(streams)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\x1b[1;31mred\x1b[0m\n", ["red"]),
        ("spin |\b/\b-\nkept\b\b\n", ["spin -", "kept"]),
        ("\router 0\n\rinner 1\x1b[A\router 1\n\rinner 2\n", ["outer 1", "inner 2"]),
        ("printed\n\rbar\x1b[2A\rbar 2", ["printed", "bar 2", "bar"]),
        ("printed\nframe 1\x1b[A\x1b[2Kframe 2\n", ["printed", "frame 1", "frame 2"]),
        ("\x1b]0;title\x07text\x1b[2J\x1b[H\x1bc\x1b(B more\0\n\nend", ["text more", "", "end"]),
        ("dos\r\nwiped\r     \rafter\r\x1b[0m\n", ["dos", "wiped", "after"]),
        ("step 1/2\rstep 2/2\r\n", ["step 2/2"]),
        ("".join(f"val {at}: \rbatch 0\rbatch 1\r       \r" for at in "12") + "0.9\n", ["val 1: ", "val 2: ", "0.9"]),
        ("\rbatch 0\r       \r" * 3 + "done\n", ["done"]),
        (
            RICH.format(1) + ERASE + "warning\n" + RICH.format(2) + ERASE + RICH.format(3),
            ["warning", *RICH.format(3).split("\n")],
        ),
        ("".join(f"\r{step}/9999" for step in range(10_000)) + "\ndone\n", ["9999/9999", "done"]),
    ],
    ids=[
        "colour",
        "backspace",
        "nested bars",
        "too far up",
        "frames",
        "other codes",
        "returns",
        "states",
        "open lines",
        "short bars",
        "Rich",
        "long bar",
    ],
)
def test_text_is_drawn(text, expected):
    screen = Screen([LogChunk(1, 0, "stdout", text)])
    assert [without_colours(line.text) for line in (*screen.ended, *screen.open)] == expected


@pytest.mark.parametrize("seed", range(12))
def test_nested_bars_leave_every_printed_line_in_the_tail(tmp_path, seed):
    tail = log_of(tmp_path, jumbled(seed)).tail()
    assert [line for line in tail if line in PRINTED] == PRINTED
    assert [line for line in tail if line and line not in PRINTED] == ["epochs 2/4"]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("most", [100, 300])
def test_no_cut_between_windows_loses_a_printed_line(tmp_path, seed, most):
    log = log_of(tmp_path, jumbled(seed))
    forwards = [log.lines([0, 0], None, most, {}, timestamps=False)]
    while forwards[-1].end != list(log.sizes().values()):
        forwards.append(log.lines(forwards[-1].end, None, most, forwards[-1].carry, timestamps=False))
    backwards = [log.lines(None, None, most, {}, timestamps=False)]
    while any(backwards[0].start):
        backwards.insert(0, log.lines(None, backwards[0].start, most, {}, timestamps=False))
    for windows in (forwards, backwards):
        text = without_colours("".join(line for each in windows for line in each.lines))
        assert [line for line in PRINTED if line in text] == PRINTED


@pytest.mark.parametrize("seed", [1, 2, 3, 5, 6, 7])
def test_in_a_terminal_the_cursor_never_goes_up_to_the_other_streams_line(seed):
    interleave, row, printed_rows = Interleaver(), 0, set()
    for _, stream, text in jumbled(seed):
        for part in filter(None, re.split(r"(\n|\x1b\[A)", interleave(stream, text))):
            row += {"\n": 1, UP: -1}.get(part, 0)
            if part not in ("\n", UP):
                assert row not in printed_rows
                printed_rows |= {row} if stream == "out" else set()


def test_words_that_end_in_a_carriage_return_keep_their_place(tmp_path):
    log = log_of(tmp_path, [(1, "out", "one\r"), (3, "err", "two\n"), (5, "out", "three\n")])
    assert log.tail() == ["one", "two", "three"]
