"""Holds a site file against the cluster, and has Slurm try the jobs of each queue and shape."""

import os
from dataclasses import replace
from pathlib import Path

from gateway.admin.audit import Audit, Finding, Severity
from gateway.admin.check_files import check_images, check_paths, check_template
from gateway.admin.check_slurm import check_budgets, check_names, check_rates, check_sizes
from gateway.admin.inventory import Inventory, for_cluster
from gateway.admin.probe import Answer, Probe
from gateway.errors import log
from gateway.maintenance.doctor.trial import Trial, run_trial
from gateway.site.config import Config
from gateway.spec.document import KeyPath, format_path
from gateway.util.units import count_of

_CHECKS = (check_names, check_sizes, check_rates, check_budgets, check_paths, check_images, check_template)
_SEVERITIES: dict[str, Severity] = {"failed": "mismatch", "warning": "warning"}
_WHAT_USERS_ADD = {"timeout": "a time limit", "account": "a project or account", "gpu_type": "a type of GPU"}


def check_site_file(cluster: str | None, file: Path | None, *, run: bool) -> tuple[list[Finding], str]:
    """Returns the findings, and a sentence that sums them up."""
    config = for_cluster(whole := Config.load(site_file=file, personal=False), cluster)
    findings = check_site(config, Inventory.take(config), run=run)
    if left_out := ", ".join(sorted(whole.site.queues.keys() - config.site.queues.keys())):
        log.info("Not checked, since they lead to another cluster: %s. Use --cluster for them.", left_out)
    file, mismatches = config.site_file, sum(finding.severity == "mismatch" for finding in findings)
    warnings = f", with {count_of(len(findings) - mismatches, 'warning')}" if len(findings) > mismatches else ""
    if not config.site_document.source:
        unusable = f", and {mismatches} of them cannot be used" if mismatches else ""
        return findings, f'There is no {file}, so each partition is a queue{unusable}. "gateway admin init" prints one.'
    if mismatches:
        return findings, f"{file} does not match the cluster in {count_of(mismatches, 'place')}{warnings}."
    return findings, f"{file} matches the cluster{warnings}."


def check_site(config: Config, inventory: Inventory, *, run: bool = False) -> list[Finding]:
    """Sorts the findings by place. The caller's groups and defaults have no say. `run` runs a job in each queue."""
    audit = Audit(replace(config, personal_file=None), inventory)
    for check in _CHECKS:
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
            if run:
                trial = Trial(name, fields={"workers": offer.least_workers, **answer.needed})
                for check in run_trial(probe.config, trial):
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
