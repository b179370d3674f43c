import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.lifecycle.evidence import Entry, parse_record
from tests.unit.properties import examples

names = st.text("abc_", min_size=1, max_size=5)
entries = st.builds(
    Entry,
    st.integers(0, 10**11),
    names,
    st.dictionaries(names, st.text("n1[],=-@é", max_size=6), max_size=3),
    st.text(st.characters(exclude_characters="\n"), max_size=20),
)


def line(entry):
    return " ".join([f"@ {entry.time} 2 {entry.kind}", *map("=".join, entry.fields.items()), f"-- {entry.text}\n"])


@examples(80)
@given(st.lists(entries, min_size=1, max_size=3), entries, st.integers(0, 60))
def test_whole_lines_are_read_and_a_half_written_one_is_not(written, last, cut):
    record = parse_record("".join(map(line, written)) + line(last)[:-1][:cut])
    assert {number: attempt.entries for number, attempt in record.items()} == {2: written}


@pytest.mark.parametrize(
    "text", ["said @ 1 1 ended exit=0\n", "@ 1 0 ended exit=0\n", "@ 1 1 ended exit=@ 2 2 started\n", "\0\0\n"]
)
def test_other_lines_are_passed_over(text):
    assert parse_record(text) == {}


def test_the_last_entry_of_a_kind_counts_and_odd_values_read_as_none():
    ended = parse_record("@ 1 1 ended exit=3 next=retry\n@ 2 1 ended reason=new exit=\n")[1].last("ended")
    assert (ended.time, ended.reason, ended.number("exit")) == (2, None, None)
