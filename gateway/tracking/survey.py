"""One look at a cluster: at most one squeue and one sacct, however many jobs there are."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from gateway.errors import SlurmUnavailableError
from gateway.lifecycle.evidence import Missing
from gateway.lifecycle.states import has_ended
from gateway.slurm.backend import Slurm
from gateway.slurm.commands import IDS_PER_CALL
from gateway.slurm.rows import AccountingRow, QueueRow
from gateway.store.tables import JobRow
from gateway.util.ids import job_of_part


@dataclass
class Survey:
    """Empty, it stands for not having asked."""

    listing: dict[str, list[QueueRow]] = field(default_factory=lambda: defaultdict(list))
    """By job id."""
    unlisted: Missing = Missing.UNASKED
    trouble: str | None = None
    _accounts: dict[str, list[AccountingRow] | Missing] = field(default_factory=dict)

    @property
    def answered(self) -> bool:
        return self.unlisted is Missing.ABSENT

    def ask_controller(self, slurm: Slurm) -> None:
        try:
            rows = slurm.jobs()
        except SlurmUnavailableError as error:
            self.unlisted, self.trouble = Missing.UNAVAILABLE, str(error)
            return
        self.unlisted = Missing.ABSENT
        for row in rows:
            self.listing[job_of_part(row.name)].append(row)

    def ask_accounting(self, slurm: Slurm, jobs: Sequence[JobRow]) -> None:
        """Only about jobs of which an attempt may have ended; those with no known end come first."""
        wanted = sorted(filter(self._may_have_accounts, jobs), key=lambda job: job.confirmed)[:IDS_PER_CALL]
        if not wanted:
            return
        try:
            rows = slurm.accounting([slurm_id for job in wanted for slurm_id in job.slurm_ids])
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

    def _may_have_accounts(self, job: JobRow) -> bool:
        rows = self.rows_of(job)
        some_left = sum(len(row.tasks or "1") for row in rows) < job.size
        return bool(job.slurm_ids) and (some_left or any(has_ended(row.state) or row.restarts for row in rows))
