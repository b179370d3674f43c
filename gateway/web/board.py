"""What all of the dashboard's tabs share: one gateway, and one recent answer to each question for Slurm."""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Generic, TypeVar

from fastapi import Depends
from starlette.requests import HTTPConnection

from gateway.errors import GatewayError, SlurmUnavailableError, log
from gateway.front_end.dashboard import DashboardGateway
from gateway.results import JobDetail, Jobs
from gateway.web.ports import Ports
from gateway.web.submissions import Submissions

T = TypeVar("T")

_POLL_SECONDS = 5
_SYNC_SECONDS = 60


class Recent(Generic[T]):
    """Calls `make` at most once in `seconds`, and less often if it is slow. Other calls get its last answer."""

    def __init__(self, make: Callable[[], T], seconds: float) -> None:
        self._make, self._seconds = make, seconds
        self._lock = threading.Lock()
        self._good_until = -math.inf
        self._answer: T | GatewayError

    def __call__(self, *, if_unavailable: T | None = None) -> T:
        with self._lock:
            if (began := time.monotonic()) >= self._good_until:
                try:
                    self._answer = self._make()
                except GatewayError as error:
                    self._answer = error
                now = time.monotonic()
                self._good_until = now + max(self._seconds, min(4 * (now - began), _SYNC_SECONDS))
            if isinstance(self._answer, SlurmUnavailableError) and if_unavailable is not None:
                return if_unavailable
            if isinstance(self._answer, GatewayError):
                raise self._answer.with_traceback(None)
            return self._answer


class Board:
    def __init__(self) -> None:
        self.gateway = gateway = DashboardGateway(min_poll_interval=_POLL_SECONDS)
        self.base = gateway.base_folder("", Path.cwd())
        self.ports = Ports(gateway)
        self.submissions = Submissions()
        self.refresh = Recent(gateway.refresh, 1)
        self.queues = Recent(gateway.queues, 10)
        self.balance = Recent(gateway.balance, 30)

    def jobs(self, jobs: Jobs) -> list[JobDetail]:
        return self.gateway.recorded(jobs, self.refresh())

    def job(self, reference: str) -> JobDetail:
        return self.jobs(reference)[0]

    async def keep_in_sync(self) -> None:
        """Sends alerts, and submits what a limit held back."""
        told = None
        while True:
            try:
                await asyncio.to_thread(self.gateway.sync)
            except GatewayError as error:
                if str(error) != told:
                    log.warning("%s", told := str(error))
            await asyncio.sleep(_SYNC_SECONDS)


def _board_of(connection: HTTPConnection) -> Board:
    board: Board = connection.app.state.board
    return board


TheBoard = Annotated[Board, Depends(_board_of)]
