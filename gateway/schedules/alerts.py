"""Tells of slots that are late, or cannot be submitted. They have no job that could."""

import shlex
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from gateway.alerts.delivery import AlertSender
from gateway.alerts.mail import send_mail
from gateway.alerts.message import Alert
from gateway.context import Context
from gateway.errors import StorageError, log
from gateway.lifecycle.states import ACTIVE
from gateway.store.schedules import SKIPPED, ScheduleRecord, Schedules
from gateway.util.units import format_duration


def late_slots(record: ScheduleRecord) -> list[str]:
    """Returns those that have not ended, `late_after` after their time."""
    if not (limit := record.schedule.late_after):
        return []
    unfinished = [slot for slot, (_, state) in record.done.items() if state in (*ACTIVE, SKIPPED)]
    latest = record.schedule.clock_at(time.time() - limit)
    return sorted(slot for slot in (*record.due, *unfinished) if slot <= latest)


def send_alerts(context: Context, name: str) -> None:
    schedules = Schedules(context.config.home)
    if not any(_due_alerts(schedules.get(name))):
        return
    with suppress(StorageError), context.database.lock("alerts", patience=6):
        for alert, field, slot in list(_due_alerts(record := schedules.get(name))):
            is_sent = _deliver(
                context, record, replace(alert, command=f"gateway schedule list {shlex.quote(name)}"), slot
            )
            with schedules.changing(name) as changed:
                changed.mailed = [*changed.mailed[-1:], alert.id]
                if is_sent:
                    setattr(changed, field, slot)


def wants_late(record: ScheduleRecord) -> bool:
    return bool(record.notify) and "late" in record.notify.get("events", ["late"])


def _due_alerts(record: ScheduleRecord) -> Iterator[tuple[Alert, str, str]]:
    """Each comes with the field of the record that is to note it, and its slot."""
    if record.paused:
        return
    # It is told again on each day that adds a slot to those that wait.
    if record.problem and record.waiting and (newest := record.waiting[-1])[:10] != (record.problem_told or "")[:10]:
        more = f", with {len(record.waiting) - 1:,} more behind it" * bool(record.waiting[1:])
        cure = f'Mend that, or pass over it with "gateway schedule skip {record.name}".'
        cause = f"the slot {record.waiting[0]} cannot be submitted, and stays due{more}"
        text = f"{record.name}: {cause}. {cure} {record.problem}"
        yield Alert(f"{record.key_of(newest)}.invalid", "failed", time.time(), text), "problem_told", newest
    if late := [slot for slot in late_slots(record) if slot > record.told_until]:
        run_id, state = record.done.get(late[0], (None, "due"))
        how = {"due": "It has not been submitted.", SKIPPED: "It was skipped."}.get(state, f"{run_id} is {state}.")
        more = f" So are {len(late) - 1:,} more, up to {late[-1]}." if late[1:] else ""
        limit = format_duration(record.schedule.late_after or 0)
        text = f"{record.name}: the slot {late[0]} is more than {limit} late.{more} {how}"
        yield Alert(f"{record.key_of(late[0])}.late", "late", time.time(), text), "told_until", late[-1]


def _deliver(context: Context, record: ScheduleRecord, alert: Alert, slot: str) -> bool:
    """Returns False if its webhook has to be tried again. Each is also a warning, which cron mails."""
    notify = record.notify if alert.event != "late" or wants_late(record) else {}
    if alert.id not in record.mailed:
        log.warning("%s", alert.text)
        if address := notify.get("email"):
            send_mail(address, alert)
    about = {"schedule": {"name": record.name, "slot": slot, "cluster": record.cluster}}
    return not (secret := notify.get("webhook_secret")) or AlertSender(context).send(secret, alert, about)
