"""Lists the public surface of whichever `gateway` is imported: what the manual offers to programs, files and templates.

To record a release, run this from the top of the repository, and commit the new file in place of the old one.

    mkdir /tmp/release && git archive RELEASE | tar --extract --directory /tmp/release
    PYTHONPATH=/tmp/release python tests/unit/surface/record.py > tests/unit/surface/RELEASE.json

Each section maps a name to what must stay true of it, such as its default. The words of a name lead from its owner to
it: "Gateway list limit". No module's path is named here. The few internal things that are needed are found by their
own names with `named`, and when one is renamed, the new name is added to that call.
"""

import dataclasses
import enum
import importlib
import inspect
import json
import logging
import os
import pkgutil
import re
import subprocess
import sys
import tempfile
import typing
from contextlib import ExitStack, chdir, contextmanager, suppress
from datetime import UTC, datetime
from functools import cache, cached_property
from pathlib import Path
from types import NoneType, UnionType
from unittest import mock

import click
import fastapi
import jinja2
from click.testing import CliRunner

import gateway

REQUIRED = "required"
PRESENT = ""
RELEASED_HOME = Path(__file__).parents[1] / "store/released/format-1.tar.gz"


def broken(recorded, present):
    """What a user of the recorded surface would stumble over. Optional additions are fine."""
    faults = [f"{name}: is gone" for name in recorded if name not in present]
    for name, value in present.items():
        if name in recorded and recorded[name] not in (value, REQUIRED):
            faults.append(f"{name}: was {recorded[name]}, and is {value}")
        elif name not in recorded and value == REQUIRED and name.rpartition(" ")[0] in recorded:
            faults.append(f"{name}: is new and required")
    return faults


def default(value):
    return "default " + json.dumps(value, default=str)


@cache
def modules():
    for found in pkgutil.walk_packages(gateway.__path__, "gateway."):
        if "__main__" not in found.name:
            with suppress(ImportError):  # pyslurm is optional.
                importlib.import_module(found.name)
    return [module for name, module in sorted(sys.modules.items()) if name.startswith("gateway.")]


def named(*names):
    """The class, function or command that goes by one of these names, wherever it is."""
    found = {each for module in modules() for name in names if callable(each := vars(module).get(name))}
    assert len(found) == 1, f"Exactly one thing should be named {' or '.join(names)}, but there are {list(found)}."
    return found.pop()


def hints(thing):
    """Names that are imported only for type checkers are looked for beside `Job` first, and then anywhere."""
    own = sys.modules[thing.__module__]
    places = (*modules(), sys.modules[named("JobDetail").__module__], own)
    return typing.get_type_hints(thing, localns={name: each for place in places for name, each in vars(place).items()})


def is_ours(kind):
    return isinstance(kind, type) and kind.__module__.startswith("gateway.")


def parts_of(hint):
    """A hint and all that it is made of: `list[Job] | None` has `Job` among its parts."""
    return [hint, *(part for each in typing.get_args(hint) for part in parts_of(each))]


def choices(name, hint):
    literals = [each for part in parts_of(hint) if typing.get_origin(part) is typing.Literal for each in part.__args__]
    members = [each.value for part in parts_of(hint) if isinstance(part, enum.EnumType) for each in part]
    return {f"{name} ={value}": PRESENT for value in (*literals, *members)}


def public_names(kind):
    """Without those that come from a library's base class."""
    names = [name for base in kind.__mro__ if is_ours(base) for name in (*vars(base), *inspect.get_annotations(base))]
    return {name for name in names if not name.startswith(("_", "model_"))}


@contextmanager
def fresh_user():
    """An empty home and current folder, and a site file by which there is no Slurm."""
    logger = logging.getLogger("gateway")  # Commands set it up for themselves.
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        mock.patch.dict(os.environ, HOME=folder, XDG_CONFIG_HOME=folder),
        mock.patch.dict(os.environ, GATEWAY_HOME=f"{folder}/home", GATEWAY_SITE_CONFIG=f"{folder}/site.yaml"),
        mock.patch.multiple(logger, handlers=[], propagate=logger.propagate, level=logger.level),
    ):
        Path("site.yaml").write_text("slurm: {bin_dir: .}")
        yield


# Python


def python():
    """Exports, their methods and attributes, and what the methods return."""
    facts = {}
    for name in gateway.__all__:
        with suppress(AttributeError, ImportError):
            facts |= class_facts(name, getattr(gateway, name))
    for name in public_names(gateway.Gateway):
        if callable(method := getattr(gateway.Gateway, name)):
            for kind in filter(is_ours, parts_of(hints(method).get("return"))):
                exported = kind.__name__ in gateway.__all__
                label = f"Gateway {name} returns"
                facts |= class_facts(label, kind) | ({f"{label} {kind.__name__}": PRESENT} if exported else {})
    return facts | ({"__version__": PRESENT} if hasattr(gateway, "__version__") else {})


def class_facts(label, kind):
    facts = {label: PRESENT}
    bases = [base for base in kind.__mro__[1:-1] if base.__name__ in gateway.__all__ or base.__module__ == "builtins"]
    facts |= {f"{label} is-a {base.__name__}": PRESENT for base in bases}
    if kind is gateway.Gateway:
        facts |= signature_facts(f"{label} __init__", kind)
    if issubclass(kind, Exception):
        facts |= value_facts(label, kind("text")) | {f"{label} exit_code": str(kind.exit_code)}
    types = hints(kind) if dataclasses.is_dataclass(kind) else {}
    for name in public_names(kind):
        facts.setdefault(path := f"{label} {name}", PRESENT)
        if inspect.isroutine(member := getattr(kind, name, None)) and not isinstance(member, cached_property):
            facts |= signature_facts(path, member)
        facts |= choices(path, types.get(name))
        for inner in filter(is_ours, parts_of(types.get(name))):
            if isinstance(inner, enum.EnumType):
                facts |= {f"{path} {each}": PRESENT for each in public_names(inner) if each.islower()}
            else:
                facts |= class_facts(path, inner)
    return facts


def signature_facts(label, function):
    facts = {label: PRESENT}
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for position, each in enumerate(parameters):
        path = f"{label} {each.name}"
        if each.kind is each.VAR_KEYWORD:
            # The names in `**options: Unpack[...]`, whose defaults are those of the method that they are passed to.
            keys = [key for kind in filter(is_ours, parts_of(hints(function).get(each.name))) for key in hints(kind)]
            facts |= {f"{label} {key} by-name": PRESENT for key in keys}
            continue
        facts[path] = REQUIRED if each.default is each.empty else default(each.default)
        if each.kind is each.VAR_POSITIONAL:
            facts[path] = "any number"
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            facts[f"{path} by-name"] = PRESENT
        if each.kind is not each.KEYWORD_ONLY:
            facts[f"{path} by-position"] = str(position)
    return facts


def value_facts(label, value):
    """An object's fields and properties, and theirs in turn."""
    if isinstance(value, list | tuple) and not is_ours(type(value)):
        return {name: fact for item in value for name, fact in value_facts(label, item).items()}
    facts = {label: PRESENT}
    if is_ours(kind := type(value)):
        for name in {*public_names(kind), *getattr(value, "__dict__", ())}:
            if not name.startswith("_") and not callable(member := getattr(value, name)):
                facts |= {f"{label} {name}": PRESENT} | value_facts(f"{label} {name}", member)
    return facts


# The command line


def top_command():
    return named("gateway")


def commands():
    return command_facts("gateway", top_command())


def command_facts(label, command):
    facts = {label: PRESENT}
    context = click.Context(command, **command.context_settings)
    position = 0
    for parameter in command.get_params(context):
        info = parameter.to_info_dict()
        names = [*parameter.opts, *parameter.secondary_opts]
        if isinstance(parameter, click.Argument):
            names, position = [f"argument-{position}"], position + 1
        for path in (f"{label} {name}" for name in names):
            facts[path] = REQUIRED if parameter.required else default(info["default"])
            facts[f"{path} {'flag' if info.get('is_flag') else 'value'}"] = PRESENT
            if parameter.multiple or parameter.nargs == -1:
                facts[f"{path} many"] = PRESENT
            facts |= {f"{path} ={choice}": PRESENT for choice in info["type"].get("choices", ())}
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        facts |= command_facts(f"{label} {name}", command.get_command(context, name))
    return facts


JSON_COMMANDS = (
    *("doctor --rebuild", "list", "status make flaky", "status sweep --tasks", "wait make", "logs make"),
    *("outputs make", "usage", "image list", "validate job.yaml", "render job.yaml", "submit job.yaml --dry-run"),
    *("submit job.yaml", "cancel make", "hold make", "release make", "retry make", "clone make", "queues", "balance"),
    *("doctor", "sync", "sync --install", "prune --older-than 1d", "image pull busybox", "image prune"),
    *("port-forward make 80", "admin check", "admin budget account 1"),
)
NEED_A_CLUSTER = (
    *("dry_run", "submit", "cancel", "hold", "release", "retry", "clone", "queues", "balance", "doctor", "sync"),
    *("install_sync", "prune", "pull_image", "prune_images", "clone_run"),
)


def json_keys():
    """What commands print about a released home. Where that takes a cluster, they are handed made-up results."""
    facts = {}
    with fresh_user(), ExitStack() as stack:
        subprocess.run(["tar", "--extract", "--no-same-owner", "--file", RELEASED_HOME], check=True)
        Path("home/gateway.db").unlink()
        Path("job.yaml").write_text("{name: a, image: busybox}")
        stand_ins = {name: returning_an_example(getattr(gateway.Gateway, name)) for name in NEED_A_CLUSTER}
        stand_ins["port_forward"] = lambda *_, ready, **__: ready(8000)
        stack.enter_context(mock.patch.multiple(gateway.Gateway, **stand_ins))
        stack.enter_context(mock.patch("signal.signal"))
        findings = mock.Mock(return_value=[example(named("Finding"))])
        for name, stand_in in (("check_site", findings), ("take_inventory", mock.Mock()), ("Ledger", mock.MagicMock())):
            stack.enter_context(mock.patch.object(sys.modules[named(name).__module__], name, stand_in))
        for line in JSON_COMMANDS:
            result = CliRunner().invoke(top_command(), [*line.split(), "--json"], catch_exceptions=False)
            facts |= key_facts(line, json.loads(result.stdout))
    return facts


def returning_an_example(method):
    result = example(hints(method)["return"])
    return lambda *_, **__: result


def example(hint):
    """A value of that type, with nothing left out. Of "one or a list", the list."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, UnionType):
        return example([each for each in arguments if each is not NoneType][-1])
    if origin is typing.Literal:
        return arguments[0]
    if origin in (list, tuple):
        return origin([example(arguments[0])])
    if dataclasses.is_dataclass(hint):
        types = hints(hint)
        return hint(**{each.name: example(types[each.name]) for each in dataclasses.fields(hint) if each.init})
    if isinstance(hint, enum.EnumType):
        return list(hint)[-1]
    return datetime.now(UTC) if hint is datetime else (origin or hint)()


def key_facts(label, value):
    facts = {label: PRESENT}
    if isinstance(value, list):
        for item in value:
            facts |= key_facts(f"{label} []", item)
    elif isinstance(value, dict):
        for key, item in value.items():
            facts |= key_facts(f"{label} {key}", item)
    return facts


# The web


def routes():
    """Pages and sockets too, which the app leaves out of its OpenAPI document."""
    include, included = fastapi.FastAPI.include_router, []

    def include_in_schema(app, router, **options):
        included.append((app, router))
        include(app, router, **options | {"include_in_schema": True})

    with fresh_user(), mock.patch.object(fastapi.FastAPI, "include_router", include_in_schema):
        named("create_app")("token")
    app = included[0][0]
    document = app.openapi()
    facts = {f"GET {app.openapi_url}": PRESENT}
    for route in (route for _, router in included for route in router.routes):
        if isinstance(route, fastapi.routing.APIWebSocketRoute):
            facts[label := f"WEBSOCKET {unnamed(route.path)}"] = PRESENT
            for each in route.dependant.query_params:
                facts[f"{label} query:{each.alias}"] = field_fact(each.field_info)
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            facts[label := f"{method.upper()} {unnamed(path)}"] = PRESENT
            for each in operation.get("parameters", ()):
                key = re.findall(r"{(\w+)", path).index(each["name"]) if each["in"] == "path" else each["name"]
                name = f"{label} {each['in']}:{key}"
                facts |= schema_facts(name, each["schema"], document)
                facts[name] = REQUIRED if each["required"] else default(each["schema"].get("default"))
            for kind in operation.get("requestBody", {}).get("content", ()):
                facts[f"{label} body:{kind}"] = PRESENT
            for status, response in operation["responses"].items():
                if status.startswith("2"):
                    schema = response.get("content", {}).get("application/json", {}).get("schema", {})
                    facts |= dict.fromkeys(schema_facts(f"{label} {status}", schema, document), PRESENT)
    return facts


def unnamed(path):
    """A client does not see what the parts of a path are called."""
    return re.sub(r"{.*?}", "{}", path)


def field_fact(field):
    return REQUIRED if field.is_required() else default(field.default)


# Job files and site files


def job_fields():
    schema = gateway.Gateway.schema()
    pipeline = schema_facts("pipeline", schema["then"], schema)
    # Below "defaults" and "jobs" are a job's fields again.
    pipeline = {name: fact for name, fact in pipeline.items() if name.count(" ") < 2}
    return schema_facts("job", schema["else"], schema) | pipeline


def site_fields():
    schema = named("Site").model_json_schema()
    return schema_facts("site", schema, schema)


def schema_facts(label, schema, document):
    """Fields with their defaults, types and choices, from a JSON Schema."""
    facts = {label: PRESENT}
    if not isinstance(schema, dict):
        return facts
    if "$ref" in schema:
        target = document
        for key in schema["$ref"].split("/")[1:]:
            target = target[key]
        facts |= schema_facts(label, target, document)
    for each in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
        facts |= schema_facts(label, each, document)
    if schema.get("type") not in (None, "null"):
        facts[f"{label} <{schema['type']}>"] = PRESENT
    for value in schema.get("enum", [schema["const"]] if "const" in schema else []):
        facts[f"{label} ={value}"] = PRESENT
    for each in (schema.get("items"), schema.get("additionalProperties")):
        if isinstance(each, dict):
            facts |= schema_facts(f"{label} []", each, document)
    for name, each in schema.get("properties", {}).items():
        facts |= schema_facts(f"{label} {name}", each, document)
        facts[f"{label} {name}"] = REQUIRED if name in schema.get("required", ()) else default(each.get("default"))
    return facts


# Site templates

# The manual shows these, and the fields of `spec`. Other keys and attributes may change in any release.
SHOWN_TO_TEMPLATES = (
    *("plan", "plan queue", "plan partition", "plan image", "plan mounts"),
    *("directives", "settings", "settings folder", "settings workers"),
)


def templates():
    """What a site's job.sh.j2 is given, and what it can extend."""
    render = jinja2.Template.render
    with fresh_user(), mock.patch.object(jinja2.Template, "render", autospec=True, side_effect=render) as spy:
        Path("templates").mkdir()
        Path("templates/job.sh.j2").write_text('{% extends "gateway/job.sh.j2" %}')
        gateway.Gateway().render({"name": "a", "image": "busybox"})
        environment, plain = spy.call_args.args[0].environment, jinja2.Environment()
        names = [f"block {name}" for name in environment.get_template("gateway/job.sh.j2").blocks]
    variables = dict(*spy.call_args.args[1:], **spy.call_args.kwargs)
    given = {*variables, *(f"settings {name}" for name in variables["settings"])}
    given |= {f"plan {name}" for name in public_names(type(variables["plan"])) if hasattr(variables["plan"], name)}
    names += [name for name in SHOWN_TO_TEMPLATES if name in given]
    names += [f"spec {name}" for name in type(variables["spec"]).model_fields]
    names += [f"filter {name}" for name in environment.filters.keys() - plain.filters.keys()]
    names += [f"function {name}" for name in environment.globals.keys() - plain.globals.keys()]
    return dict.fromkeys(names, PRESENT)


SECTIONS = {each.__name__: each for each in (python, commands, json_keys, routes, job_fields, site_fields, templates)}

if __name__ == "__main__":
    print(f"Recording {Path(gateway.__file__).parent}", file=sys.stderr)
    print(json.dumps({name: section() for name, section in SECTIONS.items()}, indent=0, sort_keys=True))
