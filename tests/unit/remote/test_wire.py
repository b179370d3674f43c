import io
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway import Cost, InputError, JobSpec, PipelineSpec, State
from gateway.errors import Problem, UnknownJobError
from gateway.remote.wire import MARK, as_line, error_as_message, error_in, read_message
from gateway.spec.document import Blank, parse_document
from tests.unit.properties import examples

TEXT = st.text(st.characters(codec=None, exclude_categories=["Cs"]) | st.sampled_from("$\n\udcff\x1e"), max_size=8)
PLAIN = st.none() | st.booleans() | st.integers() | TEXT | st.binary() | st.just(MARK.decode()) | st.just("$")
VALUES = st.recursive(PLAIN, lambda inner: st.lists(inner) | st.dictionaries(TEXT | st.integers(), inner), max_leaves=8)


def sent(value):
    return read_message(io.BytesIO(b'Welcome!\n{"v": 1}\nno newline' + as_line({"v": value})))["v"]


@examples(200)
@given(VALUES)
def test_any_value_arrives_whole_behind_noise(value):
    assert sent(value) == value


def test_our_own_types_arrive_as_themselves():
    document = parse_document("a:\n  - b\nc:\n", "f")
    values = [
        document,
        State.FAILED,
        datetime(2030, 1, 1, 0, 0, 0, 5, UTC),
        Cost(spent=1),
        JobSpec(name="a", timeout="1h").given(),
    ]
    assert (sent(values), type(sent(document).data["c"]), type(sent(State.FAILED))) == (values, Blank, State)
    pipeline = PipelineSpec(jobs=[JobSpec(name="a", matrix={"N": range(2)}, timeout="1h")])
    assert sent(pipeline).given() == pipeline.given()


def test_a_line_that_was_cut_is_no_message():
    assert read_message(io.BytesIO(as_line({"result": 12})[:-1])) is None


def test_an_error_keeps_its_kind_and_its_problems():
    class SpecialError(UnknownJobError):
        pass

    error = error_in(sent(error_as_message(SpecialError(Problem("f:1", "a", "is wrong.")))))
    assert (type(error), error.problems) == (UnknownJobError, (Problem("f:1", "a", "is wrong."),))
    with pytest.raises(InputError, match="cannot be sent"):
        sent(object())
