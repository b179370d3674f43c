"""Makes a public method raise only errors that are meant to be read."""

import functools
import inspect
import types
import typing
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, TypeVar, cast

from gateway.errors import GatewayError, InputError, Problem
from gateway.util.files import plain_storage_errors

F = TypeVar("F", bound=Callable[..., Any])


def with_plain_errors(method: F) -> F:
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
        hints, given = typing.get_type_hints(method), inspect.signature(method).bind(*arguments, **options).arguments
    except (NameError, TypeError):
        return
    for name, value in given.items():
        if name in hints and name != "options" and not _fits(value, hints[name]):
            yield Problem("", name, f"cannot be {value!r:.40}. See help(Gateway.{method.__name__}).")


def _fits(value: object, hint: Any) -> bool:
    kind, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind in (typing.Union, types.UnionType):
        return any(_fits(value, part) for part in parts)
    if kind is Any or not isinstance(kind, type):
        return True
    if isinstance(value, Collection) and len(parts) == 1 and not all(_fits(each, parts[0]) for each in value):
        return False
    if isinstance(value, str) and "\0" in value:
        return False
    return isinstance(value, (int, float) if kind is float else kind)
