"""Finds the jobs that may have alerts to send."""

from sqlmodel import Session, col, func, or_, select

from gateway.lifecycle.states import ACTIVE
from gateway.store.tables import JobRow, RunRow, SubmissionRow


def jobs_with_webhooks(session: Session, *, ended_after: float) -> list[tuple[JobRow, str, int | None]]:
    """Returns each with its `notify` as JSON, and its `resources.disk`. Active jobs are among them."""
    notify, disk = (func.json_extract(SubmissionRow.spec, path) for path in ("$.notify", "$.resources.disk"))
    query = select(JobRow, notify, disk).where(
        SubmissionRow.job_id == JobRow.id,
        or_(col(JobRow.state).in_(ACTIVE), JobRow.state_changed_at > ended_after),
        func.json_extract(SubmissionRow.spec, "$.notify.webhook_secret").is_not(None),
    )
    return list(session.exec(query.order_by(col(JobRow.created_at), col(JobRow.position))))


def runs_with_webhooks(session: Session, *, ended_after: float) -> list[RunRow]:
    recent = select(JobRow.run_id).where(JobRow.state_changed_at > ended_after)
    has_webhook = func.json_extract(RunRow.notify, "$.webhook_secret").is_not(None)
    return list(session.exec(select(RunRow).where(has_webhook, col(RunRow.id).in_(recent))))
