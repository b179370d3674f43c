"""The test cluster's laptop, from which alice reaches login over ssh."""

import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from benchmarks.speed.bench import Bench, Command, cancel_everything

_DISK = Path("/var/lib/laptop")


class Laptop:
    """Its home has the same path as alice's folder on login, on a disk of its own."""

    def __init__(self, bench: Bench) -> None:
        subprocess.run(["/src/cluster-test/inside/bin/on-laptop"], check=True)
        self._pid, self._own = Path("/run/laptop.pid").read_text().strip(), bench.folder / "alice"
        self.disk = _DISK / self._own.relative_to("/")
        places = f"GATEWAY_HOME={bench.home('home')} GATEWAY_SITE_CONFIG={bench.folder}/site.yaml"
        far = bench.write("far", f'#!/bin/sh\nHOME={self._own} {places} exec gateway "$@"\n', 0o755)
        self.write({".config/gateway/config.yaml": f"clusters: {{hpc: {{ssh: login, gateway: {far}}}}}"})

    def write(self, files: Mapping[str, str]) -> None:
        for name, text in files.items():
            (self.disk / name).parent.mkdir(parents=True, exist_ok=True)
            (self.disk / name).write_text(text)
        subprocess.run(["chown", "-R", "alice", self.disk], check=True)

    def command(self, *arguments: object, folder: str = ".") -> Command:
        enter = ("nsenter", "--target", self._pid, "--mount", "--uts", "--net")
        as_alice = ("setpriv", "--reuid=alice", "--regid=alice", "--clear-groups")
        inside = ("env", "-u", "GATEWAY_SITE_CONFIG", f"--chdir={self._own / folder}", f"HOME={self._own}")
        return Command((*enter, *as_alice, *inside, f"GATEWAY_HOME={self._own}/state", *arguments), user="root")


@contextmanager
def open_laptop(bench: Bench) -> Iterator[Laptop]:
    laptop = Laptop(bench)
    try:
        yield laptop
    finally:
        cancel_everything()
        shutil.rmtree(laptop.disk.parent)
