"""Which of a job's alerts have been sent. Its nodes and `sync` both send, and each alert has to go only once.

Whoever sends an alert first makes the link `alerts/ID`, which can be made only once. A node points it to `sending`, and
then to `sent` or `unsent`, and gives up if it is there already. The gateway takes over what a node could not send, and
lists what it has delivered in the file `alerts-sent`.
"""

import os
import time
from contextlib import suppress

from gateway.store.folders import JobFolder, text_if_any

# A sender gives up after five seconds, so one that takes this long has been killed.
_ABANDONED_AFTER = 60


class Outbox:
    def __init__(self, folder: JobFolder) -> None:
        self._listed, self._links = folder.alerts_sent, folder.alerts

    def listed(self) -> set[str]:
        return set(text_if_any(self._listed).split())

    def sent(self) -> set[str]:
        links = os.listdir(self._links) if self._links.is_dir() else ()
        return self.listed() | {name for name in links if self._state(name) == "sent"}

    def claim(self, alert_id: str) -> bool:
        """The caller holds the lock of alerts, so only a node can be sending at the same time."""
        link = self._links / alert_id
        if not self._links.is_dir():  # Then no node sends any.
            return True
        try:
            link.symlink_to("unsent")
        except FileExistsError:
            state = self._state(alert_id)
            return state == "unsent" or (state == "sending" and time.time() - link.lstat().st_mtime > _ABANDONED_AFTER)
        return True

    def _state(self, alert_id: str) -> str | None:
        with suppress(OSError):
            return os.readlink(self._links / alert_id)
        return None
