"""Brings a schedule's record up to date with the clock, its file and its runs. It submits nothing."""

import time
from contextlib import suppress
from itertools import islice, takewhile
from pathlib import Path

from gateway.context import Context
from gateway.errors import InputError
from gateway.lifecycle.states import State
from gateway.reporting.details import describe_runs
from gateway.spec.request import RunRequest, read_request
from gateway.store import queries
from gateway.store.schedules import SKIPPED, ScheduleRecord, Schedules, UnknownScheduleError
from gateway.util.files import sha256_of

MOST_WAITING = 10_000
# Under `missed: none`. Cron comes every five minutes, but scrontab may have to wait for a node.
_ON_TIME = 3600


def bring_up_to_date(context: Context, record: ScheduleRecord) -> None:
    """Slots that have passed count by the old settings, so that an edit never runs a night twice."""
    note_runs(context, record)
    _note_due(record)
    with suppress(InputError, OSError):  # Its next slot says so.
        if (digest := sha256_of(record.file)) != record.digest:
            record.digest, record.retry_at = digest, 0
            take_settings(context, record, request_for(record))
    if not record.paused:
        skip(record, _missed(record))


def _note_due(record: ScheduleRecord) -> None:
    schedule = record.schedule
    now = schedule.clock_at(time.time())
    passed = takewhile(lambda slot: slot <= now, schedule.slots_after(record.seen_until))
    new = list(islice(passed, MOST_WAITING))
    record.due += [slot for slot in new if slot >= (schedule.start or "") and slot not in record.done]
    record.seen_until = new[-1] if len(new) == MOST_WAITING else max(now, record.seen_until)


def _missed(record: ScheduleRecord) -> list[str]:
    schedule = record.schedule
    if schedule.missed == "all" or not record.due:
        return []
    age = time.time() - schedule.moment_of(record.due[-1]).timestamp()
    return record.due if schedule.missed == "none" and age > (schedule.late_after or _ON_TIME) else record.due[:-1]


def skip(record: ScheduleRecord, slots: list[str]) -> None:
    asked_for = set(record.backfill)
    record.settle({slot: (None, SKIPPED) for slot in slots if slot not in asked_for})


def request_for(record: ScheduleRecord, slot: str | None = None) -> RunRequest:
    """The run keeps the schedule's name, by which the next slot finds it."""
    overrides = {"name": record.name} | ({"cluster": record.routed_to} if record.routed_to else {})
    request = read_request(record.file, overrides, Path(record.base), slot=slot or record.seen_until)
    if request.schedule is None:
        cure = f'Put it back, or end it with "gateway schedule remove {record.name}".'
        raise InputError.at(record.file, f"no longer has a schedule. {cure}")
    return request


def take_settings(context: Context, record: ScheduleRecord, request: RunRequest) -> None:
    """Whom to tell is kept too, for when the file cannot be read."""
    assert request.schedule
    record.settings = request.schedule.model_dump()
    of_jobs = (each.get("notify") for each in (*(job.data for job in request.jobs), context.config.personal.data))
    notify = request.notify.model_dump() if request.notify else next(filter(None, of_jobs), {})
    record.notify = notify or (record.notify if request.all_problems else {})


def note_runs(context: Context, record: ScheduleRecord, *, ended_too: bool = False) -> None:
    """A command may have been killed after it submitted a slot. Its run is then found by the key.

    `ended_too` also looks at the runs that did not succeed, which may have been retried.
    """
    slots = {record.key_of(slot): slot for slot in record.waiting}
    with context.database.transaction() as session:
        found = queries.runs_with_keys(session, record.cluster, slots)
        record.settle({slots[str(run.key)]: (run.id, State.CREATED.value) for run in found})
        over = (State.SUCCEEDED, SKIPPED) if ended_too else (SKIPPED, *(each for each in State if each.ended))
        open_runs = {run_id: slot for slot, (run_id, state) in record.done.items() if run_id and state not in over}
        rows = list(queries.runs_by_id(session, open_runs).values())
    for run in describe_runs(context, rows) if rows else ():
        record.done[open_runs[run.id]] = run.id, run.state.value


def note_runs_of_all(context: Context) -> None:
    """It has to come before any run is removed, which frees its key."""
    schedules = Schedules(context.config.home)
    for each in schedules.all():
        with suppress(UnknownScheduleError), schedules.changing(each.name) as record:
            note_runs(context, record, ended_too=True)
