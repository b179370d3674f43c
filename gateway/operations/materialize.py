"""Writes a recorded job's folder."""

from pathlib import Path

from gateway.operations.context import Context
from gateway.store.archive import manifest_of
from gateway.store.folders import JobFolder
from gateway.store.log_folders import make_log_folder
from gateway.store.tables import JobRow, RunRow, SubmissionRow


def materialize(context: Context, run: RunRow, job: JobRow, submission: SubmissionRow) -> JobFolder:
    folder = JobFolder(Path(job.folder))
    if not folder.manifest.exists():
        from gateway.plan.script import runtime

        make_log_folder(job)
        if submission.matrix:
            folder.write_matrix(value for values in submission.matrix.values() for value in values)
        manifest = manifest_of(context.config.home, run, job, submission)
        folder.create(manifest, submission.script, runtime(), submission.image_path)
    return folder
