"""How functions, arguments, results and exceptions travel. Both ends use it.

The classes and functions of the caller's main program are its **definitions**. They travel once, with the function,
and calls and results name them by number. So they keep their identity at both ends, and share one set of globals.

Stored results name `_definition`, `_code`, `_new_error` and `_set_attributes`.
"""

import copyreg
import functools
import io
import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any, NamedTuple
from weakref import WeakSet

import cloudpickle

Numbers = Mapping[int, int]
"""It has each definition's number under its `id`."""

_CACHED_FUNCTION = type(functools.cache(abs))
_HEAP_TYPE = 1 << 9
_own_classes = WeakSet[type]()


class Program(NamedTuple):
    function: Callable[..., Any]
    initializer: Callable[..., object] | None
    initargs: Sequence[Any]
    definitions: list[Any]
    numbers: Numbers


class Definitions:
    """Collects them in the caller, while it pickles first the calls and then the program."""

    def __init__(self) -> None:
        self.found: list[Any] = []
        self._numbers: dict[int, int] = {}

    def dumps_calls(self, calls: object) -> bytes:
        return _Pickler(self._number).dumps(calls)

    def dumps_program(self, function: object, initializer: object, initargs: Sequence[Any]) -> bytes:
        def note(value: Any) -> None:
            self._number(value)

        pickler, main = _Pickler(note), vars(sys.modules["__main__"])
        pickler.globals_ref[id(main)] = _MainGlobals()
        about_main = {name: main[name] for name in ("__file__", "__package__") if name in main}
        # By the time that the pickler gets to the list itself, it holds all that the rest has led to.
        return pickler.dumps(((function, initializer, initargs), tuple(self.found), about_main, self.found))

    def _number(self, value: Any) -> int | None:
        if id(value) not in self._numbers and _is_definition(value):
            self._numbers[id(value)] = len(self.found)
            self.found.append(value)
        return self._numbers.get(id(value))


def load_program(data: bytes, main: dict[str, Any]) -> Program:
    """`main` becomes the globals of the caller's main program, where pickle finds its definitions by name."""
    (function, initializer, initargs), _, about_main, found = _Unpickler(data, _main_globals=lambda: main).load()
    main.update(about_main)
    for each in found:
        if each.__qualname__.isidentifier():
            main.setdefault(each.__qualname__, each)
    return Program(function, initializer, initargs, found, {id(each): number for number, each in enumerate(found)})


def dumps(value: object, numbers: Numbers) -> bytes:
    return _Pickler(lambda each: numbers.get(id(each))).dumps(value)


def dumps_error(error: BaseException, numbers: Numbers) -> bytes:
    """An attribute that cannot be pickled, like a connection, is replaced by its `repr`."""

    def or_its_repr(value: object) -> object:
        with suppress(Exception):
            dumps(value, numbers)
            return value
        return repr(value)

    with suppress(Exception):
        return dumps(error, numbers)
    _set_attributes(error, {name: or_its_repr(value) for name, value in vars(error).items()})
    _set_attributes(error, {"args": tuple(map(or_its_repr, error.args))})
    return dumps(error, numbers)


def loads(data: bytes, definition: Callable[[int], Any]) -> Any:
    return _Unpickler(data, _definition=definition).load()


def _is_definition(value: Any) -> bool:
    if not isinstance(value, type | FunctionType | _CACHED_FUNCTION) or value.__module__ != "__main__":
        return False
    return isinstance(value, type) or vars(sys.modules["__main__"]).get(value.__qualname__) is value


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, number_of: Callable[[Any], int | None]) -> None:
        self._number_of, self._buffer = number_of, io.BytesIO()
        super().__init__(self._buffer)

    def dumps(self, value: object) -> bytes:
        self.dump(value)
        return self._buffer.getvalue()

    def reducer_override(self, value: Any) -> Any:
        if (number := self._number_of(value)) is not None:
            return _definition, (number,)
        if isinstance(value, _CACHED_FUNCTION) and value.__module__ == "__main__":
            return _cached, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, BaseException) and _is_made_by_its_own_code(type(value)):
            return _reduce_error(value)
        if isinstance(value, CodeType):
            return _code, (*self.dispatch_table[CodeType](value), value.co_filename)
        if isinstance(value, type):
            _own_classes.add(value)
        return super().reducer_override(value)


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, **stand_ins: Callable[..., Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._stand_ins = stand_ins

    def find_class(self, module: str, name: str) -> Any:
        if module in ("gateway_runner.pickling", "gateway.executor.runner.pickling"):
            return self._stand_ins.get(name) or globals()[name]
        found = super().find_class(module, name)
        if name == "_class_setstate" and module.startswith("cloudpickle"):
            # cloudpickle would give a class that comes home its old attributes, and copies of its methods.
            return lambda kind, state: kind if kind in _own_classes else found(kind, state)
        return found


class _MainGlobals:
    def __reduce__(self) -> tuple[Any, ...]:
        return _main_globals, ()


def _main_globals() -> None:
    """It is only a name, for which the unpickler has a stand-in."""


def _definition(number: int) -> None:
    """It is only a name, for which the unpickler has a stand-in."""


def _code(make: Callable[..., CodeType], arguments: tuple[Any, ...], file: str) -> CodeType:
    """cloudpickle 3.1.3 leaves out the file's name, which a traceback needs to show the lines."""
    return make(*arguments).replace(co_filename=file)


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _is_made_by_its_own_code(kind: type[BaseException]) -> bool:
    """Pickle would call such a class with the exception's `args`, which need not be what the class takes."""

    def has_own(*names: str) -> bool:
        return any(isinstance(getattr(kind, name), FunctionType) for name in names)

    knows_how = has_own("__reduce__", "__reduce_ex__", "__setstate__") or kind in copyreg.dispatch_table
    return has_own("__init__", "__new__") and not knows_how


def _reduce_error(error: Any) -> tuple[Any, ...]:
    """The error is made again as its built-in base would be, and then gets its attributes."""
    _, arguments, *state = error.__reduce__()
    if isinstance(error, BaseExceptionGroup):
        arguments = error.message, error.exceptions
    plain = object.__getstate__(error)
    slots = plain[1] if isinstance(plain, tuple) else {}
    attributes = dict(*state) | slots | {"args": error.args}
    return _new_error, (type(error), arguments), attributes, None, None, _set_attributes


def _new_error(kind: type[BaseException], arguments: tuple[Any, ...]) -> BaseException:
    built_in: Any = kind
    while built_in.__flags__ & _HEAP_TYPE:
        built_in = built_in.__base__
    error: BaseException = built_in.__new__(kind, *arguments)
    with suppress(TypeError):  # A class need not have called it.
        built_in.__init__(error, *arguments)
    return error


def _set_attributes(error: BaseException, attributes: Mapping[str, object]) -> None:
    for name, value in attributes.items():
        object.__setattr__(error, name, value)  # It may be a frozen dataclass.
