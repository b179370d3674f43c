"""A tiny real job, which proves that a node sees the user's folders and can start a container."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gateway.context import Context
from gateway.errors import GatewayError, WaitTimeoutError, log
from gateway.facts import Facts
from gateway.lifecycle.states import Reason, State
from gateway.maintenance.rebuild import warn_of_jobs_left_behind
from gateway.plan.queues import offers
from gateway.reconcile.control import cancel
from gateway.reconcile.refresh import Ask, refresh
from gateway.reconcile.wait import watch
from gateway.reporting.details import details
from gateway.results import Check, JobDetail
from gateway.site.config import Config
from gateway.spec.job import NO_IMAGE
from gateway.spec.layers import Layer
from gateway.spec.request import read_request
from gateway.store.folders import JobFolder, remove_tree
from gateway.submission.images import close_own_folders, has_default_queue
from gateway.submission.planning import plan_on_cluster
from gateway.submission.submit import submit
from gateway.util.files import plain_storage_errors
from gateway.util.units import format_duration

TRIAL_CHECKS = _JOB, _FILES, _CONTAINER = "trial job", "shared files", "container"
_USUAL_WAIT = _TIME_LIMIT = 300
_SYSTEM_FOLDERS = ("usr", "bin", "sbin", "lib", "lib64")
_UNREACHABLE_FILES = 73
_COMMAND = f"""read -r word </doctor/question && echo "$word" >/doctor/answer || exit {_UNREACHABLE_FILES}
probe=${{TMPDIR:-/tmp}}/probe
if echo '#!/bin/sh' >"$probe" && chmod +x "$probe" && ! "$probe"; then : >/doctor/noexec; fi"""
_SHARE_FILES = (
    "Set paths.jobs, or else GATEWAY_HOME, to a folder that compute nodes mount writable at the same path. They must "
    "also be able to read GATEWAY_HOME and paths.images."
)


@dataclass(frozen=True)
class Trial:
    queue: str | None = None
    image: str | None = None
    timeout: float | None = None
    fields: Mapping[str, Any] = field(default_factory=dict)
    """The site's users have to add these to a job."""


def run_trial(config: Config, trial: Trial) -> list[Check]:
    context, word = Context(_without_personal_extras(config)), os.urandom(6).hex()
    exchange, sandbox = config.jobs_dir / f".doctor-{word}", config.images_dir / f"doctor-{word}"
    try:
        with plain_storage_errors(), ExitStack() as afterwards:
            for folder in (exchange, sandbox):
                afterwards.callback(remove_tree, folder)
            warn_of_jobs_left_behind(context)  # Once it has a job, the home is new no longer.
            close_own_folders(config)
            exchange.mkdir(mode=0o700, parents=True)
            trial = replace(trial, queue=trial.queue or _queue_if_none_is_default(context.on_chosen_cluster()))
            (exchange / "question").write_text(f"{word}\n")
            job = _run(context, _fields(trial, exchange, sandbox), trial.timeout)
            answered = (exchange / "answer").exists() and (exchange / "answer").read_text() == f"{word}\n"
            noexec = (exchange / "noexec").exists()
    except GatewayError as error:
        cure = 'Do as that says, or try another --queue or --image. "gateway admin check" tests the site file.'
        return _did_not_run(str(error), cure)
    *checks, container = _judge(job, config, trial, answered=answered)
    if noexec:
        cure = "Set paths.scratch to a folder on the nodes that is not mounted noexec."
        container = Check(_CONTAINER, "warning", "A job's /tmp is mounted noexec, so no program in it can run.", cure)
    return [*checks, container]


def _queue_if_none_is_default(context: Context) -> str | None:
    config, cluster = context.config, Facts(context).view()
    if has_default_queue(config, cluster) or config.personal.data.get("queue"):
        return None
    return next((offer.name for offer in offers(config, cluster) if offer.allowed), None)


def _without_personal_extras(config: Config) -> Config:
    """Defaults that say where the user may run stay. Mounts, GPUs and retries are meant for their own programs."""
    personal, plain = config.personal, replace(config)
    kept = {name: value for name, value in personal.data.items() if name in ("cluster", "queue", "project", "slurm")}
    vars(plain)["personal"] = Layer(kept, personal.document, personal.at)
    return plain


def _fields(trial: Trial, exchange: Path, sandbox: Path) -> dict[str, Any]:
    fields = {"name": "doctor", "base": "none", "logs": {"collect": True}, "resources": {}, **trial.fields}
    fields |= {"queue": trial.queue} if trial.queue else {}
    if trial.image == NO_IMAGE:
        return fields | {"image": NO_IMAGE, "command": ["/bin/sh", "-c", _COMMAND.replace("/doctor", '"$0"'), exchange]}
    mounts = [{"source": str(exchange), "target": "/doctor"}, *(() if trial.image else _make_sandbox(sandbox))]
    return fields | {"image": trial.image or str(sandbox), "mounts": mounts, "command": ["/bin/sh", "-c", _COMMAND]}


def _make_sandbox(root: Path) -> Iterator[dict[str, str]]:
    """Makes an empty image, and yields the mounts that lend it the node's own programs."""
    (root / "etc").mkdir(parents=True)
    for name in ("passwd", "group"):
        (root / "etc" / name).touch()
    for name in _SYSTEM_FOLDERS:
        if (own := Path("/", name)).is_symlink():
            (root / name).symlink_to(own.readlink())
        elif own.is_dir():
            (root / name).mkdir()
            yield {"source": str(own), "target": str(own), "mode": "ro"}


def _run(context: Context, fields: dict[str, Any], timeout: float | None) -> JobDetail:
    """Returns the job as it ended, or as it stood before it was cancelled."""
    (plan,) = plan_on_cluster(context, read_request(None, fields), quiet=True)
    fields["resources"] = fields["resources"] | {"timeout": min(plan.price.time_limit or _TIME_LIMIT, _TIME_LIMIT)}
    job_ids = [job.id for job in submit(context, read_request(None, fields))]
    try:
        try:
            for (row,) in watch(context, job_ids, _USUAL_WAIT if timeout is None else timeout):
                if row.reason == Reason.BLOCKED:
                    break
        except WaitTimeoutError:
            refresh(context, job_ids, Ask.NOW)
        return details(context, job_ids, None)[0]
    finally:
        if not context.load(job_ids)[0].has_ended:
            log.info("Cancelling %s.", job_ids[0])
            cancel(context, job_ids)


def skipped(names: Iterable[str], why: str) -> list[Check]:
    return [Check(name, "skipped", why) for name in names]


def _did_not_run(detail: str, cure: str) -> list[Check]:
    return [Check(_JOB, "failed", detail, cure), *skipped((_FILES, _CONTAINER), "Needs the trial job.")]


def _judge(job: JobDetail, config: Config, trial: Trial, *, answered: bool) -> Iterator[Check]:
    more, message = f'"gateway status {job.id}" says more.', job.message or ""
    if not job.state.ended:
        waited = format_duration(_USUAL_WAIT if trial.timeout is None else trial.timeout)
        stuck = "cannot start" if job.reason == Reason.BLOCKED else f"was still {job.state} after {waited}"
        cure = 'Try another --queue, or a longer --timeout. "gateway queues" shows what is free.'
        yield from _did_not_run(f"{job.id} {stuck}, and was cancelled. {message}".strip(), cure)
        return
    if job.state == State.CANCELLED or job.reason in (Reason.NODE_FAILURE, Reason.PREEMPTED):
        yield from _did_not_run(f"{job.id} did not finish. {message}", f"Try again. {more}")
        return
    node = ", ".join(job.nodes) or "The node"
    yield Check(_JOB, "ok", f'Slurm started {job.id} in queue "{job.queue}"')
    if not (answered or JobFolder(config.jobs_dir / job.id).record()):
        yield Check(_FILES, "failed", f"{node} left no trace in {job.folder}.", _SHARE_FILES)
        yield Check(_CONTAINER, "skipped", "Needs shared files.")
        return
    unseen = " does not exist on " in message
    container_ran = job.state == State.SUCCEEDED or job.exit_code == _UNREACHABLE_FILES
    if answered:
        yield Check(_FILES, "ok", f"{node} read and wrote {config.jobs_dir}")
    elif unseen or container_ran:
        cure = f"{_SHARE_FILES} The sources of the site's container.mounts must exist there too."
        detail = message if unseen else f"{node} could not read and write {config.jobs_dir}."
        yield Check(_FILES, "failed", detail, cure)
    else:
        yield Check(_FILES, "ok", f"{node} read and wrote {job.folder}")
    if trial.image == NO_IMAGE or unseen:
        yield Check(_CONTAINER, "skipped", "Needs shared files." if unseen else "No image was asked for.")
    elif container_ran:
        yield Check(_CONTAINER, "ok", f"{node} started {trial.image or 'a container of its own programs'}")
    else:
        yield Check(_CONTAINER, "failed", "\n".join([message, *job.log_tail[-3:]]), f"{_cure(job, trial)} {more}")


def _cure(job: JobDetail, trial: Trial) -> str:
    said = " ".join([job.message or "", *job.log_tail]).lower()
    if "apptainer is not on" in said:
        return "Install Apptainer on the compute nodes, or say in the site file where it is."
    if "namespace" in said:
        return "Let users create user namespaces on the nodes (user.max_user_namespaces), or install apptainer-suid."
    if "fuse" in said or "squashfs" in said:
        return "Install squashfuse on the nodes and let users open /dev/fuse, or install apptainer-suid."
    if "could not be made" in said:
        return "Set paths.scratch in the site file to a folder that users can write on the nodes."
    image = "Check that the image has /bin/sh." if trial.image else "Try a real image with --image."
    return f'{image} If that is not it, show the admin what "apptainer exec" says on that node.'
