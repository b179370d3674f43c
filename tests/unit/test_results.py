"""Every result can be read back from its JSON."""

import json
from dataclasses import is_dataclass
from datetime import UTC, datetime
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import pytest
from pydantic import TypeAdapter, ValidationError

from gateway import results
from gateway.front_end import dashboard
from gateway.reporting.log_excerpts import LogMatch
from gateway.results import Job, JobDetail, plain

KINDS = [LogMatch, *(kind for kind in vars(results).values() if is_dataclass(kind))]
KINDS += [kind for kind in vars(dashboard).values() if is_dataclass(kind) and kind.__module__ == dashboard.__name__]
VALUES = {
    str: "größe \udcff",  # A file name need not be UTF-8.
    int: 2**40,
    float: 0.1,
    bool: True,
    datetime: datetime(2030, 1, 31, 22, 0, 1, tzinfo=UTC),
    Any: {"nested": [1, None, "2030-01-31T22:00:01Z"]},
}


def from_json(kind, text):
    # Pydantic's own parser refuses the surrogates of a file name that is not UTF-8.
    return TypeAdapter(kind).validate_python(json.loads(text))


def example(kind, sparse):
    origin, inner = get_origin(kind), get_args(kind)
    if is_dataclass(kind):
        return kind(**{name: example(hint, sparse) for name, hint in get_type_hints(kind).items()})
    if origin in (Union, UnionType):
        return None if sparse and NoneType in inner else example(inner[0], sparse)
    if origin in (list, tuple):
        return origin(example(each, sparse) for each in inner if each is not ...)
    if origin is dict:
        return {"key" if inner[0] is str else 7: example(inner[1], sparse)}
    if origin is Literal:
        return inner[-1]
    return VALUES[kind] if kind in VALUES else list(kind)[-1] if issubclass(kind, Enum) else pytest.fail(str(kind))


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_a_result_comes_back_from_its_json(kind, sparse):
    result = example(kind, sparse)
    back = from_json(kind, json.dumps(plain(result)))
    assert back == result
    assert list(map(type, vars(back).values())) == list(map(type, vars(result).values()))


def test_keys_of_a_later_release_are_ignored_and_missing_ones_refused():
    assert from_json(list[Job], json.dumps(plain([example(JobDetail, False)]))) == [example(Job, False)]
    with pytest.raises(ValidationError, match="attempts"):
        from_json(JobDetail, json.dumps(plain(example(Job, False))))
