"""What all of the dashboard's tabs share: one gateway, and one recent answer to each question for Slurm."""

import asyncio
import logging
import math
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Generic, TypeVar

from fastapi import Depends
from starlette.requests import HTTPConnection

from gateway.api import Gateway
from gateway.errors import GatewayError, InputError, Problem
from gateway.plan.draft import ClusterView
from gateway.plan.mounts import SYSTEM_FOLDERS
from gateway.plan.plan import Plan
from gateway.plan.planner import plan_run
from gateway.reporting.details import details
from gateway.results import JobDetail
from gateway.site.config import expand_path
from gateway.spec.request import RunRequest
from gateway.submission.planning import or_else, own_associations, view_cluster
from gateway.tracking.refresh import Ask, refresh
from gateway.web.ports import Ports

log = logging.getLogger("gateway")
T = TypeVar("T")

_POLL_SECONDS = 5
_SYNC_SECONDS = 60


class Recent(Generic[T]):
    """A value that is made at most once in `seconds`, and less often if making it is slow."""

    def __init__(self, make: Callable[[], T], seconds: float) -> None:
        self._make, self._seconds = make, seconds
        self._lock = threading.Lock()
        self._good_until = -math.inf
        self._answer: T | GatewayError

    def get(self) -> T:
        with self._lock:
            if (began := time.monotonic()) >= self._good_until:
                try:
                    self._answer = self._make()
                except GatewayError as error:
                    self._answer = error
                now = time.monotonic()
                self._good_until = now + max(self._seconds, min(4 * (now - began), _SYNC_SECONDS))
            if isinstance(self._answer, GatewayError):
                raise self._answer.with_traceback(None)
            return self._answer


class Board:
    def __init__(self, gateway: Gateway) -> None:
        self.gateway = gateway._polling_every(_POLL_SECONDS)
        self.context = context = self.gateway._context
        self.config = context.config
        self.base = Path.home() if str(Path.cwd()) in SYSTEM_FOLDERS else Path.cwd()
        self.ports = Ports(context)
        self.trouble = Recent(lambda: refresh(context, ask=Ask.IF_UNSETTLED), 1)
        self.queues = Recent(self.gateway.queues, 10)
        self.balance = Recent(self.gateway.balance, 30)
        self.associations = Recent(lambda: own_associations(context), 30)
        self._cluster = Recent(lambda: or_else(lambda: view_cluster(context), ClusterView()), 60)

    def jobs(self, *references: str) -> list[JobDetail]:
        return details(self.context, self.context.resolve(references), self.trouble.get())

    def job(self, reference: str) -> JobDetail:
        (job,) = self.jobs(self.job_id(reference))
        return job

    def job_id(self, reference: str) -> str:
        return self.gateway._ids(reference)[0]

    def base_folder(self, given: str) -> Path:
        folder = expand_path(given.strip().replace("\0", "?"), self.base)
        if not os.path.isdir(folder):
            raise InputError(Problem("", "folder", f"{folder} is not a folder that you can open. Check the path."))
        return folder

    def plan(self, request: RunRequest) -> list[Plan]:
        """As `submit` would, but from what Slurm said a moment ago."""
        cluster = self._cluster.get()
        cluster.for_real, cluster.find_jobs = True, lambda reference: self.context.resolve([reference])
        return plan_run(request, self.config, cluster, quiet=True)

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
