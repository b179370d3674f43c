"""The database's tables. Times are seconds since the epoch. A change here needs a step in `migrations`."""

import math
import time
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from sqlalchemy import JSON, Index, text
from sqlalchemy.orm import registry
from sqlmodel import Field, SQLModel

from gateway.lifecycle.layout import Layout
from gateway.lifecycle.nodes import failed_node
from gateway.lifecycle.protocol import NO_COPY, WATCH_FOR_SPARES, Claim
from gateway.lifecycle.states import Reason, State
from gateway.slurm.rows import QueueRow
from gateway.slurm.values import ranges
from gateway.spec.matrix import Matrix
from gateway.store.folders import JobFolder
from gateway.util.ids import OWN_KEY, part_name, part_number

UNPUBLISHED = "public_folder IS NOT NULL AND published_revision IS NOT revision AND logs_expired = 0"
TALLY = -1
"""The task row of this number holds the `Tally` of a packed sweep in place of a verdict."""


class Table(SQLModel, registry=registry()):
    """A registry of our own keeps these tables out of a host program's `SQLModel.metadata`."""

    # Only a rebuild validates rows, so no other command pays for their validators.
    model_config = {"defer_build": True}

    def to_dict(self, only: Collection[str] | None = None, without: Collection[str] = ()) -> dict[str, Any]:
        names = (name for name in type(self).model_fields if only is None or name in only)
        return {name: getattr(self, name) for name in names if name not in without}


class RunRow(Table, table=True):
    __tablename__ = "run"
    __table_args__ = (Index("run_by_key", "cluster", "key", unique=True),)

    id: str = Field(primary_key=True)
    name: str = Field(index=True)
    cluster: str
    key: str | None = None
    fingerprint: str
    """It is a digest of the request, so that a repeat can be told from a changed request."""
    answered: bool = False
    """A command that submitted it lived to give Slurm's clear answer."""
    notify: dict[str, Any] = Field(default={}, sa_type=JSON)
    """It holds a `RunNotify`, or is empty."""
    created_at: float = Field(index=True)

    @property
    def users_key(self) -> str | None:
        """A laptop makes up a key for a request that has none."""
        return None if OWN_KEY.fullmatch(self.key or "") else self.key


class JobRow(Table, table=True):
    __tablename__ = "job"
    __table_args__ = (
        Index("job_by_name", "name", "created_at"),
        Index("job_by_state", "state", "created_at"),
        Index("job_unsettled", "cluster", sqlite_where=text("settled = 0")),
        Index("job_unpublished", "id", sqlite_where=text(UNPUBLISHED)),
    )

    id: str = Field(primary_key=True)
    suffix: str = Field(index=True)
    run_id: str = Field(index=True)
    position: int = 0
    """Within its run, parents come first."""
    name: str
    user: str
    cluster: str
    project: str | None = Field(default=None, index=True)
    queue: str | None = None
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    """It is None until the job's placement has been read back from Slurm."""
    price: dict[str, Any] = Field(default={}, sa_type=JSON)
    image: str
    image_digest: str | None = None
    folder: str
    log_dir: str | None = None
    arrays: list[dict[str, Any]] = Field(default=[], sa_type=JSON)
    packers: int = 0
    """These two store its `Layout`, which is what the rest of the code reads."""
    fingerprint: dict[str, str] = Field(default={}, sa_type=JSON)
    """With `reuse`, it has a digest of each thing that the result depends on."""
    reused_from: str | None = None
    task_sources: dict[str, int] = Field(default={}, sa_type=JSON)
    """A sweep reuses so many tasks of each of these jobs. Its layout has only the others."""
    created_at: float = Field(index=True)

    state: str = "created"
    reason: str | None = None
    message: str | None = None
    exit_code: int | None = None
    nodes: list[str] = Field(default=[], sa_type=JSON)
    tasks: dict[str, int] | None = Field(default=None, sa_type=JSON)
    started_at: float | None = None
    ended_at: float | None = None
    state_changed_at: float
    estimated_start: float | None = None
    silent_since: float | None = None

    slurm_job_id: str | None = Field(default=None, index=True)
    claims: list[str] = Field(default=[], sa_type=JSON)
    """Each part so far has the Slurm id that was committed to, or NO_COPY."""
    released: int = 0
    """So many of the claims have been let go."""
    slurm_state: str | None = None
    routed_to: str | None = None
    """This is another cluster that the job asked for, or that the site's sbatch sent it to."""
    in_doubt: bool = True
    """An sbatch may have reached the controller without our knowing."""
    doubts: list[float] = Field(default=[], sa_type=JSON)
    watch_until: float | None = None
    """Until then a spare copy may still land, and has to be cancelled."""
    cancel_requested: bool = False
    cancelled_tasks: list[int] = Field(default=[], sa_type=JSON)
    why_ruled_out: str | None = None
    logs_expired: bool = False
    hold_requested: bool = False
    missing_since: float | None = None
    confirmed: bool = False
    settled: bool = False
    revision: int = 0
    """Every change raises it, so that a refresh never overwrites what it has not seen."""
    public_folder: str | None = None
    published_revision: int | None = None

    @property
    def slurm_ids(self) -> list[str]:
        return [claim for claim in self.claims if claim != NO_COPY]

    @property
    def files(self) -> JobFolder:
        return JobFolder(Path(self.folder))

    @property
    def has_ended(self) -> bool:
        return State(self.state).ended

    @property
    def layout(self) -> Layout:
        return Layout(self.arrays, self.packers)

    @property
    def size(self) -> int:
        """Counts its tasks. A job that is no sweep has one."""
        return sum(self.tasks.values()) if self.tasks else 1

    @property
    def is_reused(self) -> bool:
        """It has nothing to run, and never reaches Slurm."""
        return bool(self.reused_from or (self.task_sources and not self.layout.task_count))

    @property
    def is_given_up(self) -> bool:
        """It is a sweep that has cancelled itself at its `max_failures`, and not one that its user has cancelled."""
        return self.layout.is_sweep and not self.cancel_requested and self.files.is_marked("given-up")

    @property
    def was_turned_away(self) -> bool:
        """Slurm rejected it, or its run, and has no part of it."""
        return self.reason == Reason.REJECTED and self.slurm_job_id is None

    def apply_cuts(self, claims: Iterable[Claim]) -> None:
        self.arrays = self.layout.arrays_after_cuts(claims)

    def read_claims(self) -> tuple[Claim, ...]:
        """Also brings the layout up to the job's folder, which has what submit limits have made of it."""
        self.apply_cuts(claims := self.files.claims())
        self.packers = self.packers and (self.files.packer_count() or self.packers)
        return claims

    def tasks_for_nodes(self, submission: "SubmissionRow | None") -> str:
        """Spells a sweep's tasks as ranges like `0-4,7`, or as `xN` for N tasks for each match of a late glob."""
        if not (submission and self.layout.awaits_matches):
            return ranges(sorted(self.layout.tasks()))
        return f"x{math.prod(len(values) for name, values in submission.matrix.items() if name != submission.late)}"

    def watch_for_spares(self) -> None:
        self.watch_until = time.time() + WATCH_FOR_SPARES

    def is_placed_as(self, row: QueueRow) -> bool:
        """The tasks of a sweep may be in several partitions, so it is read back only once."""
        now = (row.partition, row.qos, row.account or self.account)
        return self.qos is not None and (self.layout.is_sweep or now == (self.partition, self.qos, self.account))

    def owns(self, slurm_id: str, name: str) -> bool:
        """Slurm reuses ids, so an id counts only under the name that it was submitted with."""
        part = part_number(name)
        return name == part_name(self.id, part) and self.claims[part : part + 1] == [slurm_id]


class SubmissionRow(Table, table=True):
    """This is the bulky part of a job, which hardly changes."""

    __tablename__ = "submission"

    job_id: str = Field(primary_key=True)
    spec: dict[str, Any] = Field(sa_type=JSON)
    requested: dict[str, Any] = Field(sa_type=JSON)
    base: str
    script: str
    image_path: str | None = None
    matrix: dict[str, list[str]] = Field(default={}, sa_type=JSON)
    zipped: bool = False
    late: str | None = None
    """These three make its `Matrix`. The values of a `late` variable are filled in once they are known."""
    snapshot: str | None = None
    parents: list[list[str]] = Field(default=[], sa_type=JSON)
    """Each is a job id and the end to wait for. `DependencyRow` indexes them."""
    sbatch_options: list[str] = Field(default=[], sa_type=JSON)
    sbatch_account: str | None = None
    """This is what `SBATCH_ACCOUNT` was, unless the script names an account."""

    @property
    def sweep(self) -> Matrix:
        return Matrix(self.matrix, zipped=self.zipped, late=self.late, of_script=bool(self.spec.get("script")))

    @property
    def follows(self) -> dict[str, list[str]]:
        """It is as in `JobSpec`, by id."""
        links = self.spec.get("depends_on", ())
        return {link["job"]: link.get("by", []) for link in links if link.get("each") or link.get("by")}

    @property
    def max_parallel(self) -> int | None:
        most: int | None = self.spec["max_parallel"]
        return most

    def dependencies(self) -> list["DependencyRow"]:
        return [DependencyRow(job_id=self.job_id, parent_id=parent, when=when) for parent, when in self.parents]


class DependencyRow(Table, table=True):
    __tablename__ = "dependency"

    job_id: str = Field(primary_key=True)
    parent_id: str = Field(primary_key=True, index=True)
    when: str = Field(primary_key=True)


class AttemptRow(Table, table=True):
    """It stores an `Outcome`."""

    __tablename__ = "attempt"

    job_id: str = Field(primary_key=True)
    number: int = Field(primary_key=True)
    state: str
    reason: str | None = None
    message: str | None = None
    exit_code: int | None = None
    worker: int | None = None
    nodes: list[str] = Field(default=[], sa_type=JSON)
    started_at: float | None = None
    ended_at: float | None = None
    cpus: int | None = None
    memory_mb: int | None = None
    time_limit: int | None = None
    elapsed: float | None = None
    cpu_seconds: float | None = None
    peak_memory_mb: float | None = None
    allocated: dict[str, float] | None = Field(default=None, sa_type=JSON)

    @property
    def node(self) -> str | None:
        return failed_node(self.reason, self.worker, self.nodes)


class TaskRow(Table, table=True):
    __tablename__ = "task"

    job_id: str = Field(primary_key=True)
    number: int = Field(primary_key=True)
    verdict: str
    """It is a `Verdict` with its attempts, as JSON."""


class PackerRow(Table, table=True):
    """It is like a task, for one of a packed sweep's Slurm jobs."""

    __tablename__ = "packer"

    job_id: str = Field(primary_key=True)
    number: int = Field(primary_key=True)
    verdict: str


class EventRow(Table, table=True):
    __tablename__ = "event"

    id: int | None = Field(default=None, primary_key=True)
    job_id: str = Field(index=True)
    time: float
    kind: str
    attempt: int | None = None
    message: str | None = None
