"""Several streams of text, shown in one place."""

from collections.abc import Hashable
from dataclasses import dataclass


@dataclass
class Interleaver:
    """Ends a line that one stream has left open before another writes, which would continue or overwrite it."""

    open_in: Hashable = None

    def __call__(self, stream: Hashable, text: str) -> str:
        if not text:
            return text
        interrupts = self.open_in not in (None, stream) and not text.startswith("\n")
        self.open_in = None if text.endswith("\n") else stream
        return "\n" * interrupts + text
