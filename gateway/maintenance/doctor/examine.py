"""Checks the set-up short of running a job: the settings, Slurm, Apptainer, the folders and the database."""

import errno
import os
import re
import shlex
import stat
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from gateway.context import Context
from gateway.errors import GatewayError, InputError, Problem, SlurmUnavailableError, StorageError
from gateway.facts import live_view
from gateway.images.apptainer import NEWER_RUNTIME, Apptainer, too_old
from gateway.maintenance.doctor.trial import TRIAL_CHECKS, Trial, run_trial, skipped
from gateway.maintenance.sync import INSTALL_SYNC, neglect
from gateway.plan.draft import ClusterView
from gateway.plan.queues import Offer, offers
from gateway.reporting.summaries import summaries
from gateway.results import Check
from gateway.site.config import Config
from gateway.slurm.accounts import charged, default_account, enforced, keeps_accounts
from gateway.slurm.tools import SlurmTools
from gateway.store import queries
from gateway.store.database import Database, file_locks_work
from gateway.store.folders import size_now, text_if_any
from gateway.submission.budgets import budget_of
from gateway.util.files import FULL, gateway_home, personal_file
from gateway.util.locks import ABANDONED_AFTER, Lock
from gateway.util.programs import user_name
from gateway.util.units import MB_PER_GB, count_of, format_size

_COMMANDS = ("sbatch", "squeue", "scontrol", "scancel", "srun")
_OLDEST_RELEASE = (22, 5)
_NEED_THE_CONTROLLER = ("queues", "accounting", "account")
_TELL_ADMIN = "Tell the cluster's admin."
_LEAST_MB, _COMFORTABLE_MB = 10, MB_PER_GB
_MOVE_HOME = "set GATEWAY_HOME to a folder of your own that compute nodes share"
_HOST_ONLY_LOCKS = {"nolock", "localflock", "local_lock=all", "local_lock=posix"}


def examine_without_site(error: InputError, *, run: bool) -> list[Check]:
    """With a site file that does not load, the other checks use the default settings."""
    cure = 'Have the site\'s admin mend it; "gateway admin check" tests it. The checks below go without it.'
    config = Config(gateway_home(), personal_file=personal_file())
    return examine(config, Trial() if run else None, Check("site file", "failed", str(error), cure))


def examine(config: Config, trial: Trial | None, broken_site: Check | None = None) -> list[Check]:
    context = Context(config)
    source = config.site_document.source or f"There is no {config.site_file}, so each partition is a queue."
    checks = [
        broken_site or Check("site file", "ok", source),
        _check_personal(config),
        *_check_slurm(context.on_chosen_cluster()),
        _check_apptainer(config),
        *_check_storage(context),
    ]
    if trial is None:
        return checks
    # Jobs run without slurmdbd.
    if failed := [each.name for each in checks if each.status == "failed" and each.name != "accounting"]:
        return checks + skipped(TRIAL_CHECKS, f"Mend this first: {', '.join(failed)}.")
    return checks + run_trial(config, trial)


def _check_personal(config: Config) -> Check:
    name, file = "personal file", config.personal_file
    if file is None or not os.path.exists(file):
        return Check(name, "ok", f"There is no {file}, which is optional.")
    problems: list[Problem] = []
    for part in ("personal", "registries", "datasets"):
        try:
            getattr(config, part)
        except InputError as error:
            problems += error.problems
    if problems:
        return Check(name, "failed", str(InputError(*problems)), f"Edit {file}, or move it away.")
    return Check(name, "ok", str(file))


def _check_apptainer(config: Config) -> Check:
    name = "apptainer"
    try:
        version = Apptainer(config.site.apptainer).version()
    except GatewayError as error:
        cure = "Install it or load its module, or set apptainer.path or apptainer.setup in the site file."
        return Check(name, "warning", f"{error} Pulls run as jobs, so only nodes need it.", cure)
    if complaint := too_old(version):
        return Check(name, "failed", complaint, NEWER_RUNTIME)
    return Check(name, "ok", version)


def _check_slurm(context: Context) -> Iterator[Check]:
    yield (commands := _check_commands(context.tools))
    if commands.status == "failed":
        yield from skipped(("controller", *_NEED_THE_CONTROLLER), "Needs Slurm's commands.")
        return
    try:
        configured = context.slurm().settings()
        cluster = live_view(context)
        context.slurm().jobs()
    except GatewayError as error:
        cure = f'Try "scontrol ping". If it fails too, slurmctld or munge is down, or out of reach. {_TELL_ADMIN}'
        unreachable = isinstance(error, SlurmUnavailableError)
        yield Check("controller", "failed", str(error), cure if unreachable else 'Set slurm.backend to "commands".')
        yield from skipped(_NEED_THE_CONTROLLER, "Needs the controller.")
        return
    available = sum(node.available for node in cluster.nodes)
    in_service = f"{available} of {count_of(len(cluster.nodes), 'node')} in service"
    name, release = configured.get("ClusterName"), configured.get("SLURM_VERSION")
    yield Check("controller", "ok", f'Cluster "{name}", Slurm {release}, {in_service}')
    yield _check_queues(context.config, cluster)
    yield _check_accounting(context, configured)
    yield _check_account(context, configured)


def _check_commands(tools: SlurmTools) -> Check:
    name = "slurm commands"
    if missing := [command for command in _COMMANDS if not _exists(tools, command)]:
        where = f"in {tools.bin_dir}" if tools.bin_dir else "on PATH"
        cure = "Run this on a login node, load Slurm's module, or set slurm.bin_dir in the site file."
        return Check(name, "failed", f"Not {where}: {', '.join(missing)}.", cure)
    try:
        # Sites wrap sbatch, but seldom scontrol.
        said = tools.ask("scontrol", "--version")
    except SlurmUnavailableError as error:
        return Check(name, "failed", str(error), f"Check that SLURM_CONF is unset or right. Otherwise: {_TELL_ADMIN}")
    release = re.search(r"slurm\S* ((\d+)\.(\d+)\S*)", said)
    detail = f"Slurm {release[1] if release else 'of an unknown release'}, with {tools.locate('sbatch')}"
    if release and (int(release[2]), int(release[3])) < _OLDEST_RELEASE:
        return Check(name, "warning", f"{detail}. The gateway is untested before 22.05.", "Upgrade Slurm.")
    return Check(name, "ok", detail)


def _exists(tools: SlurmTools, command: str) -> bool:
    try:
        return bool(tools.locate(command))
    except SlurmUnavailableError:
        return False


def _check_queues(config: Config, cluster: ClusterView) -> Check:
    mine = [offer for offer in offers(config, cluster) if offer.allowed]
    if not mine:
        cure = 'Ask to join one of their groups or accounts. "gateway queues --all" lists the queues.'
        return Check("queues", "failed", "No queue is open to you.", cure)
    closed = [f'"{offer.name}" {why}' for offer in mine if (why := _why_closed(offer, cluster))]
    if closed:
        cure = f'{_TELL_ADMIN} "sinfo -R" and "gateway admin check" say more.'
        return Check("queues", "failed" if len(closed) == len(mine) else "warning", f"{'; '.join(closed)}.", cure)
    return Check("queues", "ok", ", ".join(offer.name for offer in mine))


def _why_closed(offer: Offer, cluster: ClusterView) -> str | None:
    partitions = [cluster.partition(name) for name in offer.partitions.split(",")] if offer.partitions else []
    if not all(partitions):
        return "names a partition that does not exist"
    if partitions and not any(partition and partition.state == "UP" for partition in partitions):
        return "has a partition that is not up"
    return None if any(node.available for node in offer.nodes(cluster)) else "has no node in service"


def _check_accounting(context: Context, configured: Mapping[str, str]) -> Check:
    name, without = "accounting", "Jobs run, but their use of CPU and memory is not known afterwards."
    if not keeps_accounts(configured):
        return Check(name, "warning", f"Slurm keeps no accounts. {without}", "Ask the admin to set up slurmdbd.")
    if not _exists(context.tools, "sacct"):
        return Check(name, "warning", f"sacct is missing. {without}", "Ask the admin to install it beside sbatch.")
    try:
        context.slurm().accounting(["1"])
    except GatewayError as error:
        return Check(name, "failed", str(error), f"slurmdbd is down or out of reach. Jobs still run. {_TELL_ADMIN}")
    return Check(name, "ok", "slurmdbd answers")


def _check_account(context: Context, configured: Mapping[str, str]) -> Check:
    name, user = "account", user_name()
    if not keeps_accounts(configured):
        return Check(name, "skipped", "Needs accounting.")
    try:
        known = context.slurm().associations(user)
    except SlurmUnavailableError as error:
        return Check(name, "warning", str(error), f'Try "scontrol show assoc_mgr". If it fails too: {_TELL_ADMIN}')
    if not (mine := sorted({each.account for each in known if each.user == user})):
        if "associations" not in enforced(configured):
            return Check(name, "ok", f"{user} is in no account, and Slurm asks for none")
        cure = f"Ask the admin to run: sacctmgr add user {user} account=ACCOUNT"
        return Check(name, "failed", f"{user} is in no Slurm account, so Slurm refuses every job.", cure)
    default = default_account(known, user)
    for association in charged(known, user, default or "", None):
        if budget_of(association, context.config.site).balance == 0:
            cure = 'Choose another project, or ask the admin for more. "gateway balance" shows the figures.'
            return Check(name, "warning", f'The budget of account "{association.account}" is used up.', cure)
    return Check(name, "ok", ", ".join(f"{each} (default)" if each == default else each for each in mine))


def _check_storage(context: Context) -> Iterator[Check]:
    config = context.config
    yield (state := _check_state(config.home))
    for name, key, folder in (("job folder", "jobs", config.jobs_dir), ("image folder", "images", config.images_dir)):
        moved = bool(getattr(config.site.paths, key))
        if moved or (state.status != "failed" and os.path.lexists(folder)):
            check = _check_writable(name, folder, f"ask the admin to correct paths.{key}" if moved else _MOVE_HOME)
            if moved or check.status == "failed":
                yield check
    if state.status == "failed":
        yield from skipped(("locks", "database"), "Needs the state folder.")
        return
    yield (locks := _check_locks(context.database))
    failed = locks.status == "failed"
    yield (database := Check("database", "skipped", "Needs locks.") if failed else _check_database(context))
    if database.status == "ok" and (size_now(context.database.path) > 0 or (config.home / "schedules").is_dir()):
        recent = summaries(context, context.read(queries.most_relevant, queries.Filter(), 50))
        if said := neglect(context, recent):
            yield Check("sync", "warning", said, INSTALL_SYNC)


def _check_state(home: Path) -> Check:
    name = "state folder"
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = home.stat()
    except OSError as error:
        return _unwritable(name, home, error, _MOVE_HOME)
    if status.st_uid != os.getuid():
        return Check(name, "failed", f"{home} belongs to {user_name(status.st_uid)}.", f"Instead, {_MOVE_HOME}.")
    mode, make_private = stat.S_IMODE(status.st_mode), f"chmod 700 {shlex.quote(str(home))}"
    if mode & 0o022:
        return Check(name, "failed", f"{home} has mode {mode:o}, so others could replace your jobs.", make_private)
    check = _check_writable(name, home, _MOVE_HOME)
    if check.status == "ok" and mode & 0o077:
        return Check(name, "warning", f"{home} has mode {mode:o}, so others can look into it.", make_private)
    return check


def _check_writable(name: str, folder: Path, move_it: str) -> Check:
    """A folder that is not there yet will be made in the nearest one that is."""
    existing = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    try:
        # Only a write that reaches the server meets a quota.
        with tempfile.NamedTemporaryFile(dir=existing, prefix=".doctor") as probe:
            probe.write(os.urandom(64 * 1024))
            probe.flush()
            os.fsync(probe.fileno())
        space = os.statvfs(existing)
    except OSError as error:
        return _unwritable(name, folder, error, move_it)
    free = space.f_bavail * space.f_frsize / 1024**2
    if space.f_blocks and free < _COMFORTABLE_MB:
        return Check(name, "failed" if free < _LEAST_MB else "warning", f"{folder} has {format_size(free)} free.", FULL)
    kind, _ = mount_of(existing)
    if kind in ("tmpfs", "ramfs"):
        detail = f"{folder} is in this host's memory, which other hosts cannot see."
        return Check(name, "warning", detail, f"Unless this is the only node, {move_it}.")
    return Check(name, "ok", f"{folder} ({kind or 'unknown file system'}, {format_size(free)} free)")


def _unwritable(name: str, folder: Path, error: OSError, move_it: str) -> Check:
    full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    cure = FULL if full else f"Check the path and its permissions, or {move_it}."
    return Check(name, "failed", f"{folder} cannot be written ({error.strerror}).", cure)


def mount_of(folder: Path, table: Path = Path("/proc/self/mounts")) -> tuple[str | None, set[str]]:
    """Returns the type and the options of a folder's file system."""
    rows = (line.split(" ") for line in text_if_any(table, "surrogateescape").splitlines())
    real, found = folder.resolve(), {}
    for _, escaped, kind, options, *_ in rows:
        point = re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), escaped)
        if real.is_relative_to(point):
            found[len(point)] = kind, set(options.split(","))
    return found[max(found)] if found else (None, set())


def _check_locks(database: Database) -> Check:
    name = "locks"
    try:
        with database.lock(f"doctor.{os.urandom(4).hex()}", patience=1) as held:
            exclusive = not Lock(held.path).try_acquire()
        native = file_locks_work(database.home)
    except (OSError, StorageError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        detail = f"No lock, which is a symbolic link, can be made in {database.home / 'locks'} ({cause})."
        return Check(name, "failed", detail, f"Check its permissions. If its file system has no links, {_MOVE_HOME}.")
    if not exclusive:
        return Check(name, "failed", "A lock could be taken twice.", f"On another file system, {_MOVE_HOME}.")
    host_only = sorted(mount_of(database.home)[1] & _HOST_ONLY_LOCKS)
    if native and not host_only:
        return Check(name, "ok", "File locks work, and so do the gateway's own")
    how = f"stop at this host ({host_only[0]})" if native else "are refused"
    return Check(name, "ok", f"File locks {how}. The gateway's own work, and are enough")


def _check_database(context: Context) -> Check:
    name, database = "database", context.database
    # Opening it would make an empty one, and the next command would then not restore it.
    if size_now(database.path) == 0 or not os.path.lexists(database.path):
        return Check(name, "ok", "There is none. The next command makes it, from the job folders if there are any")
    try:
        with database.lock("database", patience=ABANDONED_AFTER + 10):
            pass
        if not database.is_sound():
            cure = '"gateway doctor --rebuild" sets it aside and restores it from the job folders.'
            return Check(name, "failed", f"{database.path} is damaged.", cure)
        jobs = context.read(queries.count_jobs, queries.Filter())
    except StorageError as error:
        cause, _, cure = str(error).rpartition(". ")
        return Check(name, "failed", f"{cause}.", cure)
    return Check(name, "ok", f"{database.path} is sound, with {count_of(jobs, 'job')}")
