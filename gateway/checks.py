"""What `doctor` reports. `--json` prints the same fields."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "warning", "failed", "skipped"]
    detail: str
    cure: str | None = None
    """Every failure and warning has one."""
