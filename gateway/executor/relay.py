"""Runs the steps that settle futures. A step runs the user's code, which may wait for a later step."""

import threading
from collections import deque
from collections.abc import Callable, Iterable

_LONGEST_PATIENCE, _SHORTEST_PATIENCE = 0.5, 0.005


class Relay:
    """Runs steps in order and one at a time. When one blocks, another thread takes over the rest."""

    def __init__(self) -> None:
        self._threads: set[threading.Thread] = set()

    def run(self, steps: Iterable[Callable[[], None]]) -> None:
        """Returns once each step has ended or is blocked."""
        left, patience = deque(steps), _LONGEST_PATIENCE
        while left:
            thread = threading.Thread(target=self._take, args=[left], name="gateway-callbacks", daemon=True)
            try:
                thread.start()
            except RuntimeError:  # Login nodes limit a user's threads.
                self._take(left)
            before = None
            while thread.is_alive() and before != len(left):
                before = len(left)
                thread.join(patience)
            patience = max(patience / 2, _SHORTEST_PATIENCE)

    def join(self) -> None:
        """Waits for the steps that have begun, unless one of them is asking."""
        if threading.current_thread() not in (threads := self._threads.copy()):
            for thread in threads:
                thread.join()

    def _take(self, left: deque[Callable[[], None]]) -> None:
        self._threads.add(threading.current_thread())
        try:
            while True:
                try:
                    step = left.popleft()
                except IndexError:
                    return
                step()
        finally:
            self._threads.discard(threading.current_thread())
