"""Brings a published status up to date, since its owner may not have run a command since the job was queued."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from typing import Any, TypeVar

from gateway.context import Context
from gateway.errors import SlurmUnavailableError
from gateway.lifecycle.attempts import INTERRUPTIONS
from gateway.lifecycle.evidence import Evidence, Missing, Outcome, Verdict
from gateway.lifecycle.judge import judge
from gateway.lifecycle.record import AttemptRecord, parse_record
from gateway.lifecycle.states import ON_NODES, State, has_ended
from gateway.lifecycle.sweep import count_states, sum_up
from gateway.sharing.folder import PublicJob
from gateway.sharing.status import END_OF_TIME, MOST_ATTEMPTS, AttemptStatus, UsageStatus
from gateway.slurm.commands import IDS_PER_CALL, CommandsBackend
from gateway.slurm.rows import AccountingRow, QueueRow
from gateway.store.history import outcome_from
from gateway.util.ids import job_of_part, part_name

_LARGEST_RECORD = 1 << 18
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


def as_it_stands(job: PublicJob, answer: Answer) -> PublicJob:
    """Without evidence a job is `stale`, never lost: a site may hide one user's jobs from another."""
    if job.status.state.ended:
        return job
    # Usage and cost were counted when the owner last looked.
    job = replace(job, status=job.status.model_copy(update={"usage": UsageStatus(), "tokens": None}))
    return _sweep(job, answer) if job.status.tasks else _single(job, answer)


def record_of(job: PublicJob) -> dict[int, AttemptRecord]:
    """Without its words, and without its lists of nodes, which can be written to expand without end."""
    text = (job.folder.read("record", _LARGEST_RECORD) or b"").decode(errors="replace")
    return {
        number: AttemptRecord(
            [
                replace(entry, fields=entry.fields | {"nodes": ""}, text="")
                for entry in attempt.entries
                if entry.time <= END_OF_TIME
            ]
        )
        for number, attempt in parse_record(text).items()
        if number <= MOST_ATTEMPTS
    }


def _single(job: PublicJob, answer: Answer) -> PublicJob:
    status, record = job.status, record_of(job)
    if not (answer.listed or answer.accounts or record):
        return replace(job, stale=True)
    attempts = tuple(outcome_from(vars(each) | {"number": number}) for number, each in enumerate(status.attempts, 1))
    known = Verdict(attempts or Verdict().attempts, status.slurm_state, status.estimated_start)
    stopped = record[max(record)].last("stopped") if record else None
    # A job that we cannot see in Slurm may be back in its queue.
    maybe_requeued = not answer.accounts and stopped is not None and stopped.reason in INTERRUPTIONS
    unlisted = Missing.ABSENT if answer.controller_answered and not maybe_requeued else Missing.UNASKED
    evidence = _evidence(job, next(iter(answer.listed), unlisted), answer.accounts, record)
    verdict = judge(known, evidence)
    if answer.listed or _has_ended(verdict):
        return _with_verdict(job, verdict)
    return replace(_with_verdict(job, judge(known, replace(evidence, controller=Missing.UNASKED))), stale=True)


def _sweep(job: PublicJob, answer: Answer) -> PublicJob:
    tasks, total = _judge_tasks(job, answer), sum((job.status.tasks or {}).values())
    waiting = next((each.current for each in tasks.values() if each.current.state is State.QUEUED), None)
    on_nodes = any(each.current.state in ON_NODES for each in tasks.values())
    complete = len(tasks) == total
    if not tasks or not (complete or waiting or on_nodes):
        return replace(job, stale=True)
    whole = sum_up(tasks, len(tasks), waiting or Outcome(1, State.QUEUED), cancelled=job.status.cancel_requested)
    counts = {State(state): count for state, count in count_states(tasks, len(tasks)).items()}
    return replace(_with_verdict(job, whole, attempts=[], tasks=counts), stale=not complete)


def _judge_tasks(job: PublicJob, answer: Answer) -> dict[int, Verdict]:
    """Those that Slurm can speak for, by their index in the sweep."""
    listed = {(row.slurm_id, index): row for row in answer.listed for index in row.tasks or ()}
    accounts: dict[tuple[str, int], list[AccountingRow]] = defaultdict(list)
    # The row for all waiting tasks may lag behind those that have started.
    for row in sorted(answer.accounts, key=lambda row: len(row.tasks or ()) > 1):
        # A task that exited 0 got over any kill in its steps.
        row = replace(row, step_out_of_memory=False) if row.state == "COMPLETED" else row
        for task in ((row.slurm_id, index) for index in row.tasks or ()):
            if len(row.tasks or ()) == 1 or (row.state != "PENDING" and task not in accounts and task not in listed):
                accounts[task].append(row)
    unlisted = Missing.ABSENT if answer.controller_answered else Missing.UNASKED
    first_of = {
        str(slurm_id): first for slurm_id, first in zip(job.status.slurm_ids, job.status.first_tasks, strict=False)
    }
    by_rows: dict[tuple[int, ...], Verdict] = {}
    verdicts = {}
    for task in listed.keys() | accounts.keys():
        live, rows = listed.get(task), accounts.get(task, [])
        # Thousands of waiting tasks share one row.
        if (key := (id(live), *map(id, rows))) not in by_rows:
            by_rows[key] = judge(Verdict(), _evidence(job, live or unlisted, rows, {}))
        if live or _has_ended(by_rows[key]):
            verdicts[first_of.get(task[0], 0) + task[1]] = by_rows[key]
    return verdicts


def _evidence(
    job: PublicJob, controller: QueueRow | Missing, accounts: Sequence[AccountingRow], record: dict[int, AttemptRecord]
) -> Evidence:
    accounting = accounts or Missing.UNASKED
    return Evidence(time.time(), job.folder.uid, controller, accounting, record, job.status.cancel_requested)


def _has_ended(verdict: Verdict) -> bool:
    return verdict.current.state.ended and verdict.current.state is not State.LOST


def _with_verdict(job: PublicJob, verdict: Verdict, **others: Any) -> PublicJob:
    status, current = job.status, verdict.current
    attempts = [_attempt_status(each) for each in verdict.attempts]
    changed_at = current.ended_at or current.started_at if current.state is not status.state else None
    update = {
        **{name: value for name, value in vars(attempts[-1]).items() if name != "worker"},
        "started_at": next((each.started_at for each in attempts if each.started_at), None),
        "state_changed_at": max(changed_at or 0, status.state_changed_at),
        "estimated_start": verdict.estimated_start,
        "slurm_state": verdict.slurm_state,
        "attempts": attempts,
        "usage": _usage(verdict),
    }
    return replace(job, status=status.model_copy(update=update | others))


def _attempt_status(outcome: Outcome) -> AttemptStatus:
    fields: dict[str, Any] = {name: getattr(outcome, name) for name in AttemptStatus.model_fields}
    fields["nodes"] = list(outcome.nodes)
    return AttemptStatus.model_construct(**fields)


def _usage(verdict: Verdict) -> UsageStatus:
    measured = [each for each in verdict.attempts if each.elapsed is not None]
    if not (measured and verdict.current.state.ended):
        return UsageStatus()
    return UsageStatus(
        elapsed_seconds=sum(each.elapsed or 0 for each in measured),
        cpu_seconds=round(sum(each.cpu_seconds or 0 for each in measured), 3),
        peak_memory_mb=max(each.peak_memory_mb or 0 for each in measured) or None,
    )
