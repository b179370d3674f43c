"""The last time that any of this user's commands asked a cluster, so that commands can share one answer."""

import json
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from gateway.util.files import write_whole


class Poll(NamedTuple):
    started_at: float
    finished_at: float
    trouble: str | None
    """It says why the controller gave no answer."""

    def counts_since(self, moment: float, interval: float) -> bool:
        if self.finished_at > time.time() + max(interval, 5):
            return False  # It was written by a host whose clock is ahead.
        # An answer is as old as its question, but a failure is news until the moment it came.
        return (self.finished_at if self.trouble else self.started_at) >= moment


def last_poll(home: Path, cluster: str) -> Poll | None:
    with suppress(OSError, ValueError, TypeError):
        return Poll(**json.loads(_file(home, cluster).read_text()))
    return None


def note_poll(home: Path, cluster: str, poll: Poll) -> None:
    with suppress(OSError):
        write_whole(_file(home, cluster), json.dumps(poll._asdict()))


def forget_polls(home: Path) -> None:
    """A database that was put back or rebuilt has not heard those answers."""
    for file in home.glob(".poll.*"):
        file.unlink(missing_ok=True)


def _file(home: Path, cluster: str) -> Path:
    return home / f".poll.{quote(cluster, safe='')}"
