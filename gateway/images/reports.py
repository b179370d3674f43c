"""What the user is told of a pull or a build: its progress, and why it failed."""

import logging
import os
import re
import subprocess
import time
from pathlib import Path

from gateway.errors import GatewayError
from gateway.images.work import Pull, Work
from gateway.util.files import size_of_tree
from gateway.util.units import format_duration, format_size

log = logging.getLogger("gateway")

_OWN_LINE = "gateway: "
_PROGRESS_EVERY = 5
_LAST_LINES = 20


class UnreachableError(GatewayError):
    """The registry gave no answer."""


def wait_with_progress(process: subprocess.Popen[bytes], output: int, workspace: Path, work: Work) -> int:
    started = told = time.monotonic()
    position, latest = 0, ""
    while True:
        try:
            status = process.wait(0.3)
        except subprocess.TimeoutExpired:
            status = None
        whole_lines, newline, _ = os.pread(output, max(os.fstat(output).st_size - position, 0), position).rpartition(
            b"\n"
        )
        position += len(whole_lines + newline)
        for line in _lines(whole_lines.decode(errors="replace")):
            latest = line
            if line.startswith(f"{_OWN_LINE}Step "):
                log.info("%s", line.removeprefix(_OWN_LINE))
                told, latest = time.monotonic(), ""
        if status is not None:
            return status
        if time.monotonic() - told > _PROGRESS_EVERY:
            told = time.monotonic()
            if isinstance(work, Pull):
                log.info(
                    "  %s fetched and unpacked in %s",
                    format_size(size_of_tree(workspace) / 1024**2),
                    format_duration(told - started),
                )
            else:
                log.info("  %s  %s", format_duration(told - started), latest[:100])


def tail_of(output: int) -> str:
    size = os.fstat(output).st_size
    return os.pread(output, 1 << 22, max(size - (1 << 22), 0)).decode(errors="replace")


def failure_of(work: Work, output: str) -> GatewayError:
    lines = _lines(output)
    steps = [index for index, line in enumerate(lines) if line.startswith(f"{_OWN_LINE}Step ")]
    if lines and lines[-1].startswith(_OWN_LINE) and not steps:
        return GatewayError(lines[-1].removeprefix(_OWN_LINE))
    if isinstance(work, Pull):
        return _failed_pull(work, " ".join("\n".join(lines).rpartition("FATAL:")[2].split()))
    at = f" at s{lines[steps[-1]].removeprefix(f'{_OWN_LINE}S')}" if steps else ""
    last = [f"  {line.removeprefix(_OWN_LINE)[:300]}" for line in lines[steps[-1] + 1 if steps else 0 :][-_LAST_LINES:]]
    return GatewayError("\n".join([f"The build of {work.recipe.name} failed{at}", *last, _cure("\n".join(last))]))


def _lines(text: str) -> list[str]:
    # A progress bar redraws its line, and only its last state counts.
    return [line.rstrip().rpartition("\r")[2] for line in text.split("\n") if line.strip()]


def _cure(said: str) -> str:
    cures = {
        "no space left|quota exceeded": "Set APPTAINER_TMPDIR to a folder with more room.",
        "exec format error|image's architecture": "Set pulls.as_job, with a pulls.queue of the image's architecture.",
        "(chown|ownership|setgroups|setuid).*(invalid argument|not permitted)": (
            "The step needs more than one user. Ask the admin for a line in /etc/subuid, or choose a base image "
            "in which this host's fakeroot command runs."
        ),
    }
    found = (cure for pattern, cure in cures.items() if re.search(pattern, said, re.IGNORECASE))
    return next(found, "Nothing was submitted. Mend that step, and try again.")


def _failed_pull(pull: Pull, said: str) -> GatewayError:
    from gateway.images.registry import NoSuchImageError, wrong_password

    def has(pattern: str) -> bool:
        return bool(re.search(pattern, said, re.IGNORECASE))

    source, words = pull.source, f"(Apptainer: {said[-400:]})"
    if has(r"no space left|quota exceeded"):
        return GatewayError(
            f'Space ran out while pulling {source.uri}. Set APPTAINER_TMPDIR to a folder with room, or run "gateway '
            f'image prune". {words}'
        )
    if has(r"forbidden|(status|code):? 40[37]\b|proxy authentication"):
        return UnreachableError(f"A proxy or the registry refused the pull of {source.uri}. Check both. {words}")
    if has(r"manifest.unknown|name.unknown|404 not found|status(?: code)?:? 404"):
        return NoSuchImageError.missing(source)
    if has(r"unauthorized|access.{,40}denied|denied:|authentication required"):
        return wrong_password(source) if pull.login else NoSuchImageError.private(source, None)
    kind = UnreachableError if has(r"dial tcp|no such host|timeout|connection re|status code 5\d\d") else GatewayError
    return kind(f"The image {source.uri} could not be pulled. Check its name and the network. {words}")
