"""Job and run ids: a readable stem and a random suffix. They are also folder, Slurm job and host names."""

import os
import re
import unicodedata

_LETTERS = "abcdefghijkmnpqrstuvwxyz"
_SYMBOLS = _LETTERS + "23456789"
PLACEHOLDER = "xxxxxxxx"
SECRET_NAME = r"(?a)\w[\w.-]{0,127}"
JOB_ID = re.compile(r"[a-z0-9][a-z0-9-]{0,39}-[a-z][a-z0-9]{7}")
OWN_KEY = re.compile(r"ssh-[0-9a-f]{16}")


def new_key() -> str:
    return f"ssh-{os.urandom(8).hex()}"


def new_id(name: str, suffix: str | None = None) -> str:
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    stem = re.sub(r"[^a-z0-9]+", "-", plain).strip("-")[:40].rstrip("-") or "job"
    return f"{stem}-{suffix or _random_suffix()}"


def _random_suffix() -> str:
    """Starts with a letter, so that it is never taken for a Slurm job id."""
    first, *rest = os.urandom(8)
    return _LETTERS[first % len(_LETTERS)] + "".join(_SYMBOLS[byte % len(_SYMBOLS)] for byte in rest)


def suffix_of(job_id: str) -> str:
    return job_id.rpartition("-")[2]


def part_name(job_id: str, number: int) -> str:
    """Returns the Slurm job name of a job, or of one of a sweep's later arrays."""
    return f"{job_id}.{number}" if number else job_id


def job_of_part(name: str) -> str:
    return name.partition(".")[0]


def part_number(name: str) -> int:
    number = name.partition(".")[2]
    return int(number) if number.isdecimal() else 0
