"""Where the run keeps its files, and how it calls the gateway."""

import json
import os
import pwd
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

PATH = "/usr/local/bin:/usr/bin:/bin"
SMALL_DISK = Path("/srv/small")


class Workspace:
    """A fresh folder of alice's. Its GATEWAY_HOME is on the small disk that all hosts share."""

    def __init__(self) -> None:
        self.account = pwd.getpwnam("alice")
        self.root = self._give(Path(tempfile.mkdtemp(prefix="chaos-", dir=self.account.pw_dir)))
        self.home = self._give(Path(tempfile.mkdtemp(prefix="chaos-", dir=SMALL_DISK)))
        self.effects, self.in_flight = self.folder("effects"), self.folder("in-flight")
        self.hits, self.accepted = self.write("hits", ""), self.write("accepted", "")
        self.site = self.write("site.yaml", f"slurm: {{command_timeout: 2s}}\npaths: {{images: {self.root}/images}}\n")

    def _give(self, path: Path) -> Path:
        os.chown(path, self.account.pw_uid, self.account.pw_gid)
        return path

    def folder(self, name: str) -> Path:
        (self.root / name).mkdir()
        return self._give(self.root / name)

    def write(self, name: str | Path, text: str) -> Path:
        (self.root / name).write_text(text)
        return self._give(self.root / name)

    def log_hit(self, kind: str) -> None:
        with self.hits.open("a") as hits:
            hits.write(f"{kind}\n")

    def log_errors(self, errors: str) -> None:
        with (self.root / "errors").open("a") as log:
            log.write(errors)

    def start(self, *command: str, wrappers: Path | None = None) -> subprocess.Popen[str]:
        return subprocess.Popen(
            command,
            user=self.account.pw_uid,
            group=self.account.pw_gid,
            extra_groups=[],
            cwd=self.root,
            env={
                "PATH": f"{wrappers}:{PATH}" if wrappers else PATH,
                "HOME": self.account.pw_dir,
                "GATEWAY_HOME": str(self.home),
                "GATEWAY_SITE_CONFIG": str(self.site),
            },
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def ask_gateway(self, *arguments: str) -> list[dict[str, Any]] | None:
        """None when the command gave no answer."""
        output, errors = finish(self.start("gateway", *arguments, "--json"), time.monotonic() + 300)
        self.log_errors(errors)
        return json.loads(output) if output else None

    def live_slurm_jobs(self) -> dict[str, str]:
        """Names by Slurm id."""
        rows = (line.split("|") for line in as_root("squeue", "--noheader", "--format=%A|%j|%Z").splitlines())
        return {slurm_id: name for slurm_id, name, folder in rows if Path(folder).is_relative_to(self.home)}


def as_root(*arguments: str) -> str:
    return subprocess.run(arguments, check=True, stdout=subprocess.PIPE, text=True, timeout=120).stdout


def finish(process: subprocess.Popen[str], deadline: float) -> tuple[str, str]:
    try:
        return process.communicate(timeout=max(0, deadline - time.monotonic()))
    except subprocess.TimeoutExpired:
        process.kill()
        return process.communicate()
