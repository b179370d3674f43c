"""What all users' gateway jobs have held, from Slurm's accounting."""

import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from gateway.admin.inventory import for_cluster, tools_of
from gateway.errors import GatewayError, log
from gateway.lifecycle.states import meaning_of
from gateway.results import SiteUsage
from gateway.site.config import Config
from gateway.slurm import values
from gateway.slurm.accounts import keeps_accounts
from gateway.slurm.commands import CommandsBackend
from gateway.slurm.sbatch import read_comment
from gateway.util.ids import JOB_ID, job_of_part

_COLUMNS = "JobID,User,Account,Partition,QOS,State,ElapsedRaw,AllocTRES,JobName,WorkDir,Comment"
Row = Mapping[str, str]


def site_usage(cluster: str | None, by: str, since: float) -> list[SiteUsage]:
    """Returns the usage with the dearest first, and warns of what the figures may lack."""
    slurm = CommandsBackend(tools_of(for_cluster(Config.load(), cluster)))
    if not keeps_accounts(settings := slurm.settings()):
        raise GatewayError('Slurm keeps no accounts here, so only each user\'s own "gateway usage" knows their jobs.')
    if os.getuid() and "jobs" in settings.get("PrivateData", "").lower():
        log.warning("PrivateData may hide other users' jobs from you. Root sees them all.")
    if by in ("queue", "image") and "job_comment" not in settings.get("AccountingStoreFlags", ""):
        log.warning("Images and queues are in comments, which need AccountingStoreFlags=job_comment.")
    start = f"--starttime=uts{max(1_000_000_000, int(min(since, time.time() - 1)))}"
    rows = slurm.sacct(_COLUMNS.split(","), "--allusers", "--allocations", "--truncate", start, "--endtime=now")
    return add_up(rows, by, {each.name: each.usage_factor for each in slurm.qos()})


def add_up(rows: Iterable[Row], by: str, factors: Mapping[str, float]) -> list[SiteUsage]:
    ours = list(filter(_is_ours, rows))
    last_attempts = {(row["JobID"], row["JobName"]): row for row in ours}
    groups: dict[str | None, list[Row]] = defaultdict(list)
    for row in ours:
        groups[_group_of(last_attempts[row["JobID"], row["JobName"]], by)].append(row)
    found = [_sum(group, attempts, factors) for group, attempts in groups.items()]
    return sorted(found, key=lambda each: (-each.tokens, each.group or ""))


def _is_ours(row: Row) -> bool:
    """A job with a comment of its own is known by its name, which is that of its folder."""
    job_id = job_of_part(row["JobName"])
    return bool(read_comment(row["Comment"]) or (JOB_ID.fullmatch(job_id) and row["WorkDir"].endswith(f"/{job_id}")))


def _group_of(last: Row, by: str) -> str | None:
    comment, meaning = read_comment(last["Comment"]), meaning_of(last["State"].partition(" ")[0])
    return {
        "user": last["User"],
        "account": last["Account"],
        "queue": comment.get("queue") or last["Partition"],
        "image": comment.get("image"),
        "state": meaning[0].value if meaning else None,
    }[by] or None


def _sum(group: str | None, attempts: Sequence[Row], factors: Mapping[str, float]) -> SiteUsage:
    hours: dict[str, float] = defaultdict(float)
    for row in attempts:
        for name, amount in values.resources(row["AllocTRES"]).items():
            factor = factors.get(row["QOS"], 1) if name == "billing" else 1
            hours[name] += amount * factor * (values.number(row["ElapsedRaw"]) or 0) / 3600
    jobs = {(row["JobID"], row["JobName"]) for row in attempts}
    count = sum(len(values.indexes(slurm_id.partition("_")[2]) or [0]) for slurm_id, _ in jobs)
    users = len({row["User"] for row in attempts})
    return SiteUsage(group, count, users, *(round(hours[name], 6) for name in ("cpu", "gres/gpu", "billing")))


def as_prometheus(by: str, rows: Sequence[SiteUsage]) -> Iterator[str]:
    """Writes the text format, as node_exporter's textfile collector reads it."""
    for name in ("jobs", "users", "cpu_hours", "gpu_hours", "tokens"):
        yield f"# HELP gateway_{name} The {name.replace('_', ' ')} of gateway jobs in the period."
        yield f"# TYPE gateway_{name} gauge"
        for row in rows:
            label = (row.group or "").replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
            yield f'gateway_{name}{{{by}="{label}"}} {getattr(row, name)}'
