"""How a method of `Gateway` is declared: what it does to the database, which cluster answers, and what travels."""

import functools
import inspect
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from types import UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from gateway.errors import GatewayError, InputError, Problem
from gateway.util.files import plain_storage_errors

F = TypeVar("F", bound=Callable[..., Any])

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


def with_plain_errors(method: F) -> F:
    """Makes a method raise only errors that are meant to be read."""

    @functools.wraps(method)
    def call(*arguments: Any, **options: Any) -> Any:
        try:
            with plain_storage_errors():
                result = method(*arguments, **options)
        except GatewayError:
            raise
        except Exception as error:
            # Only now, since reading the annotations takes longer than most calls.
            if problems := list(_misfits(method, arguments, options)):
                raise InputError(*problems) from error
            raise
        return _plainly(result) if inspect.isgenerator(result) else result

    return cast(F, call)


def _plainly(pieces: Iterable[Any]) -> Iterator[Any]:
    with plain_storage_errors():
        yield from pieces


def _misfits(method: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]) -> Iterator[Problem]:
    try:
        hints, given = get_type_hints(method), inspect.signature(method).bind(*arguments, **options).arguments
    except (NameError, TypeError):
        return
    topic = "Gateway" if method.__name__.startswith("_") else f"Gateway.{method.__name__}"
    for name, value in given.items():
        if name in hints and name != "options" and not _fits(value, hints[name]):
            yield Problem("", name, f"cannot be {value!r:.40}. See help({topic}).")


def _fits(value: object, hint: Any) -> bool:
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, UnionType):
        return any(_fits(value, part) for part in parts)
    if kind is Any or not isinstance(kind, type):
        return True
    if isinstance(value, Collection) and len(parts) == 1 and not all(_fits(each, parts[0]) for each in value):
        return False
    if isinstance(value, str) and "\0" in value:
        return False
    return isinstance(value, (int, float) if kind is float else kind)
