"""Holds data against a model, and words what is wrong as place, cause and cure."""

import types
from collections.abc import Iterable
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from gateway.errors import InputError, Problem, suggest
from gateway.spec.document import Document, KeyPath

M = TypeVar("M", bound=BaseModel)

_EXPECTED = {
    "a whole number": ("int_parsing", "int_type", "int_from_float", "int_parsing_size"),
    "a number": ("float_parsing", "float_type", "finite_number"),
    "true or false": ("bool_parsing", "bool_type"),
    "text": ("string_type",),
    'a list, like [a, b] or lines that start with "- "': ("list_type", "tuple_type"),
    'a mapping, with lines like "key: value"': ("dict_type", "model_type", "model_attributes_type"),
}
_FORMS = ("[axes]", "[rows]", "[file]")
_BOUNDS = {"greater_than_equal": "at least", "greater_than": "above", "less_than_equal": "at most"}
# What other tools call our fields.
_KNOWN_ELSEWHERE = {
    "env": "environment",
    "envs": "environment",
    "nodes": "workers",
    "replicas": "workers",
    "partition": "queue",
    "time": "timeout",
    "mem": "memory",
    "cmd": "command",
    "entrypoint": "command",
    "cpus": "cpu",
    "gpus": "gpu",
}


def validate(model: type[M], document: Document) -> M:
    """Returns the document as a model, or raises an error with all of its problems, in the order of their lines."""
    value, problems = try_validate(model, document.data, document)
    if value is None or document.problems:
        raise InputError(*sorted([*document.problems, *problems], key=lambda each: (len(each.place), each.place)))
    return value


def try_validate(model: type[M], data: Any, document: Document, at: KeyPath = ()) -> tuple[M | None, list[Problem]]:
    try:
        return model.model_validate(data), []
    except ValidationError as error:
        problems = []
        for each in error.errors(include_url=False):
            path = tuple(part for part in each["loc"] if part not in ("[key]", "values", *_FORMS))
            problems.append(document.problem(at + path, _explain(each, model)))
        return None, problems


def _explain(details: ErrorDetails, model: type[BaseModel]) -> str:
    kind, context, given = details["type"], details.get("ctx", {}), _describe(details["input"])
    if kind == "value_error":
        return str(context["error"])
    if kind == "missing":
        return f'is required. Add "{details["loc"][-1]}: ...".'
    if kind == "extra_forbidden":
        return f"is not a known key. {_key_advice(model, details['loc'])}"
    if kind in ("literal_error", "enum"):
        return f"{given} is not allowed here. Use {context['expected']}.".replace("'", '"')
    if kind in _BOUNDS:
        return f"{given} is out of range. It must be {_BOUNDS[kind]} {next(iter(context.values()))}."
    expected = next((words for words, kinds in _EXPECTED.items() if kind in kinds), None)
    return f"is {given}, but must be {expected}." if expected else f"{details['msg']}."


def _describe(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    return "empty" if value in (None, "") else f'"{str(value)[:40]}"'


def _key_advice(model: type[BaseModel], path: KeyPath) -> str:
    fields = _fields_of(type_at(model, [part for part in path[:-1] if part not in _FORMS]))
    key = str(path[-1]).strip().lower()
    key = key if key in fields else _KNOWN_ELSEWHERE.get(key, key)
    for name, annotation in fields.items():
        if key not in fields and key in _fields_of(_bare(annotation)):
            return f'Put "{key}" under "{name}".'
    return suggest(key, fields)


def type_at(annotation: Any, path: Iterable[str | int]) -> Any:
    """Follows a path through models, mappings and lists."""
    for part in path:
        fields = _fields_of(annotation)
        annotation = _bare(fields[part] if part in fields else (get_args(annotation) or [None])[-1])
    return annotation


def _fields_of(annotation: Any) -> dict[Any, Any]:
    return {name: field.annotation for name, field in getattr(annotation, "model_fields", {}).items()}


def _bare(annotation: Any) -> Any:
    """Returns the type without `| None` and `Annotated`."""
    while get_origin(annotation) in (Annotated, Union, types.UnionType):
        annotation = get_args(annotation)[0]
    return annotation
