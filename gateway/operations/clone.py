"""Submits a past job again."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gateway.images.cache import Image
from gateway.operations.context import Context
from gateway.spec.document import Document
from gateway.spec.request import RunRequest, read_request
from gateway.store.tables import JobRow, SubmissionRow


def request_like(context: Context, job_id: str, overrides: Mapping[str, Any]) -> tuple[RunRequest, dict[str, Image]]:
    """What the job asked for, with the overrides, and the very image that it ran."""
    job, submission = recorded(context, job_id)
    document = Document(as_requested(submission), job_id)
    request = read_request(document, overrides, Path(submission.base))
    image = pinned_image(context, job, submission, overrides)
    return request, {request.name: image} if image else {}


def as_requested(submission: SubmissionRow) -> dict[str, Any]:
    """With the image that defaults gave it then, whatever they give now."""
    build = {name: value for name, value in (submission.spec.get("build") or {}).items() if value}
    return submission.requested | {
        name: value for name, value in (("image", submission.spec["image"]), ("build", build)) if value
    }


def recorded(context: Context, job_id: str) -> tuple[JobRow, SubmissionRow]:
    with context.database.transaction() as session:
        return session.get_one(JobRow, job_id), session.get_one(SubmissionRow, job_id)


def pinned_image(
    context: Context, job: JobRow, submission: SubmissionRow, overrides: Mapping[str, Any]
) -> Image | None:
    path = Path(submission.image_path) if submission.image_path else None
    # A file of the user's own may have changed since.
    cached = path and path.parent in (context.config.images_dir, context.config.shared_images_dir)
    same = not {"image", "registry", "build"} & set(overrides)
    return Image(path, job.image_digest) if path and cached and same else None
