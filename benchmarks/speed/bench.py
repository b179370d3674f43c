"""Times whole processes, as ordinary users, and counts their calls to Slurm."""

import os
import pwd
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import click
import yaml

PYTHON, PEERS_PYTHON = "/opt/gateway/bin/python", "/opt/peers/bin/python"
PEERS = ("raw Slurm", "submitit", "simple-slurm", "srunx", "TorchX")
PEERS_FOLDER = Path(__file__).parents[1] / "peers"
_SLURM_COMMANDS = ("sbatch", "squeue", "sacct", "scontrol", "scancel", "sinfo")
_PATIENCE = 20


@dataclass(frozen=True)
class Command:
    arguments: Sequence[object]
    home: str = "home"
    """Which GATEWAY_HOME it gets."""
    user: str = "alice"
    variables: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Figure:
    seconds: float
    cpu_seconds: float
    megabytes: float
    output: str
    calls: Counter[str] = field(default_factory=Counter)


def gateway(*arguments: object, home: str = "home", user: str = "alice") -> Command:
    return Command(("gateway", *arguments), home, user)


def peer(name: str, *arguments: object) -> Command:
    (file,) = PEERS_FOLDER.glob(f"with_{name.lower().replace(' ', '_').replace('-', '_')}.*")
    return Command(("bash" if file.suffix == ".sh" else PEERS_PYTHON, file, *arguments))


class Bench:
    def __init__(self, folder: Path, rounds: int, scale: float) -> None:
        self.folder, self.rounds, self._scale = folder, rounds, scale
        folder.chmod(0o755)
        for user in ("alice", "bob"):
            (folder / user).mkdir()
            shutil.chown(folder / user, user)
        self.write("site.yaml", {"paths": {"images": "~/images"}})
        self._calls = self.write("calls", "", 0o666)
        for name in _SLURM_COMMANDS:
            self.write(f"counted/{name}", f'#!/bin/sh\necho {name} >>{self._calls}\nexec /usr/bin/{name} "$@"\n', 0o755)

    def scaled(self, tasks: int) -> int:
        return max(1, round(tasks * self._scale))

    def write(self, name: str, content: object, mode: int = 0o644) -> Path:
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(content if isinstance(content, str) else yaml.safe_dump(content))
        path.chmod(mode)
        return path

    def home(self, name: str, user: str = "alice") -> Path:
        return self.folder / user / name

    def as_its_user(self, command: Command) -> dict[str, Any]:
        """Returns the options with which `subprocess` starts it."""
        account, own = pwd.getpwnam(command.user), self.folder / command.user.replace("root", "")
        environment = {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "HOME": str(own),
            "USER": command.user,
            "LANG": "C.UTF-8",
            "GATEWAY_HOME": str(own / command.home),
            "GATEWAY_SITE_CONFIG": str(self.folder / "site.yaml"),
            **command.variables,
        }
        return {"cwd": own, "env": environment, "user": account.pw_uid, "group": account.pw_gid}

    def run(self, command: Command) -> Figure:
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            # GNU time is small, whereas a child of ours would start with our own peak memory.
            arguments = ["/usr/bin/time", "--format=\n%U %S %M", *map(str, command.arguments)]
            began = time.perf_counter()
            code = subprocess.call(arguments, stdout=out, stderr=err, **self.as_its_user(command))
            seconds = time.perf_counter() - began
            said = Path(f"/proc/self/fd/{err.fileno()}").read_text()
            if code:
                raise click.ClickException(f"{' '.join(arguments[2:8])} exited with {code}:\n{said[-3000:]}")
            user, system, kilobytes = map(float, said.split()[-3:])
            out.seek(0)
            return Figure(seconds, user + system, kilobytes / 1024, out.read())

    def counted(self, command: Command) -> Figure:
        self._calls.write_text("")
        path = f"{self.folder}/counted:/usr/local/bin:/usr/bin:/bin"
        figure = self.run(replace(command, variables={**command.variables, "PATH": path}))
        return replace(figure, calls=Counter(self._calls.read_text().split()))

    def compare(
        self, commands: Mapping[str, Command], tidy: Callable[[], None] = lambda: None, *, staggered: bool = False
    ) -> dict[str, Figure]:
        """Medians, taken in turns. A first round warms up and counts calls; a slow command is timed less often.

        Slurm starts jobs once a second. `staggered` spreads each command's starts evenly over that second.
        """
        first: dict[str, Figure] = {}
        timed: dict[str, list[Figure]] = {name: [] for name in commands}
        for name, command in commands.items():
            first[name] = self.counted(command)
            tidy()
        for number, name in product(range(self.rounds), commands):
            if staggered or sum(each.seconds for each in timed[name]) < _PATIENCE:
                time.sleep(number / self.rounds if staggered else 0)
                timed[name].append(self.run(commands[name]))
                tidy()
        return {
            name: replace(
                first[name],
                seconds=median(each.seconds for each in figures),
                megabytes=max(each.megabytes for each in figures),
            )
            for name, figures in timed.items()
        }


def cancel_everything() -> None:
    for user in ("alice", "bob"):
        subprocess.run(["scancel", f"--user={user}"], check=True)


@contextmanager
def full_cluster(*, cancel_others: bool = True) -> Iterator[None]:
    """Jobs wait, as on a busy cluster, and so take no time from the commands being measured."""
    sbatch = ["sbatch", "--parsable", "--nodes=4", "--exclusive", f"--output={os.devnull}", "--wrap=sleep infinity"]
    job = subprocess.check_output(sbatch, text=True).strip()
    try:
        while "RUNNING" not in subprocess.check_output(["squeue", f"--jobs={job}", "--format=%T"], text=True):
            time.sleep(0.2)
        yield
    finally:
        if cancel_others:
            cancel_everything()
        subprocess.run(["scancel", job], check=True)
