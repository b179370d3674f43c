"""Runs Slurm's commands."""

import re
import shutil
import subprocess
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import IO, Self

from gateway.errors import GatewayError, SlurmUnavailableError
from gateway.util.programs import Program, search_path, small_environment

# Anything else, such as SBATCH_*, SQUEUE_* or the SLURM_* of an enclosing job, would change a command silently.
_KEPT_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "LD_LIBRARY_PATH", "KRB5CCNAME", "MODULEPATH")
_READABLE_OUTPUT = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}

NO_ANSWER = (
    "Socket timed out on send/recv|Unable to contact slurm controller|Zero Bytes were transmitted"
    "|Unexpected m(essage received|issing socket)|Communication (connection|shutdown) failure"
    "|Message (send|receive) failure|Protocol authentication error|Invalid authentication credential"
    "|Authentication credential expired|Rate limit exceeded, please retry|[Cc]ontroller (is )?in standby mode"
    "|Resource temporarily unavailable|Connection (refused|reset by peer|timed out)|Transport endpoint is not connected"
    "|Could not establish a configuration source|Unable to establish control machine address|I/O error writing script"
)
"""Slurm says these when a request may not have arrived. A site's refusal may use any other words."""

PASSING_TROUBLE = (
    r"(?i)timed? ?out|unable to contact|connection|communication|zero bytes|temporarily|try again|standby|shutting down"
    r"|authentication|munge|credential|socket|unexpected (message|missing)|message (send|receive)|i/o error"
    r"|rpc rate|unable to (resolve|establish)|configuration source|transport endpoint"
)


class SlurmRefusedError(GatewayError):
    """Slurm answered, and the answer was no."""


@dataclass(frozen=True)
class SlurmTools:
    bin_dir: str | None = None
    timeout: float = 60
    cluster: str | None = None
    """It is None for this host's own, since `--clusters` depends on slurmdbd."""

    def on(self, cluster: str | None) -> Self:
        return replace(self, cluster=cluster)

    def locate(self, command: str) -> str:
        if found := shutil.which(command, path=self.bin_dir or search_path()):
            return found
        where = f"in {self.bin_dir}" if self.bin_dir else "on PATH"
        raise SlurmUnavailableError(
            f"Slurm's {command} is not {where}. Run this on a login node, or set slurm.bin_dir in the site file."
        )

    def command_line(self, command: str, *arguments: str) -> list[str]:
        routed = self.cluster and command != "sacctmgr"  # That speaks to the database, which they share.
        return [self.locate(command), *([f"--clusters={self.cluster}"] if routed else []), *arguments]

    def environment(self) -> dict[str, str]:
        return small_environment(_KEPT_VARIABLES, self.bin_dir)

    def start(
        self, command: str, *arguments: str, variables: Mapping[str, str], into: IO[str] | None = None
    ) -> Program:
        try:
            return Program(
                self.command_line(command, *arguments), self.environment() | {**variables}, self.timeout, into
            )
        except OSError as error:
            raise SlurmUnavailableError(f"{command} could not be started: {error.strerror}.") from None

    def finish(self, command: str, program: Program) -> subprocess.CompletedProcess[str]:
        try:
            with closing(program):
                return program.result()
        except subprocess.TimeoutExpired:
            raise SlurmUnavailableError(f"{command} gave no answer within {self.timeout:g} seconds.") from None

    def run(self, command: str, *arguments: str, variables: Mapping[str, str]) -> subprocess.CompletedProcess[str]:
        return self.finish(command, self.start(command, *arguments, variables=variables))

    def ask(self, command: str, *arguments: str, into: IO[str] | None = None) -> str:
        """Returns the output of a question, or writes it `into` a file. Any failure means that there is no answer."""
        result = self.finish(command, self.start(command, *arguments, variables=_READABLE_OUTPUT, into=into))
        # sacct can lose slurmdbd after printing its header, and still exit 0.
        errors = "\n".join(line for line in result.stderr.splitlines() if "error:" in line)
        if result.returncode or (errors and re.search(PASSING_TROUBLE, errors)):
            raise SlurmUnavailableError(f"Slurm did not answer: {complaint(command, result)}")
        return result.stdout

    def tell(self, command: str, *arguments: str) -> None:
        result = self.run(command, *arguments, variables={})
        if result.returncode < 0 or (result.returncode and re.search(NO_ANSWER, result.stderr)):
            raise SlurmUnavailableError(f"Slurm did not answer: {complaint(command, result)}")
        if result.returncode:
            raise SlurmRefusedError(f"Slurm refused: {complaint(command, result)}")


def complaint(command: str, result: subprocess.CompletedProcess[str]) -> str:
    """Returns what a command said, on one line."""
    lines = (result.stderr.strip() or result.stdout.strip()).splitlines()
    said = dict.fromkeys(re.sub(rf"^(\S*{command}: )?(error: )?", "", line).strip() for line in lines[-6:])
    return "; ".join(filter(None, said))[:600] or f"{command} exited with {result.returncode}"
