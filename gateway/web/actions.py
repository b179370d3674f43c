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
    "cancelling": "Cancelling. A running program gets a moment to clean up.",
    "late": "Nothing was cancelled, since it had already ended.",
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
    done: str = action if changed else "nothing"
    if action == "cancel" and not any(map(_is_cancelled_by_user, changed)):
        done = "late"
    return RedirectResponse(f"/{kind}/{job.run_id if kind == 'runs' else job.id}?done={done}", 303)


def _is_cancelled_by_user(job: Job) -> bool:
    has_cancelled_tasks = job.started_at and State.CANCELLED in (job.tasks or ())
    return not job.state.ended or job.reason is Reason.BY_USER or bool(has_cancelled_tasks)


def answer_to(request: Request, subject: Job | Run) -> str | None:
    """A page asks again at each update, so that this never contradicts the state beside it."""
    done, state = request.query_params.get("done", ""), subject.state
    parts = subject.counts if isinstance(subject, Run) else subject.tasks or {}
    if done == "cancel":
        done = "cancelling" if not state.ended else "cancel" if State.CANCELLED in (state, *parts) else "late"
    is_held = isinstance(subject, Job) and subject.reason is Reason.HELD
    return None if done == ("release" if is_held else "hold") else _ANSWERS.get(done)
