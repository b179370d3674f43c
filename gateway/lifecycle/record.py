"""The record that a job writes in its own folder, as `templates/runtime/record.sh` describes it."""

import re
from dataclasses import dataclass, field

from gateway.lifecycle.states import Reason

_LINE = re.compile(r"^@ (\d{1,12}) ([1-9]\d{0,4}) (\w+)((?: \w+=\S*)*)(?: -- (.*))?\n", re.MULTILINE | re.ASCII)
_REASONS = {reason.value: reason for reason in Reason}


@dataclass(frozen=True, slots=True)
class Entry:
    time: int
    kind: str
    fields: dict[str, str]
    text: str

    def number(self, name: str) -> int | None:
        value = self.fields.get(name, "")
        return int(value) if re.fullmatch(r"[0-9]{1,15}", value) else None

    @property
    def reason(self) -> Reason | None:
        return _REASONS.get(self.fields.get("reason", ""))


@dataclass(slots=True)
class AttemptRecord:
    entries: list[Entry] = field(default_factory=list)

    def last(self, kind: str) -> Entry | None:
        return next((entry for entry in reversed(self.entries) if entry.kind == kind), None)


def parse_record(text: str) -> dict[int, AttemptRecord]:
    """Returns the attempts by number. A line that is half written, or not ours, is passed over."""
    attempts: dict[int, AttemptRecord] = {}
    for time, attempt, kind, pairs, words in _LINE.findall(text):
        fields = dict(pair.split("=", 1) for pair in pairs.split(" ") if pair)
        attempts.setdefault(int(attempt), AttemptRecord()).entries.append(Entry(int(time), kind, fields, words))
    return attempts
