"""The buttons that act on jobs and runs, and what the next page says of it."""

from typing import Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from gateway.lifecycle.states import Reason, State
from gateway.results import Job, Run
from gateway.web.api import OptionalIndex, act_on_tasks
from gateway.web.board import TheBoard

router = APIRouter()

_ANSWERS = {
    "submit": "Submitted.",
    "cancel": "Cancelled.",
    "hold": "Held. It will not start until you release it.",
    "release": "Released.",
    "retry": "Retried. What had not succeeded runs again.",
    "nothing": "There is nothing to retry: each job has succeeded, is still active, or is ruled out by its parents.",
}


@router.post("/{kind}/{reference}/{action}")
def control(
    board: TheBoard,
    kind: Literal["jobs", "runs"],
    reference: str,
    action: Literal["cancel", "hold", "release", "retry"],
    task: OptionalIndex = None,
) -> Response:
    if task is not None:
        (sweep,) = act_on_tasks(board, reference, action, [task])
        return RedirectResponse(f"/jobs/{sweep.id}?task={task}&done={action}", 303)
    changed = getattr(board.gateway, action)([reference])
    job = (changed or board.jobs([reference]))[0]
    done = action if changed else "nothing"
    return RedirectResponse(f"/{kind}/{job.run_id if kind == 'runs' else job.id}?done={done}", 303)


def answer_to(request: Request, subject: Job | Run) -> str | None:
    """The page that had the button may have been seconds old, so this goes by what has really happened."""
    done, state = request.query_params.get("done", ""), subject.state
    parts = subject.counts if isinstance(subject, Run) else subject.tasks or {}
    if done == "cancel" and not state.ended:
        return "Cancelling. A running program gets a moment to clean up."
    if done == "cancel" and State.CANCELLED not in (state, *parts):
        return f"Nothing was cancelled. It had already ended, and its state is {state}."
    if done == "hold" and isinstance(subject, Job) and not parts and subject.reason is not Reason.HELD:
        return f"Nothing was held. Its state was already {state}."
    return _ANSWERS.get(done)
