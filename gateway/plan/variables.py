"""Refuses the variables whose values would never reach the program."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from gateway.errors import InputError, Problem
from gateway.plan.draft import Draft
from gateway.spec.document import read_bytes
from gateway.spec.job import NO_IMAGE
from gateway.spec.matrix import Table
from gateway.spec.variables import PROMPTS, why_it_cannot_arrive


def check_names(draft: Draft) -> None:
    """What a recorded job had is let through, since a retry or a clone cannot rename it."""
    spec, request = draft.spec, draft.request
    environment = [name for name in spec.environment if name not in PROMPTS]  # They serve "gateway shell".
    fields = {"environment": environment, "params": spec.params, "secrets": spec.secrets, "matrix": draft.matrix}
    for field, names in fields.items():
        for name in names:
            fault = why_it_cannot_arrive(name, in_container=spec.image != NO_IMAGE)
            if fault and not (request.is_recorded and request.own.sets((field, name))):
                draft.refuse((field, name), fault)


def check_heading(draft: Draft, table: Table) -> None:
    """A heading that could be a value has to be a variable that the job uses, or a list would lose its first task."""
    name = next(iter(table))
    if table.doubtful_heading and not any(re.search(rf"\b{name}\b", text) for text in _texts_of(draft)):
        cause = f"{name[:60]} could be the first value, since the job names no such variable"
        cure = (
            'Start the table with a heading, like "SAMPLE". '
            f'If the program reads ${name[:60]} itself, say so with "environment: {{COLUMN: {name[:60]}}}".'
        )
        draft.problems.append(Problem(f"{table.path}:{table.doubtful_heading}", "", f"{cause}. {cure}"))


def _texts_of(draft: Draft) -> Iterator[str]:
    """Yields what the job runs, and the scripts that this names."""
    spec = draft.spec
    texts = [*spec.args, *spec.environment.values()]
    for command in (spec.command, spec.prepare):
        texts += [command] if isinstance(command, str) else command or []
    yield from texts
    yield from (content.decode(errors="replace") for content in draft.request.files.values())
    for word in re.findall(r"[\w./-]+", " ".join(texts)):
        if word.endswith((".py", ".sh", ".R", ".r", ".pl", ".jl")) and os.path.isfile(draft.base / word):
            with suppress(InputError):
                yield read_bytes(draft.base / word).decode(errors="replace")
