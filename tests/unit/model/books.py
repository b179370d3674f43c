"""What really happened on the nodes, and how their records put it."""

from dataclasses import dataclass


@dataclass
class Start:
    """A line in the books: the user's program began. The rest is filled in when it ends."""

    job_id: str
    task: int | None
    began: float
    ended: float | None = None
    state: str = "running"
    exit_code: int | None = None

    def end(self, now, state, exit_code=None):
        self.ended, self.state, self.exit_code = now, state, exit_code


def ending(exit_code, reason="exit_code"):
    return f"ended reason={reason} exit={exit_code} worker=0" if exit_code else "ended exit=0"


def text_of(file):
    return file.read_text() if file.exists() else ""
