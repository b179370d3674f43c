"""`${{ NAME }}` stands for a parameter, and in a few fields also for one of a task's values."""

import re
from collections.abc import Mapping

PLACEHOLDER = re.compile(r"\$\{\{(.*?)\}\}")


def names_in(text: str) -> list[str]:
    return [name.strip() for name in PLACEHOLDER.findall(text)]


def filled(text: str, values: Mapping[str, str]) -> str:
    """A name that has no value stays as it is."""
    return PLACEHOLDER.sub(lambda found: values.get(found[1].strip(), found[0]), text)
