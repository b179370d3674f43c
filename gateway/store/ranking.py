"""Ranks more groups than fit in memory, in a temporary database."""

import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import Any


def ranked_groups(rows: Iterable[Sequence[Any]], summed: int, kept: int, limit: int) -> list[Sequence[Any]]:
    """A row has its group, the amount to rank by, one that breaks ties, more to be `summed`, and more to be `kept`.

    A group has its name, its count of rows and its sums, and then the largest amount with what is kept of that row.
    """
    amounts, others = ["first", "second", *(f"sum{at}" for at in range(summed))], [f"kept{at}" for at in range(kept)]
    columns = ["name", *amounts, *others]
    # Beside max(), SQLite takes plain columns from the row that has the maximum.
    wanted = ", ".join(["name", "count(*)", *(f"sum({name})" for name in amounts), "max(first)", *others])
    with closing(sqlite3.connect("")) as table:
        table.execute(f"CREATE TABLE member ({', '.join(columns)})")
        table.executemany(f"INSERT INTO member VALUES ({', '.join('?' * len(columns))})", rows)
        order = "ORDER BY total(first) DESC, sum(second) DESC, name LIMIT ?"
        return list(table.execute(f"SELECT {wanted} FROM member GROUP BY name {order}", [limit or -1]))
