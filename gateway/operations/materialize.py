"""Writes a recorded job's folder."""

from pathlib import Path

from gateway.plan.script import runtime
from gateway.store.folders import JobFolder
from gateway.store.tables import JobRow, RunRow, SubmissionRow

FIXED_JOB_FIELDS = {
    *("id", "suffix", "run_id", "position", "name", "user", "cluster", "project", "queue", "partition"),
    *("image", "image_digest", "log_dir", "created_at"),
}


def materialize(run: RunRow, job: JobRow, submission: SubmissionRow) -> JobFolder:
    folder = JobFolder(Path(job.folder))
    if not folder.manifest.exists():
        manifest = {
            "run": run.model_dump(),
            "job": job.model_dump(include=FIXED_JOB_FIELDS),
            "submission": submission.model_dump(exclude={"script"}),
        }
        folder.create(manifest, submission.script, runtime(), submission.image_path)
    return folder
