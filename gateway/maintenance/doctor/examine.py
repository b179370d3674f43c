"""Runs the checks in order."""

import os
from collections.abc import Iterator

from gateway.context import Context
from gateway.errors import GatewayError, InputError, Problem
from gateway.images.apptainer import NEWER_RUNTIME, Apptainer, too_old
from gateway.maintenance.doctor.slurm import check_slurm
from gateway.maintenance.doctor.storage import check_storage
from gateway.maintenance.doctor.trial import TRIAL_CHECKS, Trial, run_trial
from gateway.results import Check
from gateway.site.config import Config
from gateway.util.files import gateway_home, personal_file


def examine(config: Config, trial: Trial | None = None) -> list[Check]:
    source = config.site_document.source
    site = Check("site file", "ok", source or f"There is no {config.site_file}, so each partition is a queue.")
    return _examine(config, site, trial)


def examine_without_site(error: InputError, *, run: bool) -> list[Check]:
    """For when the site file does not load. The other checks then use the default settings."""
    cure = 'Have the site\'s admin mend it; "gateway admin check" tests it. The checks below go without it.'
    config = Config(gateway_home(), personal_file=personal_file())
    return _examine(config, Check("site file", "failed", str(error), cure), Trial() if run else None)


def _examine(config: Config, site: Check, trial: Trial | None) -> list[Check]:
    context = Context(config)
    checks = [
        site,
        _check_personal(config),
        *check_slurm(context.on_chosen_cluster()),
        _check_apptainer(config),
        *check_storage(context),
    ]
    return [*checks, *(_try_a_job(config, trial, checks) if trial else ())]


def _try_a_job(config: Config, trial: Trial, checks: list[Check]) -> Iterator[Check]:
    # Jobs run without slurmdbd.
    if failed := [each.name for each in checks if each.status == "failed" and each.name != "accounting"]:
        yield from (Check(name, "skipped", f"Mend this first: {', '.join(failed)}.") for name in TRIAL_CHECKS)
    else:
        yield from run_trial(config, trial)


def _check_personal(config: Config) -> Check:
    name, file = "personal file", config.personal_file
    if file is None or not os.path.exists(file):
        return Check(name, "ok", f"There is no {file}, which is optional.")
    problems: list[Problem] = []
    for part in ("personal", "registries", "datasets"):
        try:
            getattr(config, part)
        except InputError as error:
            problems += error.problems
    if problems:
        return Check(name, "failed", str(InputError(*problems)), f"Edit {file}, or move it away.")
    return Check(name, "ok", str(file))


def _check_apptainer(config: Config) -> Check:
    name = "apptainer"
    try:
        version = Apptainer(config.site.apptainer).version()
    except GatewayError as error:
        cure = "Install it or load its module, or set apptainer.path or apptainer.setup in the site file."
        return Check(name, "warning", f"{error} Pulls run as jobs, so only nodes need it.", cure)
    if complaint := too_old(version):
        return Check(name, "failed", complaint, NEWER_RUNTIME)
    return Check(name, "ok", version)
