"""What Slurm says of other users' jobs: at most one squeue and one sacct, however many jobs and owners there are."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import TypeVar

from gateway.errors import SlurmUnavailableError
from gateway.ids import job_of_part, part_name
from gateway.lifecycle.states import has_ended
from gateway.operations.context import Context
from gateway.public.catalogue import PublicJob
from gateway.slurm.commands import IDS_PER_CALL, CommandsBackend
from gateway.slurm.rows import AccountingRow, QueueRow

Row = TypeVar("Row", QueueRow, AccountingRow)


@dataclass(frozen=True)
class Answer:
    """About one job. Empty, it stands for not having asked."""

    controller_answered: bool = False
    listed: Sequence[QueueRow] = ()
    accounts: Sequence[AccountingRow] = ()


def ask_slurm(context: Context, jobs: Iterable[PublicJob]) -> dict[str, Answer]:
    """By job id."""
    here = [
        job
        for job in jobs
        if any(job.status.slurm_ids) and not job.status.routed and job.status.cluster == context.cluster_if_known
    ]
    if not here:
        return {}
    slurm = CommandsBackend(context.tools)
    try:
        # squeue refuses a uid that has no name.
        owners = {job.folder.uid for job in here if job.status.user != str(job.folder.uid)}
        listed, answered = _matched(here, slurm.jobs_of(owners)), True
    except SlurmUnavailableError:
        listed, answered = defaultdict(list), False
    wanted = _fair_share(job for job in here if _may_have_accounts(job, listed[job.status.id]))
    try:
        accounts = _matched(here, slurm.accounting_by_user(wanted))
    except SlurmUnavailableError:
        accounts = defaultdict(list)
    return {
        job_id: Answer(answered, listed[job_id], sorted(accounts[job_id], key=lambda row: row.submit or 0))
        for job_id in (job.status.id for job in here)
    }


def _matched(jobs: Sequence[PublicJob], by_user: Mapping[int, Sequence[Row]]) -> dict[str, list[Row]]:
    """Anyone can give a Slurm job any name, and Slurm reuses ids, so user, id and name must all agree."""
    by_id = {job.status.id: job for job in jobs}
    found: dict[str, list[Row]] = defaultdict(list)
    for uid, rows in by_user.items():
        for row in rows:
            job = by_id.get(job_of_part(row.name))
            if job is None or job.folder.uid != uid or not row.slurm_id.isdecimal():
                continue
            status, slurm_id = job.status, int(row.slurm_id)
            if slurm_id in status.slurm_ids and row.name == part_name(status.id, status.slurm_ids.index(slurm_id)):
                found[status.id].append(row)
    return found


def _may_have_accounts(job: PublicJob, listed: Sequence[QueueRow]) -> bool:
    size = sum(job.status.tasks.values()) if job.status.tasks else 1
    some_left = sum(len(row.tasks or "1") for row in listed) < size
    return some_left or any(has_ended(row.state) or row.restarts for row in listed)


def _fair_share(jobs: Iterable[PublicJob]) -> list[str]:
    """As many ids as one call takes, from each owner in turn, so that none can crowd the others out."""
    by_owner: dict[int, list[int]] = defaultdict(list)
    for job in jobs:
        if len(ids := by_owner[job.folder.uid]) < IDS_PER_CALL:
            ids += job.status.slurm_ids[:IDS_PER_CALL]
    in_turns = dict.fromkeys(filter(None, chain.from_iterable(zip_longest(*by_owner.values()))))
    return [str(slurm_id) for slurm_id in in_turns][:IDS_PER_CALL]
