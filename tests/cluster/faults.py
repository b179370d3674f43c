"""Faults to inject, and ways to count what really happened."""

import re
import subprocess
import uuid
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

from gateway.reconcile.driver import SMALLEST_OVERLAPPED
from tests.cluster.harness import as_root, eventually, sacctmgr

SLURM_CONF = Path("/etc/slurm/slurm.conf")
WIDTH = SMALLEST_OVERLAPPED + 2
SUCCEEDED = ("succeeded", None, 0)
IN_AN_HOUR = {"start_at": "now+1h"}
COUNTED = 'echo "$GATEWAY_JOB_ID" >> starts'
"""A command that leaves one line for every start."""
UNTIL_GO = f'{COUNTED}; echo "attempt $GATEWAY_JOB_ATTEMPT"; until [ -e go ]; do sleep 0.2; done'
TIMED_OUT = "echo 'sbatch: error: Batch job submission failed: Socket timed out on send/recv operation' >&2; exit 1"


def bare_job(user, command=COUNTED, **fields):
    """Without a container, which is quicker where the container plays no part."""
    return user.job_file(command, image="none", **fields)


def submit(user, *flags, command=COUNTED, expect=0, **fields):
    return user.gateway("submit", bare_job(user, command, **fields), *flags, expect=expect).stdout.strip()


def wide(user, **sixth):
    """A run whose sbatch calls overlap."""
    jobs = [{"name": f"job{index}", **(sixth if index == 5 else {})} for index in range(WIDTH)]
    last = {"name": "last", "depends_on": [job["name"] for job in jobs]}
    return user.write("wide.yaml", {"defaults": {"image": "none", "command": COUNTED}, "jobs": [*jobs, last]})


def starts(user):
    path = user.folder / "starts"
    return path.read_text().split() if path.exists() else []


def until_started(user, count=1):
    eventually(lambda: len(starts(user)) == count, f"start number {count}")


def until_slurm_is_done(user):
    """Without running the gateway, which would learn something."""
    active = ("PENDING", "RUNNING", "COMPLETING")
    eventually(lambda: all(state not in active for *_, state in user.slurm_jobs()), "Slurm to finish the jobs")


def recorded(user):
    return sorted(job["id"] for job in user.json("list", "--all"))


def copies(user):
    return sorted(state for *_, state in user.slurm_jobs())


class Calls:
    """Counts a user's calls to Slurm."""

    def __init__(self, user):
        self._log = user.write("calls", "")
        for command in ("sbatch", "squeue", "sacct", "scontrol", "scancel", "sinfo"):
            user.wrap(command, f'echo {command} >> {self._log}; exec "$real" "$@"')

    def take(self):
        """The calls since the last time."""
        counts = Counter(self._log.read_text().split())
        self._log.write_text("")
        return dict(counts)


def edited_conf(**settings):
    """The text of slurm.conf with some settings replaced, or removed by None."""
    text = SLURM_CONF.read_text()
    for name, value in settings.items():
        text = re.sub(rf"^{name}=.*\n", "", text, flags=re.MULTILINE) + ("" if value is None else f"{name}={value}\n")
    return text


def without_accounting(user):
    """The real sacct, as it behaves at a site that keeps no accounts."""
    names = re.findall(r"^(AccountingStor\w+)=", SLURM_CONF.read_text(), re.MULTILINE)
    conf = user.write("no-accounting.conf", edited_conf(**dict.fromkeys(names)))
    user.wrap("sacct", f'SLURM_CONF={conf} exec "$real" "$@"')


@contextmanager
def stopped(daemon):
    try:
        as_root("clusterctl", "stop", daemon)
        yield
    finally:
        as_root("clusterctl", "start", daemon)


@contextmanager
def killed(node):
    try:
        as_root("clusterctl", "kill", node)
        yield
    finally:
        as_root("clusterctl", "start", node)


@contextmanager
def controller_wiped(next_id):
    """The controller starts again without its jobs, and counts from `next_id`."""
    original = SLURM_CONF.read_text()
    try:
        as_root("clusterctl", "stop", "slurmctld")
        SLURM_CONF.write_text(edited_conf(FirstJobId=next_id))
        as_root("clusterctl", "wipe", "slurmctld")
        yield
    finally:
        with stopped("slurmctld"):
            SLURM_CONF.write_text(original)


@contextmanager
def configured(*more_lines, **settings):
    original = SLURM_CONF.read_text()
    try:
        with stopped("slurmctld"):
            SLURM_CONF.write_text(edited_conf(**settings) + "".join(f"{line}\n" for line in more_lines))
        yield
    finally:
        with stopped("slurmctld"):
            SLURM_CONF.write_text(original)


@contextmanager
def limited(user, limit, value):
    def limits():
        shown = as_root("scontrol", "show", "assoc_mgr", "flags=assoc", f"users={user.account.pw_name}")
        return shown.replace("MaxWallPJ", "MaxWall")

    def set_to(setting):
        sacctmgr("modify", "user", user.account.pw_name, "set", f"{limit}={setting}")
        eventually(lambda: (f"{limit}={value}" in limits()) == (setting == value), "the controller to hear of it")

    set_to(value)
    try:
        yield
    finally:
        set_to(-1)


def own_account(user, *limits):
    """A new account with these limits for the user, so that no other test feels them."""
    name, user_name = f"lab{uuid.uuid4().hex[:6]}", user.account.pw_name
    sacctmgr("add", "account", name)
    sacctmgr("add", "user", user_name, f"account={name}", *limits)
    known = f"Account={name} UserName={user_name}"
    eventually(lambda: known in as_root("scontrol", "show", "assoc_mgr", "flags=assoc"), "the controller to hear of it")
    return name


def own_qos(*limits):
    name = f"qos{uuid.uuid4().hex[:6]}"
    sacctmgr("add", "qos", name, *limits)
    return name


def use_up_inodes(folder):
    """Returns the folder that holds them."""
    (filler := folder / "filler").mkdir()
    with suppress(OSError):
        for number in range(1000):
            (filler / str(number)).touch()
    return filler


@contextmanager
def small_disk(user, folder):
    """Seen on the login host only. Yields a function that fills it, but for some bytes."""
    user.run("mkdir", "-p", folder)
    options = f"size=2m,nr_inodes=500,uid={user.account.pw_uid},gid={user.account.pw_gid},mode=700"
    as_root("mount", "-t", "tmpfs", "-o", options, "tmpfs", folder)

    def fill(leaving=0):
        filler = folder / "filler"
        subprocess.run(["dd", "if=/dev/zero", f"of={filler}", "bs=4k"], capture_output=True, check=False)
        as_root("truncate", f"--size=-{leaving}", filler)
        return filler

    try:
        yield fill
    finally:
        as_root("umount", "--lazy", folder)


def with_limit(user, *limits, hidden=False):
    """The job fields that come under them. A QOS keeps its limits out of the account's record."""
    if not hidden:
        return {"slurm": {"account": own_account(user, *limits)}}
    qos = own_qos(*limits)
    return {"slurm": {"account": own_account(user, f"qos={qos}", f"defaultqos={qos}"), "qos": qos}}
