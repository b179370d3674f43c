"""Describes schedules as they stand now, also if no `sync` has looked at them for long."""

import time
from collections.abc import Collection

from gateway.context import Context
from gateway.errors import log
from gateway.lifecycle.states import ACTIVE
from gateway.reconcile.refresh import refresh
from gateway.results import ScheduleInfo, Slot
from gateway.schedules.alerts import late_slots
from gateway.schedules.slots import bring_up_to_date, note_runs
from gateway.spec.schedule import eve_of
from gateway.store.schedules import ScheduleRecord, Schedules

_RECENT = 10
# By then three syncs should have come.
_OVERDUE_AFTER = 900


def list_schedules(context: Context, name: str | None) -> list[ScheduleInfo]:
    schedules = Schedules(context.config.home)
    if trouble := refresh(context):
        log.warning("These runs show the last that is known. %s", trouble)
    return (
        [summary(context, each) for each in schedules.all()]
        if name is None
        else [describe(context, schedules.get(name))]
    )


def describe(context: Context, record: ScheduleRecord, only: Collection[str] | None = None) -> ScheduleInfo:
    """It has `only` those slots, or else all."""
    unreadable = bring_up_to_date(context, record)
    note_runs(context, record, ended_too=True)
    schedule = record.schedule
    states = record.done | dict.fromkeys(record.waiting, (None, "due"))
    overdue = {slot for slot in late_slots(record) if states[slot][1] in ACTIVE}
    overdue |= {slot for slot in record.due if slot <= schedule.clock_at(time.time() - _OVERDUE_AFTER)}
    overdue = set() if record.paused else overdue
    slots = [
        Slot(
            date=slot[:10],
            time=slot[11:],
            key=record.key_of(slot),
            state=state,
            run_id=run_id,
            overdue=slot in overdue,
        )
        for slot, (run_id, state) in sorted(states.items())
        if only is None or slot in only
    ]
    after = max(record.seen_until, eve_of(schedule.start) if schedule.start else "")
    upcoming = None if record.paused else next(schedule.slots_after(after), None)
    return ScheduleInfo(
        name=record.name,
        file=record.laptop["path"] if record.laptop else record.file,
        cron=schedule.cron,
        timezone=str(schedule.timezone),
        missed=schedule.missed,
        paused=record.paused,
        next_slot=schedule.moment_of(upcoming) if upcoming else None,
        due=len(record.waiting),
        overdue=len(overdue),
        problem=record.problem or unreadable,
        slots=slots,
    )


def summary(context: Context, record: ScheduleRecord) -> ScheduleInfo:
    """It has the last slots that are done, and the first that wait."""
    bring_up_to_date(context, record)
    return describe(context, record, {*sorted(record.done)[-_RECENT:], *record.waiting[:_RECENT]})
