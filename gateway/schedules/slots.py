"""Brings a schedule's record up to date with the clock, its file and its runs. It submits nothing."""

import hashlib
import time
from contextlib import suppress
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

from gateway.context import Context
from gateway.errors import InputError
from gateway.lifecycle.states import State
from gateway.reporting.runs import describe_runs
from gateway.spec.document import read_bytes
from gateway.spec.layers import merge
from gateway.spec.request import RunRequest, read_request
from gateway.spec.schedule import eve_of
from gateway.store import queries
from gateway.store.schedules import SKIPPED, ScheduleRecord, Schedules, UnknownScheduleError
from gateway.store.secrets import Secrets

MOST_WAITING = 10_000
# Under `missed: none`. Cron comes every five minutes, but scrontab may have to wait for a node.
_ON_TIME = 3600


def bring_up_to_date(context: Context, record: ScheduleRecord) -> str | None:
    """Slots that have passed count by the old settings. Returns why the file cannot be read, if so."""
    note_runs(context, record)
    _note_due(record)
    if not record.paused and (missed := _missed(record)):
        asked_for = set(record.backfill)
        record.settle({slot: (None, SKIPPED) for slot in missed if slot not in asked_for})
    try:
        if (digest := hashlib.sha256(read_bytes(Path(record.file))).hexdigest()) != record.digest:
            take_settings(context, record, request_for(record))
            record.digest, record.retry_at = digest, 0
    except InputError as error:
        return str(error)
    return None


def _note_due(record: ScheduleRecord) -> None:
    schedule = record.schedule
    now = schedule.clock_at(time.time())
    passed = takewhile(lambda slot: slot <= now, schedule.slots_after(record.seen_until))
    new = list(islice(passed, MOST_WAITING))
    known = {*record.done, *record.waiting}
    record.due += [slot for slot in as_on_record(record, new) if slot >= (schedule.start or "") and slot not in known]
    record.seen_until = new[-1] if len(new) == MOST_WAITING else max(now, record.seen_until)


def as_on_record(record: ScheduleRecord, slots: list[str]) -> list[str]:
    """A daily schedule has one slot a day, also if its time has been edited since."""
    by_day = {slot[:10]: slot for slot in (*record.waiting, *record.done)} if slots and record.schedule.is_daily else {}
    return [by_day.get(slot[:10], slot) for slot in slots]


def _missed(record: ScheduleRecord) -> list[str]:
    schedule = record.schedule
    if schedule.missed == "all" or not record.due:
        return []
    age = time.time() - schedule.moment_of(record.due[-1]).timestamp()
    return record.due if schedule.missed == "none" and age > (schedule.late_after or _ON_TIME) else record.due[:-1]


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
    today = record.seen_until[:10]
    was_to_come = record.settings and next(record.schedule.slots_after(record.seen_until), "").startswith(today)
    record.settings = request.schedule.model_dump()
    if was_to_come and record.schedule.is_daily:  # Its new time may have passed, and the day must not be dropped.
        record.seen_until = eve_of(today)
        _note_due(record)
    personal = context.config.personal.data.get("notify", {})
    of_jobs: dict[str, Any] = next(filter(None, (job.data.get("notify") for job in request.jobs)), {})
    notify = request.notify.model_dump() if request.notify else merge(personal, of_jobs)
    is_mistyped = (secret := notify.get("webhook_secret")) and Secrets(context.config.home).missing(secret)
    if not (record.notify and (is_mistyped or request.all_problems)):
        record.notify = notify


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
