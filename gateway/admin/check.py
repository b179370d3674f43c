"""Checks a site file: that its paths, images and template are sound, and that Slurm takes its jobs."""

import os
import re
import shlex
import stat
import subprocess
from dataclasses import replace
from pathlib import Path
from typing import Any

from gateway.admin.audit import Audit, Finding, Severity
from gateway.admin.check_slurm import check_budgets, check_names, check_rates, check_sizes
from gateway.admin.inventory import Answer, Inventory, Probe
from gateway.errors import InputError, Problem
from gateway.maintenance.doctor.trial import Trial, run_trial
from gateway.plan.planner import plan_run
from gateway.plan.script import preview_script
from gateway.site.config import Config, expand_path
from gateway.site.model import Queue, Site
from gateway.spec.document import KeyPath, format_path
from gateway.spec.job import NO_IMAGE
from gateway.spec.request import read_request
from gateway.util.programs import small_environment

_PER_USER = re.compile(r"^~(?:/|$)|\$\{?(?:USER|HOME)\b")
_SAMPLE = {"name": "sample", "image": "busybox", "command": "true", "base": "none"}
_VARIANTS: tuple[dict[str, Any], ...] = (
    {"image": "none"},
    {"project": "sample", "resources": {"cpu": 2, "memory": "1G", "gpu": 1, "timeout": "1h"}},
    {"matrix": {"SAMPLE": ["a", "b"]}},
    *({"launcher": launcher, "workers": 2} for launcher in ("torch", "tensorflow", "mpi")),
)
_SEVERITIES: dict[str, Severity] = {"failed": "mismatch", "warning": "warning"}
_WHAT_USERS_ADD = {"timeout": "a time limit", "account": "a project or account", "gpu_type": "a type of GPU"}


def check_site(config: Config, inventory: Inventory, *, run: bool = False) -> list[Finding]:
    """Sorts the findings by place. The caller's groups and defaults have no say. `run` runs a job in each queue."""
    audit = Audit(replace(config, personal_file=None), inventory)
    for check in (check_names, check_sizes, check_rates, check_budgets, _check_paths, _check_images, _check_template):
        check(audit)
    _check_jobs(audit, run=run)
    return sorted(dict.fromkeys(audit.findings), key=_position)


def _position(finding: Finding) -> tuple[str, int]:
    file, _, line = finding.place.rpartition(":")
    return (file, int(line)) if line.isdecimal() else (finding.place, 0)


def _check_jobs(audit: Audit, *, run: bool) -> None:
    """Passes over what has a mismatch already."""
    if audit.inventory.slurm is None:
        return
    probe, working = Probe(audit.config, audit.inventory), []
    if os.getuid() == 0 and audit.inventory.has_filter:
        audit.warn((), "Slurm's filters may let root's jobs pass. Check again as an ordinary user.")
    for name, offer in probe.offers.items():
        path = ("queues", name)
        if _has_mismatch(audit, path):
            continue
        if not offer.allowed:
            if audit.site.queues:
                audit.warn(path, "was not tested, since Slurm does not let you use it. Check as one of its users.")
        elif _report(audit, path, answer := probe.queue(name)):
            working.append(name)
            trial = Trial(name, fields={"workers": offer.least_workers, **answer.needed})
            for check in run_trial(probe.config, trial) if run else ():
                if severity := _SEVERITIES.get(check.status):
                    audit.note(severity, path, f"{check.detail} {check.cure}")
    for name, shape in audit.site.shapes.items():
        queues = [queue for queue in working if shape.queue in (None, queue)]
        if queues and not _has_mismatch(audit, ("shapes", name)):
            answers = (probe.shape(name, queue) for queue in queues)
            if (first := next(answers)).refusal and all(each.refusal for each in answers):
                _report(audit, ("shapes", name), first)


def _has_mismatch(audit: Audit, path: KeyPath) -> bool:
    fields = (f"{each.field}." for each in audit.findings if each.severity == "mismatch")
    return any(field.startswith(f"{format_path(path)}.") for field in fields)


def _report(audit: Audit, path: KeyPath, answer: Answer) -> bool:
    """Returns whether Slurm takes the job."""
    if answer.for_now:
        audit.warn(path, f"could not be tested now: {answer.refusal}")
    elif answer.refusal:
        audit.mismatch(path, f"Slurm refuses its jobs: {answer.refusal}")
    elif needed := [_WHAT_USERS_ADD[name] for section in answer.needed.values() for name in section]:
        audit.warn(path, f"Slurm takes its jobs only if they name {' and '.join(needed)}.")
    return not answer.refusal


def _check_paths(audit: Audit) -> None:
    site = audit.site
    for name, dataset in site.datasets.items():
        _look_at(audit, ("datasets", name, "path"), dataset.path, "Create it, or correct the path.")
    containers = [((), site.container), *((queue.path, queue.queue.container) for queue in audit.listed_queues)]
    for path, container in containers:
        for index, mount in enumerate(container.mounts):
            cure = 'Unless compute nodes have it, jobs fail to launch; "gateway doctor --run" tells.'
            _look_at(audit, (*path, "container", "mounts", index), mount.source, cure, "warning")
    for name in ("shared_images", "templates"):
        if text := getattr(site.paths, name):
            _look_at(audit, ("paths", name), text, "Create it, or correct the path.")
    for name in ("state", "jobs", "images", "volumes"):
        if text := getattr(site.paths, name):
            _check_own_folder(audit, ("paths", name), text)
    if site.paths.public:
        _check_public(audit, site.paths.public)


def _look_at(
    audit: Audit, path: KeyPath, text: str, cure: str, if_missing: Severity = "mismatch"
) -> os.stat_result | None:
    """Looks at the part of a path that is the same for every user. All under `paths` have to be folders."""
    if personal := _PER_USER.search(text):
        text = text[: personal.start()].rpartition("/")[0]
    if not text:
        return None
    file = expand_path(text, audit.config.site_file.parent)
    try:
        status = file.stat()
        if path[0] != "paths" or stat.S_ISDIR(status.st_mode):
            return status
        audit.mismatch(path, f"{file} is not a folder. Correct the path.")
    except (FileNotFoundError, NotADirectoryError):
        audit.note(if_missing, path, f"{file} does not exist on this host. {cure}")
    except OSError as error:
        audit.warn(path, f"{file} cannot be checked ({error.strerror}). Check as a user who may see it.")
    return None


def _check_own_folder(audit: Audit, path: KeyPath, text: str) -> None:
    if _PER_USER.search(text):
        _look_at(audit, path, text, "Create it, unless users may do so themselves.", "warning")
    else:
        audit.warn(path, "is the same folder for every user, and the first to use it would own it. Put $USER in it.")


def _check_public(audit: Audit, text: str) -> None:
    path = ("paths", "public")
    if _PER_USER.search(text):
        audit.mismatch(path, "differs for each user, so nobody would see another's jobs. Name one folder for all.")
        return
    folder = expand_path(text, audit.config.site_file.parent)
    quoted = shlex.quote(str(folder))
    if not (status := _look_at(audit, path, text, f"Run: install -d -m 1777 {quoted}")):
        return
    mode, cure = stat.S_IMODE(status.st_mode), f"If it serves nothing else, run: chmod 1777 {quoted}"
    everyone, its_group = mode & 0o007 == 0o007, mode & 0o070 == 0o070
    if not (everyone or its_group):
        audit.mismatch(path, f"{folder} has mode {mode:o}, so users cannot publish jobs in it. {cure}")
    elif not mode & stat.S_ISVTX:
        audit.mismatch(path, f"{folder} is not sticky, so users could replace each other's jobs. {cure}")
    elif not everyone:
        audit.warn(path, f"{folder} has mode {mode:o}, so only its group can publish jobs. Mode 1777 lets everyone.")


def _check_images(audit: Audit) -> None:
    config, site = audit.config, audit.site
    # A catalogue's name stands for its entry.
    named: dict[KeyPath, str] = {("images", name, "image"): name for name in site.images}
    for section, entries in (("queues", site.queues), ("groups", site.groups)):
        for name, entry in entries.items():
            if (image := entry.defaults.image) and image != NO_IMAGE and image not in site.images:
                named[section, name, "defaults", "image"] = image
    for path, image in named.items():
        try:
            config.locate_image(image, config.site_file.parent, None, None)
        except ValueError as error:
            audit.mismatch(path, str(error))


def _check_template(audit: Audit) -> None:
    config = audit.config
    setup = "\n".join(["setup() {", *config.site.apptainer.setup, ":", "}"])
    if config.site.apptainer.setup and (complaint := _syntax_error(setup)):
        audit.mismatch(("apptainer", "setup"), f"is not valid shell ({complaint}). Correct it.")
    if not any(config.templates_dir.glob("**/*.j2")):
        return
    # Bare queues, so that no limit refuses a sample before it reaches the template.
    queues = {queue.name: Queue(partition=queue.queue.partition) for queue in audit.listed_queues}
    bare = replace(config, site=Site(queues=queues, paths=config.site.paths))
    in_each = [{"queue": name} for name in queues] or [{}]
    for fields in (*in_each, *(in_each[0] | variant for variant in _VARIANTS)):
        if problem := _problem(bare, _SAMPLE | fields):
            audit.findings.append(Finding(**vars(problem), severity="mismatch"))
            return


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
