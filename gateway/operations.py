"""How a method of `Gateway` is declared: what it does to the database, which cluster answers, and what travels."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal, cast

from gateway.util.calls import F, with_plain_errors

# Both lie beyond what any argument may have, and keep an endless one from filling the memory.
MOST_ITEMS, _DEEPEST = 1_000_000, 8

OPERATIONS: dict[str, "Operation"] = {}


@dataclass
class Operation:
    """Declares the method that it decorates, and passes that method's calls to `Gateway._perform`."""

    database: Literal["writes", "reads", "rereads", "none"]
    """Where the database cannot be written, one that `reads` runs on a new copy, and one that `rereads` on the last."""
    by: str | None = None
    """This argument's jobs say which cluster answers. Without it, the job file or the user's default does."""
    sends: tuple[Literal["source", "defaults", "key"], ...] = ()
    """These go along over ssh: the files of the `source`, the user's `defaults`, and a `key` against repeats."""
    in_steps: bool = False
    """Over ssh it takes more than one plain call, so `Remote` has a method for it."""
    check: str | None = None
    """This other operation has to pass on every cluster concerned, before this one starts on any."""

    def __call__(self, method: F) -> F:
        self.name = method.__name__
        OPERATIONS[self.name] = self

        @functools.wraps(method)
        def call(gateway: Any, *arguments: Any, **options: Any) -> Any:
            return gateway._perform(self, method, _reusable(arguments), _reusable(options))

        return with_plain_errors(cast(F, call))


operation = Operation  # A decorator is written in lower case.


def _reusable(value: Any, depth: int = 0) -> Any:
    """Turns iterators into lists, since a second try would find them spent."""
    if isinstance(value, Iterator):
        value = list(islice(value, MOST_ITEMS))
    if depth < _DEEPEST and type(value) is dict:
        return {key: _reusable(each, depth + 1) for key, each in value.items()}
    if depth < _DEEPEST and type(value) in (list, tuple):
        return type(value)(_reusable(each, depth + 1) for each in value)
    return value
