"""The `schedule` of a file, and its slots.

A slot is a reading of the wall clock, like `2030-01-31T02:00`. So each exists once, whatever the clocks do: one in a
skipped hour is due when the clock has passed it, and one in a repeated hour is due the first time.
"""

import datetime as dt
import re
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from gateway.errors import InputError, Problem, suggest
from gateway.spec.document import Document, KeyPath
from gateway.spec.fields import Line, Model, Text, TimeLimit
from gateway.spec.placeholders import filled, map_placeholders, names_in
from gateway.spec.validation import try_validate

_NICKNAMES = {
    "@hourly": "0 * * * *",
    **dict.fromkeys(("@daily", "@midnight"), "0 0 * * *"),
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    **dict.fromkeys(("@yearly", "@annually"), "0 0 1 1 *"),
}
_FORM = 'Give the minute, hour, day, month and weekday, like "0 2 * * *".'


def _cron(text: str) -> str:
    from cronsim import CronSim, CronSimError

    cron = _NICKNAMES.get(text.strip().lower(), re.sub(r"(?i)-sun\b", "-7", " ".join(text.split())))
    if len(cron.split()) != 5:
        raise ValueError(f'"{text[:60]}" does not have five fields. {_FORM}')
    try:
        next(CronSim(cron, dt.datetime.fromisoformat("2000-01-01")))
    except (CronSimError, StopIteration) as error:
        raise ValueError(
            f'"{text[:60]}" is not a schedule ({str(error).lower() or "it never comes"}). {_FORM}'
        ) from None
    return cron


def _zone(name: str) -> str:
    from zoneinfo import ZoneInfo, available_timezones

    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        advice = suggest(name, available_timezones())
        cure = advice if "/" in name and advice.startswith("Did") else "Write it like Europe/Berlin or UTC."
        raise ValueError(f'"{name[:60]}" is not a time zone. {cure}') from None


def as_date(given: str | dt.date) -> str:
    try:
        if (date := dt.date.fromisoformat(str(given))).year >= 1900:
            return date.isoformat()
    except ValueError:
        pass
    raise ValueError(f'"{str(given)[:40]}" is not a date. Write it like 2030-01-31.')


class Schedule(Model):
    """When `gateway schedule add` has this file run."""

    shorthand = "cron"

    cron: Annotated[Text, AfterValidator(_cron)] = Field(description="Five fields as in a crontab, or `@daily`.")
    timezone: Annotated[Line, AfterValidator(_zone)] | None = Field(
        None, description="Like `Europe/Berlin`. Default: the login node's, when the schedule is added."
    )
    start: Annotated[Text, AfterValidator(as_date)] | None = Field(
        None, description="The first slot's date. Default: now."
    )
    missed: Literal["all", "latest", "none"] = Field("all", description="Which of the missed slots are made up.")
    late_after: TimeLimit | None = Field(None, description="Alert if a slot's run has not ended this long after it.")

    @property
    def zone(self) -> dt.tzinfo:
        from zoneinfo import ZoneInfo

        return ZoneInfo(self.timezone or local_zone())

    @property
    def is_daily(self) -> bool:
        """It has at most one slot a day."""
        return all(map(str.isdecimal, self.cron.split()[:2]))

    def clock_at(self, moment: float) -> str:
        return _as_slot(dt.datetime.fromtimestamp(moment, self.zone).replace(tzinfo=None))

    def moment_of(self, slot: str) -> dt.datetime:
        return dt.datetime.fromisoformat(slot).replace(tzinfo=self.zone).astimezone(dt.UTC)

    def slots_after(self, clock: str) -> Iterator[str]:
        from cronsim import CronSim

        return map(_as_slot, CronSim(self.cron, dt.datetime.fromisoformat(clock)))

    def slots_from(self, date: str) -> Iterator[str]:
        return self.slots_after(eve_of(date))

    def latest_slot(self) -> str:
        from cronsim import CronSim

        now = dt.datetime.fromisoformat(self.clock_at(time.time())) + dt.timedelta(seconds=1)
        return _as_slot(next(CronSim(self.cron, now, reverse=True)))


def _as_slot(clock: dt.datetime) -> str:
    return clock.isoformat(timespec="minutes")


def eve_of(date: str) -> str:
    """Returns the last minute before that day."""
    return _as_slot(dt.datetime.fromisoformat(date) - dt.timedelta(minutes=1))


def local_zone() -> str:
    from tzlocal import get_localzone_name

    try:
        return _zone(get_localzone_name() or "UTC")
    except (KeyError, ValueError):
        raise InputError('This host\'s time zone has no name. Add one to the schedule, like "timezone: UTC".') from None


def take_schedule(document: Document, slot: str | None) -> tuple[Document, Schedule]:
    """Returns the rest of the document, with the date and time of that slot written in it, or else of the latest."""
    schedule, problems = try_validate(Schedule, document.data["schedule"], document, ("schedule",))
    if schedule is None:
        raise InputError(*problems)
    values = dict(zip(("schedule.date", "schedule.time"), (slot or schedule.latest_slot()).split("T"), strict=True))

    def fill(text: str, path: KeyPath) -> str:
        if path == ("name",) and filled(text, values) != text:
            problems.append(
                document.problem(path, "names the schedule, so it is the same for every slot. Make it plain.")
            )
        problems.extend(_unknown_names(document, path, text := filled(text, values), suggest("", values)))
        return text

    data = map_placeholders({name: value for name, value in document.data.items() if name != "schedule"}, fill)
    if problems:
        raise InputError(*problems)
    return replace(document, data=data), schedule


def refuse_slot_in_params(document: Document) -> None:
    """For a file that has no schedule. Its job would get the placeholder itself for a date."""
    params, cure = document.data.get("params"), "Add one, like 'schedule: \"0 2 * * *\"'."
    for name, value in params.items() if isinstance(params, dict) else ():
        if problems := _unknown_names(document, ("params", name), str(value), f"The file has no schedule. {cure}"):
            raise InputError(*problems)


def _unknown_names(document: Document, path: KeyPath, text: str, cure: str) -> list[Problem]:
    names = (name for name in names_in(text) if name.startswith("schedule."))
    return [document.problem(path, f'"{name[:60]}" is not known. {cure}') for name in names]
