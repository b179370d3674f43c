"""Rewrites the manual's reference tables from the code: python docs/generate.py [--check].

A table lies between the lines `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import click
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from gateway.cli.app import GROUPS, gateway
from gateway.site.model import Site
from gateway.spec.fields import Megabytes, Seconds, SiteSeconds
from gateway.spec.request import JobFile
from gateway.util.units import format_duration, format_size

DOCS = Path(__file__).parent
_REGION = re.compile(r"^(<!-- generated: (\S+) -->\n).*?^(<!-- end -->)$", re.MULTILINE | re.DOTALL)
_PLAIN_TYPES = {str: "text", int: "integer", float: "number", bool: "boolean", datetime: "time"}
# Sizes and durations are integers, told apart by the validator that parses them.
_UNITS = ((Megabytes, "size"), (Seconds, "duration"), (SiteSeconds, "duration"))


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |\n" for row in (header, *rows)]
    return "".join([lines[0], "|---" * len(header) + "|\n", *lines[1:]])


def is_model(annotation: Any) -> bool:
    return get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, BaseModel)


def type_name(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        units = (name for unit, name in _UNITS if get_args(unit)[1] in arguments[1:])
        return next(units, None) or type_name(arguments[0])
    if origin in (Union, UnionType):
        return " or ".join(dict.fromkeys(type_name(each) for each in arguments if each is not NoneType))
    if origin is Literal:
        return " or ".join(f"`{value}`" for value in arguments)
    if origin in (list, tuple):
        return "list"
    return "mapping" if origin is dict or is_model(annotation) else _PLAIN_TYPES.get(annotation, "value")


def default_of(field: FieldInfo, kind: str) -> str:
    if field.is_required():
        return "required"
    if field.default_factory or field.default in (None, [], {}):
        return ""
    formats: dict[str, Callable[[Any], str]] = {"size": format_size, "duration": format_duration}
    text = formats.get(kind, str)(field.default)
    return f"`{text.lower() if isinstance(field.default, bool) else text}`"


def nested_models(annotation: Any, path: str) -> Iterator[tuple[type[BaseModel], str]]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if is_model(annotation):
        yield annotation, path
    elif origin is dict:
        yield from nested_models(arguments[1], f"{path}.NAME")
    elif origin in (list, tuple):
        yield from nested_models(arguments[0], f"{path}[]")
    elif origin in (Annotated, Union, UnionType):
        for argument in arguments:
            yield from nested_models(argument, path)


def field_rows(model: type[BaseModel], prefix: str, shown: dict[type[BaseModel], str]) -> Iterator[Sequence[str]]:
    """A model that recurs is spelt out once, and `shown` says where."""
    hints = get_type_hints(model, include_extras=True)
    for name, field in sorted(model.model_fields.items(), key=lambda item: not item[1].is_required()):
        path, kind = prefix + (field.alias or name), type_name(hints[name])
        if not field.description:
            raise click.ClickException(f"{model.__name__}.{name} has no description. Give it one.")
        nested = dict(nested_models(hints[name], path))
        alike = [f"It is like `{shown[inner]}`." for inner in nested if inner in shown]
        yield f"`{path}`", kind, default_of(field, kind), " ".join([field.description, *alike])
        for inner, inner_path in nested.items():
            if shown.setdefault(inner, inner_path) == inner_path:
                yield from field_rows(inner, f"{inner_path}.", shown)


def field_table(model: type[BaseModel]) -> str:
    return table(("Field", "Type", "Default", "Meaning"), field_rows(model, "", {}))


def commands(group: click.Group = gateway, prefix: str = "") -> Iterator[tuple[str, click.Command]]:
    group.list_commands(click.Context(group))  # Loads them.
    for name in group.commands if prefix else " ".join(GROUPS.values()).split():
        command = group.commands[name]
        if isinstance(command, click.Group):
            yield from commands(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


def command_table() -> str:
    rows = []
    for name, command in commands():
        usage = " ".join([name, *command.collect_usage_pieces(click.Context(command))[1:]])
        rows.append((f"`{usage}`", command.get_short_help_str(200)))
    return table(("Command", "What it does"), rows)


TABLES: dict[str, Callable[[], str]] = {
    "job-fields": lambda: field_table(JobFile),
    "site-fields": lambda: field_table(Site),
    "commands": command_table,
}


def regenerate(text: str) -> str:
    return _REGION.sub(lambda region: region[1] + TABLES[region[2]]() + region[3], text)


@click.command()
@click.option("--check", is_flag=True, help="Change nothing, and exit 1 if a page is out of date.")
def main(check: bool) -> None:
    """Rewrite the generated tables in docs/."""
    pages = {page: page.read_text(encoding="utf-8") for page in sorted(DOCS.glob("*.md"))}
    stale = {page: new for page, old in pages.items() if (new := regenerate(old)) != old}
    if check and stale:
        names = ", ".join(page.name for page in stale)
        raise click.ClickException(f'Out of date: {names}. Run "python docs/generate.py".')
    for page, text in stale.items():
        page.write_text(text, encoding="utf-8")
        click.echo(f"Rewrote {page.name}")


if __name__ == "__main__":
    main()
