"""Each schedule's record is one JSON file in the home, which outlasts `prune` and the database."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gateway.errors import InputError, StorageError, log, suggest
from gateway.spec.schedule import Schedule
from gateway.util.files import write_whole
from gateway.util.ids import new_id
from gateway.util.locks import Lock

SKIPPED = "skipped"
_SLOTS_KEPT = 5000


class UnknownScheduleError(InputError):
    """It was never added, or has been removed."""


@dataclass
class ScheduleRecord:
    name: str
    cluster: str
    file: str
    base: str
    default_zone: str
    seen_until: str
    """Each slot up to this reading of the clock is `due` or `done`."""
    told_until: str
    """No slot up to this one is to be called late any more."""
    settings: dict[str, Any] = field(default_factory=dict)
    notify: dict[str, Any] = field(default_factory=dict)
    digest: str = ""
    """These three are of the file as it last could be read."""
    routed_to: str | None = None
    laptop: dict[str, Any] | None = None
    """One that came over ssh has the laptop's `path` of the file, its `name` for the cluster and its `defaults`."""
    paused: bool = False
    due: list[str] = field(default_factory=list)
    backfill: list[str] = field(default_factory=list)
    """These are due too, and are never skipped or late."""
    done: dict[str, tuple[str | None, str]] = field(default_factory=dict)
    """Each slot has its run, and the last state that is known of it. One that was skipped has no run."""
    problem: str | None = None
    """For this reason the oldest slot could not be submitted."""
    problem_told: str | None = None
    """This was the newest slot when a problem was last alerted."""
    mailed: list[str] = field(default_factory=list)
    """These last alerts have gone out by mail, whatever has become of their webhooks."""
    failures: int = 0
    retry_at: float = 0

    @property
    def schedule(self) -> Schedule:
        settings: dict[str, Any] = self.settings | {"timezone": self.settings["timezone"] or self.default_zone}
        return Schedule.model_construct(**settings)

    @property
    def waiting(self) -> list[str]:
        return sorted({*self.due, *self.backfill})

    def key_of(self, slot: str) -> str:
        return f"{self.name}@{slot}"

    def settle(self, slots: dict[str, tuple[str | None, str]]) -> None:
        """These are no longer due."""
        self.due, self.backfill = ([each for each in some if each not in slots] for some in (self.due, self.backfill))
        if not self.waiting:
            self.problem = self.problem_told = None
        others = (pair for pair in self.done.items() if pair[0] not in slots)
        self.done = dict([*others, *slots.items()][-_SLOTS_KEPT:])


@dataclass(frozen=True)
class Schedules:
    home: Path

    @property
    def folder(self) -> Path:
        return self.home / "schedules"

    def path(self, name: str) -> Path:
        return self.folder / f"{new_id(name, hashlib.sha256(os.fsencode(name)).hexdigest()[:8])}.json"

    def copy_of_file(self, name: str) -> Path:
        """A file that came over ssh is kept here."""
        return self.path(name).with_suffix(".yaml")

    def lock(self, name: str, purpose: str) -> Lock:
        return Lock(self.home / "locks" / f"schedule.{self.path(name).stem}.{purpose}")

    def all(self) -> list[ScheduleRecord]:
        records = []
        for path in sorted(self.folder.glob("[!.]*.json")):
            try:
                records.append(_read(path))
            except FileNotFoundError:
                continue
            except StorageError as error:
                log.warning("%s", error)
        return records

    def get(self, name: str) -> ScheduleRecord:
        try:
            return _read(self.path(name))
        except FileNotFoundError:
            advice = suggest(name, (each.name for each in self.all()))
            raise UnknownScheduleError(f'There is no schedule "{name[:60]}". {advice}') from None

    @contextmanager
    def changing(self, name: str, new: ScheduleRecord | None = None) -> Iterator[ScheduleRecord]:
        """`new` stands in if there is no record yet."""
        with self.lock(name, "record"):
            is_new = new and not self.path(name).exists()
            record = new if new and is_new else self.get(name)
            before = json.dumps(vars(record))
            yield record
            if (text := json.dumps(vars(record))) != before or is_new:
                self.folder.mkdir(mode=0o700, exist_ok=True)
                write_whole(self.path(name), text)

    def remove(self, name: str) -> None:
        with self.lock(name, "record"):
            if not self.path(name).exists():
                self.get(name)
            self.path(name).unlink()
            self.copy_of_file(name).unlink(missing_ok=True)


def _read(path: Path) -> ScheduleRecord:
    try:
        return ScheduleRecord(**json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise StorageError(f"{path} is damaged, so its schedule does not run. Delete it, and add that again.") from None
