"""Submits the slots that are due, oldest first, each after the one before has ended."""

import time
from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from gateway.alerts.delivery import AlertSender
from gateway.context import Context
from gateway.errors import GatewayError, InputError, SlurmUnavailableError, StorageError, log
from gateway.reconcile.wait import watch
from gateway.schedules.alerts import send_alerts
from gateway.schedules.slots import bring_up_to_date, note_runs, request_for
from gateway.spec.document import Document
from gateway.spec.request import RunRequest
from gateway.store import queries
from gateway.store.folders import project_lock
from gateway.store.schedules import ScheduleRecord, Schedules, UnknownScheduleError
from gateway.submission.planning import plan_on_cluster
from gateway.submission.prepare import Options
from gateway.submission.received import as_received
from gateway.submission.submit import StillActive, submit
from gateway.util.files import plain_storage_errors
from gateway.util.locks import Lock

_FIRST_PAUSE, _LONGEST_PAUSE = 240, 3600


def run_schedules(context: Context, stay: float, *, slurm_answers: bool) -> None:
    """Where it leaves slots waiting behind one that it has submitted, it goes on with them for `stay` seconds."""
    schedules, deadline, behind = Schedules(context.config.home), time.monotonic() + stay, []
    for name in [each.name for each in schedules.all() if context.cluster_if_known in (each.cluster, None)]:
        try:
            with plain_storage_errors(), suppress(UnknownScheduleError):
                with schedules.changing(name) as record:
                    bring_up_to_date(context, record)
                if slurm_answers and submit_next(context, name):
                    behind.append(name)
                send_alerts(context, name)
        except StorageError as error:
            log.warning('The schedule "%s" has to wait. %s', name, error)
    for name in behind if stay else ():
        with suppress(GatewayError):  # The next sync goes on.
            work_off(context, name, deadline=deadline)


def work_off(context: Context, name: str, slots: set[str] | None = None, deadline: float | None = None) -> None:
    """Returns once none of these slots is waiting, or none at all. Raises if the next cannot be submitted."""
    schedules = Schedules(context.config.home)
    while (record := schedules.get(name)).waiting and (slots is None or not slots.isdisjoint(record.waiting)):
        if record.paused:
            raise GatewayError(f'"{name}" has been paused. Its slots wait for "gateway schedule resume {name}".')
        if active := context.read(queries.active_job_of_run_named, record.cluster, name):
            wait_for_runs(context, [active.run_id], deadline)
        elif deadline and time.monotonic() > deadline:
            return
        elif not submit_next(context, name):
            if problem := schedules.get(name).problem:
                raise InputError(f'{problem}\nThe slot stays due, and "gateway sync" tries again.')
            time.sleep(1)  # Another command is submitting it.


def wait_for_runs(context: Context, run_ids: Collection[str], deadline: float | None = None) -> None:
    ids = [job.id for jobs in context.read(queries.jobs_of_runs, run_ids).values() for job in jobs]
    alerts = AlertSender(context, ids)
    for _ in watch(context, ids, deadline and max(deadline - time.monotonic(), 0)):
        alerts.deliver_now_and_then()
    alerts.deliver()


def submit_next(context: Context, name: str) -> bool:
    """Returns whether it submitted a slot."""
    schedules = Schedules(context.config.home)
    with ExitStack() as held:
        if not _take(schedules.lock(name, "submitting"), held):
            return False
        with schedules.changing(name) as record:
            bring_up_to_date(context, record)
        if record.paused or not record.waiting or time.time() < record.retry_at:
            return False
        if context.read(queries.active_job_of_run_named, record.cluster, name):
            return False
        if record.laptop and not _take(project_lock(Path(record.base)), held):  # Its files are just arriving.
            return False
        slot, problem, is_sound = record.waiting[0], None, False
        try:
            there, request = _as_when_added(context, record, slot)
            # Slurm would otherwise get a job to reject at each sync.
            is_sound = bool(plan_on_cluster(there, request, quiet=True, dry=True))
            submit(there, request, Options(record.key_of(slot), no_overlap=True))
        except (StillActive, SlurmUnavailableError):
            return False
        except GatewayError as error:
            problem = str(error)
            log.info('The slot %s of "%s" stays due.', slot, name)
        with schedules.changing(name) as record:
            note_runs(context, record)
            _note_problem(record, problem if slot in record.waiting else None, is_sound=is_sound)
        return slot not in record.waiting


def _take(lock: Lock, held: ExitStack) -> bool:
    if is_taken := lock.try_acquire():
        held.callback(lock.release)
    return is_taken


def _as_when_added(context: Context, record: ScheduleRecord, slot: str) -> tuple[Context, RunRequest]:
    request = request_for(record, slot)
    if not record.laptop:
        return context, request
    defaults = Document(record.laptop["defaults"], "your laptop's config.yaml")
    config = replace(context.config, known_as=record.laptop["name"], callers_defaults=defaults)
    return Context(config), as_received(request, config.personal)


def _note_problem(record: ScheduleRecord, problem: str | None, *, is_sound: bool) -> None:
    """A sound request that fails, as in a build, is costly. So it is tried less and less often."""
    if problem and is_sound:
        record.retry_at = time.time() + min(_FIRST_PAUSE * 2**record.failures, _LONGEST_PAUSE)
        record.failures += 1
    record.problem, record.failures = problem, record.failures if problem else 0
