"""Values as a site file spells them, losing nothing when they are read back."""

import json
import re
from collections.abc import Mapping

from gateway.util.units import MB_PER_GB


def text(value: str) -> str:
    plain = re.fullmatch(r"\w[\w.+@/-]*", value, re.ASCII) and value.lower() != "null"
    return value if plain else json.dumps(value, ensure_ascii=False)


def number(value: float) -> str:
    return f"{value:.9f}".rstrip("0").rstrip(".")


def amount(name: str, value: int) -> str:
    if name == "timeout":
        minutes, seconds = divmod(value, 60)
        parts = {"d": minutes // 1440, "h": minutes // 60 % 24, "m": minutes % 60, "s": seconds}
        return "".join(f"{count}{unit}" for unit, count in parts.items() if count)
    if name in ("memory", "disk"):
        return f"{value}M" if value % MB_PER_GB else f"{value // MB_PER_GB}G"
    return str(value)


def amounts(values: Mapping[str, int]) -> dict[str, str]:
    return {name: amount(name, value) for name, value in values.items()}


def mapping(values: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{name}: {value}" for name, value in values.items()) + "}"


def rates(values: Mapping[str, float]) -> str:
    return mapping({name: number(rate) for name, rate in values.items() if rate} or {"cpu": "0"})
