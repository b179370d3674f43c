"""Parsers for Slurm's notations. None of them raises on a value it does not know."""

import re
import time
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from itertools import chain, groupby, islice, product

_MB_PER_SUFFIX = {"K": 1 / 1024, "M": 1, "G": 1024, "T": 1024**2, "P": 1024**3}
_MOST_EXPANDED = 4_000_001
_MOST_NODES = 100_000
_FEATURE = r"[^&|,()\[\]*\s]+"


def number(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]{1,20}", text) else None


def moment(text: str) -> int | None:
    return number(text) or None


def reason(state: str, given: str | None, has_dependency: bool, eligible_at: int | None) -> str:
    """Slurm gives no reason between a job's release and its scheduler's next pass. This is what that pass will find."""
    if given not in (None, "", "None"):
        return str(given)
    if state == "PENDING" and has_dependency:
        return "Dependency"
    return "BeginTime" if state == "PENDING" and (eligible_at or 0) > time.time() else ""


def seconds(text: str) -> float | None:
    """Reads [DAYS-][HOURS:]MINUTES:SECONDS[.FRACTION], and returns None for UNLIMITED and the like."""
    match = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+(?:\.\d+)?)", text)
    if not match:
        return None
    days, hours, minutes, rest = (float(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + rest


def time_limit(text: str) -> int | None:
    return int(seconds(text) or 0) or None


def megabytes(text: str, bare: float = 1 / 1024**2) -> float | None:
    """`bare` is the megabytes that a number with no suffix counts; by default it counts bytes."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)([KMGTP]?)", text)
    return float(match[1]) * _MB_PER_SUFFIX.get(match[2], bare) if match else None


def exit_status(text: str) -> tuple[int | None, int | None]:
    """Reads CODE:SIGNAL, or the raw wait status that older releases print."""
    if match := re.fullmatch(r"(\d+):(\d+)", text):
        return int(match[1]), int(match[2]) or None
    status = number(text)
    return (None, None) if status is None else (status >> 8 & 0xFF, status & 0x7F or None)


def indexes(text: str) -> tuple[int, ...] | None:
    """Returns the tasks in `3`, `[4-9%2]` or `1,5-11:3`, or None for a job that is no array."""
    found = spans(text)
    return tuple(chain.from_iterable(found)) if found and sum(map(len, found[:-1])) <= _MOST_EXPANDED else None


def spans(text: str) -> list[range]:
    """Returns what `indexes` does, without spelling each one out."""
    found = []
    for part in text.strip("[]").partition("%")[0].split(","):
        if not (match := re.fullmatch(r"(\d{1,7})(?:-(\d{1,7})(?::([1-9]\d{0,6}))?)?", part)):
            return []
        found.append(range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)))
    return found


@lru_cache(maxsize=256)  # Each task of a sweep names its node, and they then share the name.
def hostnames(text: str) -> tuple[str, ...]:
    """Expands `n[01-03,7],gpu1` here, since `scontrol show hostnames` would cost a call per job."""
    if text in ("", "(null)", "None", "None assigned", "n/a"):
        return ()
    names: list[str] = []
    for pattern in re.findall(r"(?:[^,\s\[\]]|\[[^\]]*\])+", text):
        pieces = re.split(r"\[([^\]]*)\]", pattern)
        choices = [_numbered(piece) if position % 2 else [piece] for position, piece in enumerate(pieces)]
        names.extend(map("".join, islice(product(*choices), _MOST_NODES - len(names))))
    return tuple(names)


def _numbered(ranges: str) -> list[str]:
    found: list[str] = []
    for part in ranges.split(","):
        if match := re.fullmatch(r"(\d{1,6})-(\d{1,6})", part):
            found.extend(str(index).zfill(len(match[1])) for index in range(int(match[1]), int(match[2]) + 1))
        else:
            found.append(part)
    return found


def ranges(numbers: Iterable[int]) -> str:
    """This is the reverse of `indexes`."""
    runs = ([each for _, each in run] for _, run in groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def resources(text: str) -> dict[str, float]:
    """Reads a TRES list such as `cpu=2,mem=4G,gres/gpu=1`, with sizes in megabytes."""
    pairs = (item.partition("=") for item in text.split(","))
    return {name: amount for name, _, value in pairs if (amount := megabytes(value, bare=1)) is not None}


def billing_weights(text: str) -> dict[str, float]:
    """Gives the weight of memory per megabyte. `Mem=0.25G` means 0.25 per gigabyte."""
    weights = {}
    for name, weight, suffix in re.findall(r"([^,=]+)=(\d*\.?\d+)([KMGTP]?)", text.upper()):
        weights[name.lower()] = float(weight) / _MB_PER_SUFFIX.get(suffix, 1)
    return weights


def gpus(text: str) -> dict[str, int]:
    """Returns the GPUs in a Gres list such as `gpu:a100:2(S:0-1),shard:8`, by type."""
    counts: dict[str, int] = {}
    for item in re.sub(r"\([^)]*\)", "", text).split(","):
        if match := re.fullmatch(r"(?:gres[/:])?gpu(?::([^:]*))?(?::no_consume)?:(\d+)", item):
            counts[match[1] or ""] = counts.get(match[1] or "", 0) + int(match[2])
    return counts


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
