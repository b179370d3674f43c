"""Where a job's logs are, and who may read them."""

from contextlib import suppress
from pathlib import Path

from gateway.store.folders import remove_tree
from gateway.store.tables import JobRow
from gateway.util.files import is_own_folder, make_folder


def make_log_folder(job: JobRow) -> None:
    """This comes before Slurm has the job, while nobody else knows its id and so could take the name."""
    if job.public_folder:
        # Publishing reports it, and the job then keeps its logs in its own folder.
        with suppress(OSError):
            make_folder(Path(job.public_folder), 0o755, parents=False)
    elif job.log_dir:
        make_folder(Path(job.log_dir), 0o700)


def log_folders(job: JobRow) -> list[Path]:
    """A public job falls back on its own folder where a node cannot use the public one."""
    if not job.log_dir:
        return []
    if not job.public_folder:
        return [Path(job.log_dir)]
    return [Path(job.folder), *filter(is_own_folder, [Path(job.public_folder)])]


def unpublish(job: JobRow) -> None:
    if job.public_folder and is_own_folder(Path(job.public_folder)):
        remove_tree(Path(job.public_folder))
