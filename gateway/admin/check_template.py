"""Whether the site's template and setup lines make a script that can run."""

import subprocess
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from gateway.admin.audit import Audit
from gateway.errors import InputError, Problem
from gateway.operations.preview import preview_script
from gateway.plan.planner import plan_run
from gateway.programs import small_environment
from gateway.site.config import Config
from gateway.site.model import Site
from gateway.site.queues import Queue
from gateway.spec.request import read_request

_VARIANTS: tuple[dict[str, Any], ...] = (
    {"image": "none"},
    {"project": "sample", "resources": {"cpu": 2, "memory": "1G", "gpu": 1, "timeout": "1h"}},
    {"matrix": {"SAMPLE": ["a", "b"]}},
    *({"launcher": launcher, "workers": 2} for launcher in ("torch", "tensorflow", "mpi")),
)


def check_template(audit: Audit) -> None:
    config = audit.config
    setup = "\n".join(["setup() {", *config.site.apptainer.setup, ":", "}"])
    if config.site.apptainer.setup and (complaint := _syntax_error(setup)):
        audit.mismatch(("apptainer", "setup"), f"is not valid shell ({complaint}). Correct it.")
    if not any(config.templates_dir.glob("**/*.j2")):
        return
    # Bare queues, so that no limit refuses a sample before it reaches the template.
    queues = {queue.name: Queue(partition=queue.queue.partition) for queue in audit.listed_queues}
    bare = replace(config, site=Site(queues=queues, paths=config.site.paths))
    problems = (_problem(bare, fields) for fields in _samples(list(queues)))
    if problem := next(filter(None, problems), None):
        audit.add("mismatch", problem)


def _samples(queues: list[str]) -> Iterator[dict[str, Any]]:
    plain = {"name": "sample", "image": "busybox", "command": "true", "base": "none"}
    in_each = [plain | {"queue": name} for name in queues] or [plain]
    yield from in_each
    yield from (in_each[0] | variant for variant in _VARIANTS)


def _problem(config: Config, fields: dict[str, Any]) -> Problem | None:
    (plan,) = plan_run(read_request(None, fields, Path("/")), config)
    place = str(config.templates_dir / "job.sh.j2")
    try:
        script = preview_script(plan, config)
    except InputError as error:
        return error.problems[0]
    except Exception as error:  # A template's expressions can raise anything.
        return Problem(place, "", f"does not render ({type(error).__name__}: {error}). Fix the template.")
    if not script.startswith("#!") or "runtime.sh" not in script:
        cure = 'Start it with {% extends "gateway/job.sh.j2" %} and override blocks.'
        return Problem(place, "", f"does not make a whole job script. {cure}")
    if complaint := _syntax_error(script):
        return Problem(place, "", f'makes a script that is not valid shell ({complaint}). See "gateway render".')
    return None


def _syntax_error(script: str) -> str | None:
    result = subprocess.run(
        ["bash", "-n"], input=script, env=small_environment(()), capture_output=True, text=True, check=False
    )
    return result.stderr.partition("\n")[0].removeprefix("bash: ") if result.returncode else None
