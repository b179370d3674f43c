"""Refuses the variables whose values would never reach the program."""

from gateway.plan.draft import Draft
from gateway.spec.job import NO_IMAGE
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
