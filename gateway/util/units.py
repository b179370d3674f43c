"""Sizes and durations, as people write them."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from typing import Literal

MB_PER_GB = 1024
_MB_PER_UNIT: dict[str, Fraction | int] = {"k": Fraction(1, 1024), "m": 1, "g": 1024, "t": 1024**2, "p": 1024**3}
_LARGEST_MB = 1024**4
_LONGEST_SECONDS = 3650 * 86400
_NUMBER = r"(?:[0-9]{1,15}(?:\.[0-9]{1,15})?|\.[0-9]{1,15})"
_SIZE = re.compile(rf"({_NUMBER})\s*(?:([kmgtp])i?b?)?")
_CLOCK = re.compile(r"(?:([0-9]{1,6})-)?([0-9]{1,6}):([0-5][0-9]):([0-5][0-9])")
_DURATION_PART = re.compile(rf"\s*({_NUMBER})\s*([a-z]+)")
_SECONDS_PER_UNIT = {
    name: seconds
    for seconds, names in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for name in names.split()
}


def parse_size(text: str) -> int:
    """Returns megabytes, rounded up. Every unit counts in powers of 1024, and a bare number is megabytes."""
    match = _SIZE.fullmatch(text.strip().lower())
    if not match:
        raise ValueError(f'"{text[:40]}" is not a size. Write it like 512M, 4G or 1.5GiB.')
    megabytes = math.ceil(Fraction(match[1]) * _MB_PER_UNIT[match[2] or "m"])
    if not 0 < megabytes <= _LARGEST_MB:
        raise ValueError(f'"{text}" is out of range. Give a size above zero, like 4G.')
    return megabytes


def parse_duration(text: str, *, bare_seconds: bool = False) -> int:
    """Returns seconds, rounded up. A number with no unit is accepted only with `bare_seconds`."""
    seconds = _seconds(text.strip().lower()[:100], bare_seconds)
    if seconds > _LONGEST_SECONDS:
        raise ValueError(f'"{text[:40]}" is more than ten years. Give a shorter time, like 12h.')
    return math.ceil(seconds)


def _seconds(text: str, bare_seconds: bool) -> Fraction:
    if re.fullmatch(_NUMBER, text):
        if bare_seconds or not Fraction(text):
            return Fraction(text)
        raise ValueError(f'"{text}" needs a unit. Write {text}s, {text}m or {text}h.')
    if clock := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds = (int(part or 0) for part in clock.groups())
        return Fraction(((days * 24 + hours) * 60 + minutes) * 60 + seconds)
    if pair := re.fullmatch(r"([0-9]+):([0-9]+)", text):
        raise ValueError(f'"{text}" is ambiguous. Write {pair[1]}h{pair[2]}m or {pair[1]}m{pair[2]}s.')
    parts = _DURATION_PART.findall(text)
    if not parts or _DURATION_PART.sub("", text) or any(unit not in _SECONDS_PER_UNIT for _, unit in parts):
        raise ValueError(f'"{text[:40]}" is not a duration. Write it like 90m, 1h30m, 12:00:00 or 2-00:00:00.')
    return sum((Fraction(number) * _SECONDS_PER_UNIT[unit] for number, unit in parts), Fraction())


def parse_slurm_time(text: str) -> int | None:
    """Returns seconds, or None for no limit. In Slurm's forms a bare number is minutes."""
    if text.upper() in ("INFINITE", "UNLIMITED", "-1"):
        return None
    if not (found := re.fullmatch(r"(?:([0-9]{1,4})-)?([0-9]{1,7}(?::[0-9]{1,7}){0,2})", text)):
        raise ValueError(f'"{text[:40]}" is not a time. Write it like 15 (minutes), 2:30:00 or 1-12.')
    parts = [int(part) for part in found[2].split(":")]
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    seconds = int(found[1] or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False))
    return min(seconds, _LONGEST_SECONDS) or None


def parse_slurm_size(text: str) -> int | Literal["all"]:
    return "all" if re.fullmatch("0+[kmgt]?b?", text.lower()) else parse_size(text)


def as_seconds(duration: float | timedelta | str) -> float:
    """Takes a duration from a Python caller. Text needs a unit."""
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    return parse_duration(duration) if isinstance(duration, str) else duration


def parse_since(text: str) -> datetime:
    """Reads a date, or a time that long ago."""
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text).astimezone()
    try:
        return datetime.now(UTC) - timedelta(seconds=parse_duration(text))
    except ValueError:
        raise ValueError(f'"{text}" is neither a date nor a duration. Write it like 2030-01-31 or 2d.') from None


def format_bytes(count: int) -> str:
    if count >= 1024**2:
        return format_size(count / 1024**2)
    return f"{round(count / 1024)}K" if count >= 1024 else f"{count}B"


def format_size(megabytes: float) -> str:
    for unit, factor in (("T", 1024**2), ("G", MB_PER_GB)):
        if megabytes >= factor:
            return f"{round(megabytes / factor, 2):g}{unit}"
    return f"{round(megabytes)}M"


def format_duration(seconds: float) -> str:
    """Shows the two largest units, like 1h30m."""
    rest = max(0, round(seconds))
    parts: list[str] = []
    for unit in "dhms":
        count, rest = divmod(rest, _SECONDS_PER_UNIT[unit])
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2]) or "0s"


def format_amount(amount: float) -> str:
    """Shows tokens or hours with two decimals, or two digits of a smaller amount."""
    decimals = min(6, max(2, 1 - math.floor(math.log10(abs(amount))))) if amount else 2
    return f"{amount:,.{decimals}f}".rstrip("0").rstrip(".")


def format_gpus(amount: float, kind: str | None = None) -> str:
    noun = f"{kind} GPU" if kind else "GPU"
    return f"{amount:g} {noun}" if 0 < amount < 1 else count_of(int(amount), noun)


def format_tokens(amount: float) -> str:
    return f"{(number := format_amount(amount))} token{'' if number == '1' else 's'}"


def count_of(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
