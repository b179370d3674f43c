"""The filter that hides secrets in what a program prints."""

import base64
import random
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.util.files import TEMPLATES
from tests.unit.properties import examples

LIBRARY = (TEMPLATES / "runtime/worker/mask.sh").read_text() + 'for value; do gw_add_secret "$value"; done\n'


def start(*values):
    command = ["bash", "-c", f"{LIBRARY}gw_mask", "-", *values]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={"LC_ALL": "C.UTF-8"})


def masked(text, *values):
    with start(*values) as process:
        return process.communicate(text)[0]


@pytest.mark.parametrize(
    ("values", "text", "shown"),
    [
        (["12345", "123456"], b"12345 123456", b"12345 ***"),
        (["secret", "secret-and-more"], b"secret-and-more secret", b"*** ***"),
        ([" padded \n"], b"[padded] [ padded \n]", b"[***] [ *** \n]"),
        (["first line\r\nab\r\n  last line\n"], b"first line\r\nab\r\n  last line\n", b"***\n"),
        (["first line\nab\nlast line"], b"> first line\n> ab\n> last line", b"> ***\n> ab\n> ***"),
        ([r".*[a-z]?\&$(x)"], rb"abcdefgh .*[a-z]?\&$(x)", b"abcdefgh ***"),
        (["pässwört"], b"\0\xff" + "pässwört\0\0päss".encode(), b"\0\xff***\0\0" + "päss".encode()),
    ],
)
def test_what_is_masked(values, text, shown):
    assert masked(text, *values) == shown


def test_output_is_live_but_for_what_may_start_a_value():
    with start("secret-value") as process:
        for written, shown in ((b"\r10% sec", b"\r10% "), (b"ret-value 20% se", b"*** 20% "), (b"en", b"seen")):
            process.stdin.write(written)
            process.stdin.flush()
            assert process.stdout.read(len(shown)) == shown


def test_the_largest_value_in_much_output():
    noise = random.Random(0).randbytes(300_000)
    value = base64.b64encode(noise[: 48 * 1024])
    assert masked(noise + value + value[:-1] + noise + value, value) == noise + b"***" + value[:-1] + noise + b"***"


BYTES = b"aaab*?[]\\&.$(|\x01\x7f\xc3\xff"


@examples(100)
@given(st.data(), st.lists(st.sampled_from(BYTES), min_size=6, max_size=12).map(bytes))
def test_it_makes_no_difference_where_the_writes_end(data, value):
    fragments = [value, value[:3], value[:-1], value[3:], b"a", b"\n", b"\xc3"]
    text = b"".join(data.draw(st.lists(st.sampled_from(fragments))))
    cuts = sorted(data.draw(st.lists(st.integers(0, len(text)), max_size=6)))
    pieces = [text[begin:end] + b"\0" for begin, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]
    script = LIBRARY + 'LC_ALL=C; while mapfile -d "" -t -n 1 parts && ((${#parts[@]})); do gw_mask_piece more; done\n'
    script += "parts=(''); gw_mask_piece"
    done = subprocess.run(["bash", "-c", script, "-", value], input=b"".join(pieces), capture_output=True, check=True)
    assert done.stdout == text.replace(value, b"***")
