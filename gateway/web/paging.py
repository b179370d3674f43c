"""Which rows of a long list a page shows."""

import math
from dataclasses import dataclass
from typing import Annotated

from fastapi import Query

PageNumber = Annotated[int, Query(alias="page", ge=1, le=10**9)]


@dataclass(frozen=True)
class Paging:
    wanted: int
    total: int
    size: int = 50

    @property
    def last(self) -> int:
        return max(1, math.ceil(self.total / self.size))

    @property
    def number(self) -> int:
        return min(self.wanted, self.last)

    @property
    def rows(self) -> slice:
        return slice((self.number - 1) * self.size, min(self.total, self.number * self.size))
