"""Nothing that a release offered goes. record.py says what is recorded, and how to record the next release."""

import inspect
import json
from pathlib import Path

import click
import fastapi
import jinja2
import pytest

import gateway
from gateway import Gateway, InputError, WaitTimeoutError
from tests.unit.surface.record import SECTIONS, broken, modules, named, top_command

RELEASES = {path.stem: json.loads(path.read_text()) for path in Path(__file__).parent.glob("*.json")}


@pytest.mark.parametrize(("release", "section"), [(name, each) for name in sorted(RELEASES) for each in RELEASES[name]])
def test_what_a_release_offered_is_still_there(release, section):
    found = broken(RELEASES[release][section], SECTIONS[section]())
    assert not found, "\n".join(found)


def faults(section):
    return broken(RELEASES["7128a66"][section], SECTIONS[section]())


def command(name):
    return top_command().get_command(click.Context(top_command()), name)


def wrap(monkeypatch, owner, name, change):
    """Passes what a function returns through `change`."""
    function = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: change(function(*args, **kwargs)))


def test_a_lost_export_method_or_error_attribute_is_caught(monkeypatch):
    monkeypatch.setattr(gateway, "__all__", [name for name in gateway.__all__ if name != "PipelineSpec"])
    monkeypatch.delattr(Gateway, "hold")
    monkeypatch.setattr(InputError, "__init__", Exception.__init__)
    monkeypatch.setattr(WaitTimeoutError, "exit_code", 1)
    assert set(faults("python")) >= {
        "PipelineSpec: is gone",
        "Gateway hold: is gone",
        "InputError problems: is gone",
        "WaitTimeoutError exit_code: was 124, and is 1",
    }


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        (lambda self, name: None, "value: is gone"),
        (lambda self, name, *, value: None, "value by-position: is gone"),
        (lambda self, name, value, /: None, "value by-name: is gone"),
        (lambda self, value, name: None, "value by-position: was 1, and is 0"),
        (lambda self, name, value, scope: None, "scope: is new and required"),
    ],
)
def test_a_changed_signature_is_caught(method, expected, monkeypatch):
    monkeypatch.setattr(Gateway, "set_secret", method)
    assert f"Gateway set_secret {expected}" in faults("python")


def test_a_changed_default_is_caught(monkeypatch):
    monkeypatch.setitem(inspect.unwrap(Gateway.queues).__kwdefaults__, "all", True)
    assert "Gateway queues all: was default false, and is default true" in faults("python")


def test_additions_are_fine(monkeypatch):
    before = faults("python")
    monkeypatch.setattr(Gateway, "set_secret", lambda self, name, value="", scope=None: None)
    monkeypatch.setattr(Gateway, "new", lambda self, required: None, raising=False)
    assert faults("python") == before


def test_a_lost_attribute_of_a_result_is_caught(monkeypatch):
    monkeypatch.delitem(named("JobDetail").__annotations__, "log_tail")
    monkeypatch.delitem(named("QueueInfo").__annotations__, "free")
    assert set(faults("python")) >= {"JobDetail log_tail: is gone", "Gateway queues returns free cpu: is gone"}


def test_a_lost_command_flag_or_argument_is_caught(monkeypatch):
    kept = {name: each for name, each in command("secret").commands.items() if name != "set"}
    monkeypatch.setattr(command("secret"), "commands", kept)
    monkeypatch.setattr(next(each for each in command("logs").params if "-f" in each.opts), "opts", ["--follow"])
    monkeypatch.setattr(command("status"), "params", [p for p in command("status").params if p.opts[0][0] == "-"])
    lost = ("secret set", "logs -f", "status argument-0")
    assert set(faults("commands")) >= {f"gateway {name}: is gone" for name in lost}


def test_a_lost_json_key_is_caught(monkeypatch):
    echo = click.echo

    def misspell(text="", **options):
        echo(text.replace('"exit_code"', '"code"').replace('"crontab"', '"line"'), **options)

    monkeypatch.setattr(click, "echo", misspell)
    lost = ("list [] exit_code", "status sweep --tasks [] task_list [] exit_code", "sync --install crontab")
    assert set(faults("json_keys")) >= {f"{name}: is gone" for name in lost}


def test_a_lost_route_parameter_or_response_key_is_caught(monkeypatch):
    def rename(document):
        text = json.dumps(document).replace('"all_users"', '"everyone"').replace('"reserved"', '"held"')
        return json.loads(text)

    for module in modules():
        if isinstance(router := vars(module).get("router"), fastapi.APIRouter):
            kept = [route for route in router.routes if route.path not in ("/api/v1/usage", "/usage")]
            monkeypatch.setattr(router, "routes", kept)
    wrap(monkeypatch, fastapi.FastAPI, "openapi", rename)
    lost = ("/api/v1/usage", "/usage", "/api/v1/jobs query:all_users", "/api/v1/balance 200 [] reserved")
    assert set(faults("routes")) >= {f"GET {name}: is gone" for name in lost}


def test_a_lost_job_field_choice_or_default_is_caught(monkeypatch):
    def change(schema):
        fields = schema["else"]["properties"]
        del fields["ports"]
        fields["priority"]["enum"].remove("low")
        fields["workers"]["default"] = 2
        return schema

    wrap(monkeypatch, Gateway, "schema", change)
    assert set(faults("job_fields")) >= {
        "job ports: is gone",
        "job priority =low: is gone",
        "job workers: was default 1, and is default 2",
    }


def test_a_lost_site_field_is_caught(monkeypatch):
    def change(schema):
        del schema["$defs"]["Queue"]["properties"]["qos"]
        return schema

    wrap(monkeypatch, named("Site"), "model_json_schema", change)
    assert "site queues [] qos: is gone" in faults("site_fields")


def test_a_lost_block_setting_or_attribute_of_the_plan_is_caught(monkeypatch):
    render, get_source = jinja2.Template.render, jinja2.FileSystemLoader.get_source

    def render_without(template, **variables):
        del variables["settings"]["workers"]
        return render(template, **variables)

    def renamed_block(*args):
        text, *rest = get_source(*args)
        return text.replace("block extra_directives", "block more"), *rest

    monkeypatch.setattr(jinja2.Template, "render", render_without)
    monkeypatch.setattr(jinja2.FileSystemLoader, "get_source", renamed_block)
    monkeypatch.delitem(named("Plan").__annotations__, "queue")
    lost = ("block extra_directives", "settings workers", "plan queue")
    assert set(faults("templates")) >= {f"{name}: is gone" for name in lost}
