"""Settings come in layers (flags, the job, defaults), and an error points at the layer that caused it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from gateway.errors import InputError, Problem, log, suggest
from gateway.spec.document import Blank, Document, KeyPath, format_path, value_at
from gateway.spec.job import JobSettings, JobSpec
from gateway.spec.placeholders import PLACEHOLDER, filled, map_placeholders, names_in
from gateway.spec.sections import WHOLE_RECIPES
from gateway.spec.validation import try_validate


@dataclass(frozen=True)
class Layer:
    """A layer has the sound settings of one source, in their full form, and what was wrong with the rest."""

    data: dict[str, Any]
    document: Document = field(default_factory=Document)
    at: KeyPath = ()
    problems: tuple[Problem, ...] = ()
    broken: frozenset[str] = frozenset()

    @classmethod
    def read(cls, raw: Any, document: Document, at: KeyPath = (), *, named: bool = True) -> Self:
        """Sets broken fields aside, so that the rest can still be checked and all errors come at once."""
        if raw == {}:
            return cls({}, document, at)
        model = JobSpec if named and isinstance(raw, dict) and "name" in raw else JobSettings
        settings, problems = try_validate(model, raw, document, at)
        if settings is not None:
            return cls(settings.given(), document, at)
        sound: dict[str, Any] = {}
        broken = set() if isinstance(raw, dict) else set(JobSpec.model_fields)
        for key, value in raw.items() if isinstance(raw, dict) else ():
            if alone := _alone(model, key, value, document):
                sound = merge(sound, alone)
                continue
            broken.add(key)
            for inner, item in value.items() if key == "resources" and isinstance(value, dict) else ():
                sound = merge(sound, _alone(model, key, {inner: item}, document))
        return cls(sound, document, at, tuple(problems), frozenset(broken))

    def without(self, *names: str) -> Self:
        return replace(self, data={key: self.data[key] for key in self.data if key not in names})

    def under(self, stronger: "Layer") -> "Layer":
        """Makes one layer of both. Each setting keeps its place."""
        document = overlay(self.document.section(self.at), stronger.document.section(stronger.at))
        return Layer(merge(self.data, stronger.data), document)

    def as_written(self, path: KeyPath) -> Any:
        return value_at(self.document.data, self.at + path)

    def sets(self, path: KeyPath) -> bool:
        value: Any = self.data
        for part in path:
            if not isinstance(value, dict):
                break
            if part not in value:
                return False
            value = value[part]
        return True


def _alone(model: type[JobSettings], key: str, value: Any, document: Document) -> dict[str, Any]:
    if key not in model.model_fields:
        return {}
    settings, _ = try_validate(JobSpec if key == "name" else JobSettings, {key: value}, document)
    return settings.given() if settings else {}


def merge(*mappings: dict[str, Any]) -> dict[str, Any]:
    """Later ones win. Mappings merge; lists replace."""
    merged: dict[str, Any] = {}
    for mapping in mappings:
        for key in _displaced(merged, mapping):
            merged.pop(key, None)
        for key, value in mapping.items():
            both_mappings = isinstance(value, dict) and isinstance(merged.get(key), dict)
            # A glob and a range are two forms of one value.
            other_form = both_mappings and {*value, *merged[key]} - {"when"} == {"glob", "range"}
            merged[key] = merge(merged[key], value) if both_mappings and not other_form else value
    return merged


def overlay(weaker: Document, stronger: Document) -> Document:
    """Merges two documents. Each value keeps its place."""
    return Document(
        merge(weaker.data or {}, stronger.data or {}),
        weaker.source,
        weaker.lines | stronger.lines,
        weaker.problems + stronger.problems,
        weaker.sources | dict.fromkeys(stronger.lines, stronger.source) | stronger.sources,
    )


def _displaced(weaker: dict[str, Any], stronger: dict[str, Any]) -> tuple[str, ...]:
    """A Dockerfile or a definition stands for the whole image, so it merges with no other kind."""
    before, after = (
        {*build} & {*WHOLE_RECIPES} if isinstance(build := each.get("build"), dict) else set()
        for each in (weaker, stronger)
    )
    if after:
        return ("image",) if before == after else ("image", "build")
    return ("build",) if before and "image" in stronger else ()


def strongest(layers: Sequence[Layer], path: KeyPath) -> Layer | None:
    return next((layer for layer in reversed(layers) if layer.sets(path)), None)


def blame(layers: Sequence[Layer], path: KeyPath, message: str, fallback: Layer) -> Problem:
    """Places a problem in the strongest layer that sets `path`."""
    layer = strongest(layers, path) or fallback
    if path == ("resources", "timeout") and (*layer.at, "timeout") in layer.document.lines:
        path = ("timeout",)
    place = layer.document.problem(layer.at + path, message).place
    return Problem(place, format_path(fallback.at + path), message)


def fill_params(document: Document, flags: Layer) -> Document:
    """Returns the document as if the values of its `params` had been written in it."""
    jobs = document.data.get("jobs")
    positions = range(len(jobs)) if isinstance(jobs, list) else ()
    inner: list[KeyPath] = [("jobs", at, "params") for at in positions]
    for path in (*inner, ("defaults", "params")):
        if value_at(document.data, path):
            raise InputError(document.problem(path, "belong to the whole run. Move them to the top."))
    declared, given = document.data.get("params") or {}, flags.data.get("params", {})
    if not isinstance(declared, dict):
        raise InputError(document.problem(("params",), "must be a mapping of names to defaults, like {DAY: monday}."))
    cure = 'Declare it in the file, like "params: {NAME: default}".'
    problems = [
        flags.document.problem(("params", name), f"is not a parameter. {suggest(name, declared) if declared else cure}")
        for name in given
        if name not in declared
    ]
    problems += [
        document.problem(("params", name), f"has no default. Pass --param {name}=VALUE.")
        for name, default in declared.items()
        if name not in given and (default is None or isinstance(default, Blank))
    ]
    if not (declared or problems):
        return document
    settings = Layer.read({"params": declared | given}, document)
    if problems or settings.problems:
        raise InputError(*problems, *settings.problems)
    values = settings.data["params"]
    fields = {name: value for name, value in document.data.items() if name != "params"}

    def fill(value: str, path: KeyPath) -> str:
        if _is_shell_text(path) and (first := PLACEHOLDER.search(value)):
            cure = "Use a Dockerfile's build.args." if "build" in path else f'Write "${first[1].strip()}".'
            log.warning("%s", document.problem(path, f"is shell text, in which {first[0]} is not replaced. {cure}"))
            return value
        for name in names_in(value):
            if name not in values and not _takes_task_values(path):
                problems.append(document.problem(path, f'"{name[:60]}" is not a parameter. {suggest(name, values)}'))
        return filled(value, values)

    data = map_placeholders(fields, fill)
    if problems:
        raise InputError(*problems)
    return replace(document, data=data | {"params": values})


def _within_job(path: KeyPath) -> KeyPath:
    return path[2:] if path[0] == "jobs" else path[1:] if path[0] == "defaults" else path


def _takes_task_values(path: KeyPath) -> bool:
    field = _within_job(path)
    return field[:2] == ("reuse", "watch") or field[::2] == ("outputs", "publish")


def _is_shell_text(path: KeyPath) -> bool:
    field = _within_job(path)
    return field in (("command",), ("prepare",)) or field[:2] == ("build", "run")
