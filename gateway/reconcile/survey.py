"""One look at a cluster: at most one squeue and one sacct, however many jobs there are."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, zip_longest
from typing import TypeVar

from gateway.errors import SlurmUnavailableError
from gateway.lifecycle.evidence import Missing
from gateway.lifecycle.states import WAITING, Reason, has_ended, pending_reason
from gateway.slurm.accounts import MAY_NEVER_FIT
from gateway.slurm.backend import Slurm
from gateway.slurm.commands import IDS_PER_CALL, CommandsBackend
from gateway.slurm.rows import AccountingRow, QueueRow
from gateway.store.tables import JobRow
from gateway.util.ids import job_of_part, part_number

Row = TypeVar("Row", QueueRow, AccountingRow)


@dataclass
class TaskRows:
    live: QueueRow | None = None
    accounts: list[AccountingRow] = field(default_factory=list)


@dataclass
class Survey:
    """An empty one stands for not having asked."""

    listing: dict[str, list[QueueRow]] = field(default_factory=lambda: defaultdict(list))
    unlisted: Missing = Missing.UNASKED
    trouble: str | None = None
    excesses: dict[str, str] = field(default_factory=dict)
    """It says by Slurm id how a waiting job alone is above its limit."""
    _accounts: dict[str, list[AccountingRow] | Missing] = field(default_factory=dict)

    @property
    def answered(self) -> bool:
        return self.unlisted is Missing.ABSENT

    def ask_controller(self, fetch: Callable[[], Iterable[QueueRow]]) -> None:
        try:
            rows = fetch()
        except SlurmUnavailableError as error:
            self.unlisted = Missing.UNAVAILABLE
            self.trouble = str(error)
            return
        self.unlisted = Missing.ABSENT
        for row in rows:
            self.listing[job_of_part(row.name)].append(row)

    def ask_accounting(self, slurm: Slurm, jobs: Sequence[JobRow]) -> None:
        """Asks only about jobs of which an attempt may have ended. Those with no known end come first."""
        wanted = sorted(filter(self._may_have_accounts, jobs), key=lambda job: job.confirmed)[:IDS_PER_CALL]
        self._fetch_accounts(wanted, lambda: slurm.accounting([each for job in wanted for each in job.slurm_ids]))

    def ask_about_limits(self, slurm: Slurm, jobs: Sequence[JobRow]) -> None:
        """Asks once when a job meets a limit, and again only while it is above it."""
        waiting = (job for job in jobs if {job.state, *(job.tasks or ())} <= set(WAITING))
        slurm_ids = [
            row.slurm_id
            for job in waiting
            for row in self.rows_of(job)
            if MAY_NEVER_FIT.search(row.reason) and pending_reason(row.reason) is Reason.LIMIT
            if job.reason != Reason.LIMIT or row.reason not in str(job.message)
        ]
        with suppress(SlurmUnavailableError):
            self.excesses = slurm.excesses(slurm_ids) if slurm_ids else {}

    def ask_about_others(self, slurm: CommandsBackend, jobs: Sequence[JobRow], uids: Mapping[str, int]) -> None:
        """Asks both sources about other users' jobs. `uids` has the owner of each, by job id."""

        def of_owners(by_user: Mapping[int, Sequence[Row]]) -> list[Row]:
            """Anyone can give a Slurm job any name, so a row counts only for a job of the same user."""
            return [row for uid, rows in by_user.items() for row in rows if uids.get(job_of_part(row.name)) == uid]

        # squeue refuses a uid that has no name.
        named = {uids[job.id] for job in jobs if job.user != str(uids[job.id])}
        self.ask_controller(lambda: of_owners(slurm.jobs_of(named)))
        wanted = list(filter(self._may_have_accounts, jobs))
        self._fetch_accounts(wanted, lambda: of_owners(slurm.accounting_by_user(_fair_share(wanted))))

    def _fetch_accounts(self, wanted: Sequence[JobRow], fetch: Callable[[], Iterable[AccountingRow]]) -> None:
        try:
            rows = fetch() if wanted else ()
        except SlurmUnavailableError:
            self._accounts = {job.id: Missing.UNAVAILABLE for job in wanted}
            return
        grouped = defaultdict(list)
        for row in sorted(rows, key=lambda row: row.submit or 0):
            grouped[job_of_part(row.name)].append(row)
        self._accounts = {
            job.id: [row for row in grouped[job.id] if job.owns(row.slurm_id, row.name)] or Missing.ABSENT
            for job in wanted
        }

    def note_cancelled(self, slurm_ids: Collection[str]) -> None:
        """A waiting job is gone as soon as scancel returns, so there is no need to ask again."""
        for rows in self.listing.values() if slurm_ids else ():
            for position, row in enumerate(rows):
                if row.slurm_id in slurm_ids and row.state == "PENDING" and row.reason.startswith("Dependency"):
                    rows[position] = replace(row, state="CANCELLED", start=None, end=None)

    def rows_of(self, job: JobRow) -> list[QueueRow]:
        return [row for row in self.listing.get(job.id, ()) if job.owns(row.slurm_id, row.name)]

    def controller(self, job: JobRow) -> QueueRow | Missing:
        return next(iter(self.rows_of(job)), self.unlisted)

    def accounting(self, job: JobRow) -> Sequence[AccountingRow] | Missing:
        return self._accounts.get(job.id, Missing.UNASKED)

    def tasks(self, job: JobRow, started: Collection[int] = ()) -> dict[int, TaskRows]:
        """Returns the tasks of a sweep that Slurm speaks of, by index. `started` are known to have run."""
        first_of = job.layout.first_task
        tasks: dict[int, TaskRows] = defaultdict(TaskRows)
        for live in self.rows_of(job):
            for offset in live.tasks or ():
                tasks[first_of(part_number(live.name)) + offset].live = live
        accounts = self.accounting(job)
        for row in () if isinstance(accounts, Missing) else sorted(accounts, key=lambda row: len(row.tasks or ()) > 1):
            for index in (first_of(part_number(row.name)) + offset for offset in row.tasks or ()):
                task = tasks[index]
                # The one row for all waiting tasks may lag behind those that have started.
                has_run = index in started or task.accounts or (task.live and task.live.nodes)
                if len(row.tasks or ()) == 1 or not (has_run or row.state == "PENDING"):
                    task.accounts.append(row)
        return tasks

    def whole_parts(self, job: JobRow) -> set[int]:
        """Returns the arrays of which Slurm would name every task not removed: listed, or ended in accounting."""
        accounts = () if isinstance(found := self.accounting(job), Missing) else found
        ended = {row.name for row in accounts} - {row.name for row in accounts if not row.end}
        return {part_number(name) for name in ended | {row.name for row in self.rows_of(job)}}

    def _may_have_accounts(self, job: JobRow) -> bool:
        rows = self.rows_of(job)
        some_left = sum(len(row.tasks or "1") for row in rows) < (job.layout.packers or job.size)
        return bool(job.slurm_ids) and (some_left or any(has_ended(row.state) or row.restarts for row in rows))


def _fair_share(jobs: Iterable[JobRow]) -> list[str]:
    """Takes as many Slurm ids as fit one call, from each owner in turn, so that none can crowd the others out."""
    by_owner: dict[str, list[str]] = defaultdict(list)
    for job in jobs:
        if len(ids := by_owner[job.user]) < IDS_PER_CALL:
            ids += job.slurm_ids[:IDS_PER_CALL]
    return list(dict.fromkeys(filter(None, chain.from_iterable(zip_longest(*by_owner.values())))))[:IDS_PER_CALL]
