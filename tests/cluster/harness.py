"""Drives the installed `gateway` command as an ordinary user. The tests themselves run as root on the login host."""

import json
import os
import pwd
import re
import shlex
import shutil
import signal
import subprocess
import time
import urllib.error
import urllib.request
import uuid
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import pytest
import yaml

from tests.cluster import warm_start

PATH = "/usr/local/bin:/usr/bin:/bin"
SHARED_IMAGES = "test-images"
_STARTED_AFRESH = set()


def eventually(condition, what):
    deadline = time.monotonic() + 240
    while True:
        began = time.monotonic()
        if value := condition():
            return value
        assert time.monotonic() < deadline, f"still waiting for {what}"
        # A costly look would otherwise take the cores from what it waits for.
        time.sleep(min(max(3 * (time.monotonic() - began), 0.3), 2))


def as_root(*arguments):
    return subprocess.run(arguments, check=True, capture_output=True, text=True).stdout


def sacctmgr(*arguments):
    """One at a time, since tests that run side by side change the same tree of accounts."""
    return as_root("flock", "/run/sacctmgr.lock", "sacctmgr", "--immediate", *arguments)


def checked(finished, expect):
    assert 'File "/opt/gateway' not in finished.stderr, finished.stderr
    said = f"exit {finished.returncode}\n{finished.stdout}\n{finished.stderr}"
    assert expect is None or finished.returncode == expect, said
    return finished


@cache
def pulled_busybox(name):
    user = User(name)
    user.gateway("image", "pull", "busybox")
    return user.home / "images"


class User:
    """One user with a project folder and a GATEWAY_HOME of their own.

    If `warm`, each command skips Python's start from its second use on.
    If `gets_busybox`, the first job finds that image in the cache.
    """

    warm = gets_busybox = False

    def __init__(self, name="alice", home_name="state"):
        self.account = pwd.getpwnam(name)
        self.root = Path(self.account.pw_dir) / f"test-{uuid.uuid4().hex[:8]}"
        self.folder = self.root / "project"
        self.home = self.root / home_name
        self.bin = self.root / "bin"
        self.environment = {"PATH": f"{self.bin}:{PATH}", "HOME": self.account.pw_dir, "GATEWAY_HOME": str(self.home)}
        self.run("mkdir", "-p", self.folder, self.bin, cwd="/")

    def start(self, *arguments, cwd=None, env=None, **options):
        return subprocess.Popen(
            [str(argument) for argument in arguments],
            user=self.account.pw_uid,
            group=self.account.pw_gid,
            extra_groups=os.getgrouplist(self.account.pw_name, self.account.pw_gid),
            cwd=cwd or self.folder,
            env=self.environment | (env or {}),
            **{"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options},
        )

    def run(self, *arguments, expect=0, stdin="", seconds=280, **options):
        with self.start(*arguments, **options) as process:
            try:
                out, err = process.communicate(stdin, timeout=seconds)
            except BaseException:
                process.kill()
                raise
        return checked(subprocess.CompletedProcess(arguments, process.returncode, out, err), expect)

    def gateway(self, *arguments, expect=0, **options):
        if self.gets_busybox and arguments[0] in ("submit", "run") and not options:
            self.gets_busybox = False
            self.run("mkdir", "--parents", "--mode=700", self.home)
            self.run("cp", "-aT", pulled_busybox(self.account.pw_name), self.home / "images")
        # Python reads some variables only as it starts.
        is_plain = not any(re.match(r"PY|LANG|LC_|LD_|TZ", name) for name in self.environment)
        is_first = arguments[0] not in _STARTED_AFRESH
        if is_first or options.keys() - {"stdin", "seconds"} or not (self.warm and is_plain):
            _STARTED_AFRESH.add(arguments[0])
            return self.run("gateway", *arguments, expect=expect, **options)
        return checked(warm_start.run(self.account, arguments, self.folder, self.environment, **options), expect)

    def json(self, *arguments, **options):
        return json.loads(self.gateway(*arguments, "--json", **options).stdout)

    def write(self, name, content, mode=0o644):
        path = self.folder / name
        self.run("mkdir", "-p", path.parent)
        path.write_text(content if isinstance(content, str) else yaml.safe_dump(content, sort_keys=False))
        path.chmod(mode)
        os.chown(path, self.account.pw_uid, self.account.pw_gid)
        return path

    def site(self, **settings):
        self.environment["GATEWAY_SITE_CONFIG"] = str(self.write(self.root / "site.yaml", settings))

    def keep_images(self, **settings):
        """A site file whose image cache outlives the test, for images that are slow to pull."""
        self.site(paths={"images": f"~/{SHARED_IMAGES}"}, **settings)

    def wrap(self, command, script):
        """Puts a shell script in front of a Slurm command. `$real` is the command itself."""
        self.write(self.bin / command, f"#!/bin/bash\nreal={shutil.which(command, path=PATH)}\n{script}\n", 0o755)

    def install(self, program):
        """Puts micromamba or pixi on the user's PATH."""
        try:
            with urllib.request.urlopen(f"http://packages.test/{program}") as response:
                self.write(self.bin / program, "", 0o755).write_bytes(response.read())
        except urllib.error.HTTPError:
            pytest.skip("the machine that built the package index had no micromamba")

    def unwrap(self, command):
        (self.bin / command).unlink()

    def job_file(self, command=None, file="job.yaml", **fields):
        return self.write(file, {"name": "job", "image": "busybox", "command": command, **fields})

    def submit(self, command=None, *flags, expect=0, **fields):
        return self.gateway("submit", self.job_file(command, **fields), *flags, expect=expect).stdout.strip()

    def output_of(self, command=None, **fields):
        return self.gateway("run", self.job_file(command, **fields)).stdout

    def status(self, job):
        (found,) = self.json("status", job)
        return found

    def wait(self, job):
        (found,) = self.json("wait", job, "--timeout", "240s", expect=None)
        return found

    def settled(self, job):
        """`wait` believes the job's own record. This also waits for the last word of the controller and accounting."""
        slurm_id = self.wait(job)["slurm_job_id"]
        # A short job reaches accounting as root's "allocation", and gets its name and owner seconds later.
        unfinished = {"PENDING", "RUNNING", "COMPLETING", "allocation"}

        def is_over():
            listed = as_root("squeue", "-ht", "all", "-j", slurm_id, "-o", "%T").split()
            accounts = as_root("sacct", "-nPD", "-j", slurm_id, "-o", "State,JobName", "--delimiter= ").split()
            return accounts and listed[0] in accounts and unfinished.isdisjoint(listed + accounts)

        eventually(is_over, f"Slurm's last word on {job}")
        return self.status(job)

    def logs(self, job, *flags):
        return self.gateway("logs", job, *flags).stdout

    def until(self, job, **expected):
        def reached():
            found = self.status(job)
            return found if expected.items() <= found.items() else None

        return eventually(reached, f"{job} to have {expected}")

    def until_file(self, name):
        path = self.folder / name
        return eventually(lambda: path.exists() and path.read_text(), f"{name} to be written")

    def slurm_jobs(self):
        """The id, name and state of each job that Slurm lists from this user's folders."""
        rows = (line.split("\t", 3) for line in as_root("squeue", "-ht", "all", "-o", "%A\t%j\t%T\t%Z").splitlines())
        return [tuple(row[:3]) for row in rows if row[-1].startswith(str(self.root))]

    def cancel_everything(self):
        if ids := {
            slurm_id for slurm_id, _, state in self.slurm_jobs() if state in ("PENDING", "RUNNING", "SUSPENDED")
        }:
            subprocess.run(["scancel", *ids], check=False)


class Laptop(User):
    """alice on the host "laptop", which knows the cluster as "hpc". `there` is alice on login, with the same record."""

    def __init__(self, there):
        as_root("/src/cluster-test/inside/bin/on-laptop")
        self.there, self.account, self._pid = there, there.account, Path("/run/laptop.pid").read_text().strip()
        self.root = Path(self.account.pw_dir) / f"laptop-{uuid.uuid4().hex[:8]}"
        self.folder, self.bin = self.seen(self.root / "project"), self.seen(self.root / "bin")
        self.environment = {"PATH": f"{self.root}/bin:{PATH}", "HOME": str(self.root)}
        self.run("mkdir", "-p", self.root / "project", self.root / "bin", cwd="/")
        # Each test has its own connection, as it has its own record, and the start-up files are noisy.
        self.host = f"{self.root.name}.example.org"
        self.ssh_config = self.write("../ssh_config", "")
        self.configure_ssh()
        self.write("../bin/ssh", f'#!/bin/sh\nexec /usr/bin/ssh -F {self.root}/ssh_config "$@"\n', 0o755)
        far = shlex.join(["env", *map("=".join, there.environment.items()), "gateway"])
        self.far_gateway = self.far_script(f'printf "Quota: 93%%"; echo Maintenance >&2; exec {far} "$@"')
        self.configure()

    def far_script(self, text):
        return str(self.there.write(self.there.root / uuid.uuid4().hex[:8], f"#!/bin/sh\n{text}\n", 0o755))

    def configure(self, **more):
        clusters = {"hpc": {"ssh": self.host, "gateway": self.far_gateway}} | more.pop("clusters", {})
        return self.write("../.config/gateway/config.yaml", {"clusters": clusters, "cluster": "hpc", **more})

    def configure_ssh(self, *lines):
        own = (f"Host {self.host}", "HostName login", f"ControlPath {self.root}/socket", *lines)
        self.ssh_config.write_text("\n".join(["Include /etc/ssh/ssh_config", *own, ""]))

    def seen(self, path):
        """From login, by root."""
        return Path("/var/lib/laptop", *Path(path).parts[1:])

    def start(self, *arguments, cwd=None, env=None, **options):
        name, words = self.account.pw_name, (str(each).removeprefix("/var/lib/laptop") for each in arguments)
        enter = ("nsenter", "--target", self._pid, "--mount", "--uts", "--net")
        become = ("setpriv", "--reuid", name, "--regid", name, "--init-groups")
        return subprocess.Popen(
            [*enter, *become, "env", "--default-signal", f"--chdir={cwd or self.root / 'project'}", *words],
            env=self.environment | (env or {}),
            **{"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options},
        )

    def cut(self):
        """Drops the shared connection, with no word to either end."""
        if found := re.search(r"pid=(\d+)", self.run("ssh", "-O", "check", self.host, expect=None).stderr):
            with suppress(ProcessLookupError):
                os.kill(int(found[1]), signal.SIGKILL)
        return bool(found)


def outcome(job):
    return job["state"], job["reason"], job["exit_code"]


@contextmanager
def dashboard(user, *flags):
    """Yields its address, with the token."""
    with user.start("gateway", "ui", *(flags or ("--port", "0"))) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()
            errors = process.communicate(timeout=30)[1]
    assert "Traceback" not in errors, errors
