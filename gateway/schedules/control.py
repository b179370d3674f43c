"""Adds, pauses, resumes and backfills schedules."""

import time
from collections.abc import Callable
from dataclasses import replace
from itertools import islice, takewhile
from pathlib import Path

from gateway.context import Context
from gateway.errors import InputError, SlurmUnavailableError, log
from gateway.reconcile.refresh import refresh
from gateway.results import ScheduleInfo, Slot
from gateway.schedules.alerts import wants_late
from gateway.schedules.report import describe, summary
from gateway.schedules.slots import MOST_WAITING, as_on_record, bring_up_to_date, take_settings
from gateway.schedules.submitting import submit_next, wait_for_runs, work_off
from gateway.spec.request import RunRequest
from gateway.spec.schedule import Schedule, eve_of, local_zone
from gateway.store.schedules import SKIPPED, ScheduleRecord, Schedules
from gateway.submission.planning import plan_on_cluster
from gateway.util.files import sha256_of, write_whole
from gateway.util.units import count_of


def add(
    context: Context, request: RunRequest, path: str, text: bytes, install: Callable[[], object] | None
) -> ScheduleInfo:
    """Adding it again keeps its record. `text` is the file's, for when that is on a laptop."""
    if not request.schedule:
        raise InputError.at(path, "has no schedule. Add one at the top, like 'schedule: \"0 2 * * *\"'.")
    plan_on_cluster(context, request, dry=True)
    config, name, schedules = context.config, request.name, Schedules(context.config.home)
    if not name.isprintable():
        raise InputError.at(path, "has a name with a tab or an invisible character. Retype it.")
    new = _new_record(context, request, request.schedule, path)
    for other in schedules.all():
        _refuse_another(other, new)
    if install:
        install()
    with schedules.changing(name, new) as record:
        if record is not new:
            bring_up_to_date(context, record)
            if (request.schedule.start or "~") < (record.schedule.start or "~"):
                log.warning('A new start makes no past slot due. "gateway schedule backfill" does.')
        if config.known_as:
            schedules.folder.mkdir(mode=0o700, exist_ok=True)
            write_whole(schedules.copy_of_file(name), text)
        record.file, record.base, record.laptop, record.routed_to = new.file, new.base, new.laptop, new.routed_to
        record.digest, record.retry_at = sha256_of(record.file), 0
        take_settings(context, record, request)
    if request.schedule.late_after and not wants_late(record):
        log.warning('late_after alerts nobody. Add a notify, with "late" among its events if it lists any.')
    return summary(context, record)


def _new_record(context: Context, request: RunRequest, schedule: Schedule, path: str) -> ScheduleRecord:
    config, zone = context.config, schedule.timezone or local_zone()
    schedule = schedule.model_copy(update={"timezone": zone})
    now = schedule.clock_at(time.time())
    if schedule.start:
        _slots_between(schedule, schedule.start, now, f"{path}: schedule.start")
    seen_until = min(eve_of(schedule.start), now) if schedule.start else now
    record = ScheduleRecord(request.name, context.cluster, path, str(request.jobs[0].base), zone, seen_until, now)
    if not config.known_as:
        return replace(record, routed_to=config.cluster)
    defaults = config.callers_defaults and config.callers_defaults.data
    laptop = {"path": path, "name": config.known_as, "defaults": defaults}
    return replace(record, file=str(Schedules(config.home).copy_of_file(request.name)), laptop=laptop)


def _refuse_another(old: ScheduleRecord, new: ScheduleRecord) -> None:
    """A file that is gone has probably moved."""
    paths = [each.laptop["path"] if each.laptop else each.file for each in (old, new)]
    is_same = (old.cluster, paths[0]) == (new.cluster, paths[1])
    if is_same if old.name != new.name else not is_same and (old.cluster != new.cluster or Path(old.file).exists()):
        cure = f'A file and a name go together. Change this one, or first run "gateway schedule remove {old.name}".'
        raise InputError(f'The schedule "{old.name}" runs {paths[0]} on the cluster "{old.cluster}". {cure}')


def _slots_between(schedule: Schedule, date: str, clock: str, place: str) -> list[str]:
    slots = list(islice(takewhile(lambda slot: slot <= clock, schedule.slots_from(date)), MOST_WAITING + 1))
    if len(slots) > MOST_WAITING:
        raise InputError.at(place, f"would make more than {MOST_WAITING:,} slots due. Give a later date.")
    return slots


def skip_due(context: Context, name: str, *, everything: bool) -> list[Slot]:
    """Skips the oldest slot that is due, or all. Returns them."""
    with Schedules(context.config.home).changing(name) as record:
        bring_up_to_date(context, record)
        slots = record.waiting if everything else record.waiting[:1]
        record.settle(dict.fromkeys(slots, (None, SKIPPED)))
        record.problem, record.problem_told, record.retry_at = None, None, 0
        record.told_until = max([record.told_until, *slots])
    return describe(context, record, set(slots)).slots


def set_paused(context: Context, name: str, *, paused: bool) -> ScheduleInfo:
    with Schedules(context.config.home).changing(name) as record:
        bring_up_to_date(context, record)
        if record.paused:  # What waited meanwhile did so on purpose.
            record.told_until = record.seen_until
        record.paused, record.retry_at = paused, 0
    return summary(context, record)


def backfill(context: Context, name: str, first: str, last: str, *, wait: bool) -> list[Slot]:
    """Returns the slots of those days. One that has a run is not run again."""
    if first > last:
        raise InputError(f"The first day, {first}, is after the last, {last}. Swap them.")
    schedules = Schedules(context.config.home)
    if trouble := refresh(context, held_back=True):
        raise SlurmUnavailableError(trouble)
    with schedules.changing(name) as record:
        if record.paused or record.cluster != context.cluster:
            why = "is paused. Resume it first." if record.paused else f'is on "{record.cluster}". Backfill it there.'
            raise InputError(f'The schedule "{name}" {why}')
        bring_up_to_date(context, record)
        schedule = record.schedule
        slots = _slots_between(schedule, first, min(f"{last}T23:59", schedule.clock_at(time.time())), "The backfill")
        if not slots:
            raise InputError(f'"{schedule.cron}" has had no slot from {first} to {last}. Check the dates.')
        slots = as_on_record(record, slots)
        new = {slot for slot in slots if record.done.get(slot, (None, SKIPPED))[1] == SKIPPED}
        record.done = {slot: each for slot, each in record.done.items() if slot not in new}
        record.backfill, record.retry_at, record.problem = sorted({*record.backfill, *new}), 0, None
    if len(new) < len(slots):
        had_runs = count_of(len(slots) - len(new), "slot")
        log.info('Leaving out %s that ran before. "gateway retry" or "gateway clone" runs one again.', had_runs)
    if wait:
        work_off(context, name, new)
        done = schedules.get(name).done
        wait_for_runs(context, [run_id for slot in slots if (run_id := done.get(slot, (None,))[0])])
    elif not submit_next(context, name) and (problem := schedules.get(name).problem):
        log.warning('%s\nThe slots stay due, and "gateway sync" tries again.', problem)
    return describe(context, schedules.get(name), set(slots)).slots
