"""Constraints on the features of nodes, as sbatch reads them."""

import re
from collections.abc import Collection, Iterator

_FEATURE = r"[^&|,()\[\]*\s]+"


def features_in(constraint: str) -> list[str]:
    return list(dict.fromkeys(re.findall(_FEATURE, re.sub(r"\*\d+", "", constraint))))


def satisfies(features: Collection[str], constraint: str) -> bool:
    """Brackets and counts speak of several nodes together, so under them any node may take part."""
    if re.search(r"[\[*]", constraint):
        return True
    return _evaluate(iter(re.findall(rf"{_FEATURE}|[&|,()]", constraint)), features)


def _evaluate(tokens: Iterator[str], features: Collection[str]) -> bool:
    """Goes from left to right, as Slurm does: & binds no tighter than |."""
    result, operator = True, "&"
    for token in tokens:
        if token == ")":
            break
        if token in ("&", ",", "|"):
            operator = token
            continue
        value = _evaluate(tokens, features) if token == "(" else token in features
        result = (result or value) if operator == "|" else (result and value)
    return result
