"""How a method of `Gateway` is declared: what it does to the database, which cluster answers, and what travels."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal, cast

from gateway.util.calls import F, with_plain_errors

# Both lie beyond what any argument may have, and keep an endless one from filling the memory.
MOST_ITEMS, _DEEPEST = 1_000_000, 8

DatabaseUse = Literal["writes", "reads", "rereads", "none"]
Baggage = Literal["source", "defaults", "key"]


@dataclass(frozen=True)
class Operation:
    name: str
    database: DatabaseUse
    """Where the database cannot be written, one that `reads` runs on a new copy, and one that `rereads` on the last."""
    by: str | None
    """This argument's jobs say which cluster answers. Without it, the job file or the user's default does."""
    sends: tuple[Baggage, ...]
    """These go along over ssh: the files of the `source`, the user's `defaults`, and a `key` against repeats."""
    in_steps: bool
    """Over ssh it takes more than one plain call, so `Remote` has a method for it."""
    check: str | None
    """This other operation has to pass on every cluster concerned, before this one starts on any."""


OPERATIONS: dict[str, Operation] = {}


def operation(
    database: DatabaseUse,
    *,
    by: str | None = None,
    sends: tuple[Baggage, ...] = (),
    in_steps: bool = False,
    check: str | None = None,
) -> Callable[[F], F]:
    """Declares a method, and passes its calls to `Gateway._perform`. The arguments are the fields of `Operation`."""

    def declare(method: F) -> F:
        declared = OPERATIONS[method.__name__] = Operation(method.__name__, database, by, sends, in_steps, check)

        @functools.wraps(method)
        def call(gateway: Any, *arguments: Any, **options: Any) -> Any:
            return gateway._perform(declared, method, _reusable(arguments), _reusable(options))

        return with_plain_errors(cast(F, call))

    return declare


def _reusable(value: Any, depth: int = 0) -> Any:
    """Turns iterators into lists, since a second try would find them spent."""
    if isinstance(value, Iterator):
        value = list(islice(value, MOST_ITEMS))
    if depth < _DEEPEST and type(value) is dict:
        return {key: _reusable(each, depth + 1) for key, each in value.items()}
    if depth < _DEEPEST and type(value) in (list, tuple):
        return type(value)(_reusable(each, depth + 1) for each in value)
    return value
