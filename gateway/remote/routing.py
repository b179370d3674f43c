"""Decides which cluster answers a call: by the caller's choice, the job file, a job's id, or the default."""

import re
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from gateway.errors import (
    ClusterUnreachableError,
    GatewayError,
    InputError,
    UnknownJobError,
    WaitTimeoutError,
    log,
    suggest,
)
from gateway.operations import OPERATIONS, Operation
from gateway.remote.client import Arguments, Remote
from gateway.results import Job, JobRef, Run, listed, place_in_list, references_of
from gateway.site.clusters import LOCAL, Clusters
from gateway.site.config import Config
from gateway.spec.request import fields_of, open_source
from gateway.util.ids import JOB_ID, suffix_of
from gateway.util.programs import search_path
from gateway.util.units import as_seconds, format_duration

_SUFFIX = re.compile(r"(?=.*[0-9])[a-z][a-z0-9]{7}")


class NoClusterChosenError(InputError):
    """There are several, and no default."""


class Whereabouts:
    """Remembers which cluster has each job. One that it lacks is looked for on every cluster."""

    def __init__(self, home: Path) -> None:
        self._file = home / "whereabouts"

    @cached_property
    def _known(self) -> dict[str, tuple[str, str]]:
        with suppress(OSError):
            lines = map(str.split, self._file.read_text(errors="replace").splitlines())
            return {suffix_of(words[0]): (words[0], words[1]) for words in lines if len(words) == 2}
        return {}

    def cluster_of(self, reference: str) -> str | None:
        """Takes the id of a job or a run, or its suffix."""
        found, cluster = self._known.get(suffix_of(reference), ("", None))
        return cluster if reference in (found, suffix_of(found)) else None

    def note(self, ids: Iterable[str], cluster: str) -> None:
        if new := {each for each in ids if self.cluster_of(each) != cluster}:
            self._known.update({suffix_of(each): (each, cluster) for each in new})
            with suppress(OSError):
                self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with self._file.open("a") as file:
                    file.write("".join(f"{each} {cluster}\n" for each in new))


class Router:
    """A place is the name of a cluster behind ssh, or `LOCAL` for this host's Slurm and the clusters under it."""

    def __init__(self, clusters: Clusters, chosen: str | None, config: Config, here: object) -> None:
        """`here` is the gateway that answers on this host."""
        self._clusters = clusters
        self._chosen = chosen
        self._config = config
        self._here = here
        self._whereabouts = Whereabouts(config.home)

    def call(self, operation: Operation, arguments: Arguments) -> Any:
        if operation.by and (jobs := arguments.get(operation.by)) is not None:
            try:
                return self._ask_about(operation, operation.by, arguments)
            except (UnknownJobError, NoClusterChosenError, ClusterUnreachableError) as error:
                if not self._search(references_of(jobs), error):
                    raise
            return self._ask_about(operation, operation.by, arguments)
        if "source" in operation.sends:
            return self._ask(self._place_of_request(arguments), operation, arguments)
        if arguments.get("all_clusters"):
            return self._ask_all(operation, arguments)
        return self._ask(self.usual_place, operation, arguments)

    def _ask(self, place: str, operation: Operation, arguments: Arguments) -> Any:
        if place == LOCAL:
            result = getattr(self._here, operation.name)(**arguments)
        else:
            result = self.remote(place).call(operation, _with_ids(arguments, operation.by))
        self._whereabouts.note(_ids_in(result), place)
        return result

    def remote(self, place: str) -> Remote:
        return Remote(self._clusters.over_ssh[place], self._config.home)

    @property
    def usual_place(self) -> str:
        return self.place_for(None)

    @cached_property
    def _has_slurm(self) -> bool:
        return bool(self._config.site.slurm.bin_dir or shutil.which("sbatch", path=search_path()))

    @property
    def _places(self) -> list[str]:
        return [*[LOCAL] * self._has_slurm, *self._clusters.over_ssh]

    def place_for(self, named_by_job: str | None) -> str:
        name = self._chosen or named_by_job or self._clusters.default
        names = self._clusters.over_ssh
        if name in names:
            return name
        if name == LOCAL or self._has_slurm:
            return LOCAL
        if name:
            raise InputError(
                f'"{name}" is not one of your clusters, and this host has no Slurm. {suggest(name, names)}'
            )
        if len(names) > 1:
            raise NoClusterChosenError(
                f"Name a cluster with --cluster, or a default in your config.yaml. {suggest('', names)}"
            )
        return next(iter(names))

    def _place_of_request(self, arguments: Arguments) -> str:
        """Reads the source into `arguments`, since a pipe can be read only once."""
        arguments["source"], arguments["base"] = open_source(arguments.get("source"), arguments.get("base"))
        jobs = fields_of(arguments["source"], arguments.get("overrides"))
        places = {self.place_for(job.get("cluster")) for job in jobs}
        if len(places) > 1:
            names = " and ".join(sorted(places))
            raise InputError(f"These jobs are for {names}, and a run is recorded in one place. Split the file.")
        place = places.pop() if places else self.usual_place
        for link in (link for job in jobs for name in ("depends_on", "inputs") for link in job.get(name, ())):
            if (there := self._known_place(link["job"])) not in (None, place):
                cause = f"{link['job']} is on {there}, and a job on {place} cannot depend on it."
                raise InputError(f'{cause} Wait for it with "gateway wait", and then submit without it.')
        return place

    def _known_place(self, reference: str) -> str | None:
        place = self._whereabouts.cluster_of(reference)
        return place if place in (LOCAL, *self._clusters.over_ssh) else None

    def place_of_job(self, reference: str) -> str:
        return self._known_place(reference) or self.usual_place

    def _ask_about(self, operation: Operation, by: str, arguments: Arguments) -> Any:
        jobs, references = arguments[by], references_of(arguments[by])
        groups: dict[str, list[JobRef]] = {}
        if arguments.get("project") or not references:
            groups[self.usual_place] = []
        for job, reference in zip(listed(jobs), references, strict=True):
            groups.setdefault(self.place_of_job(reference), []).append(job)
        if len(groups) == 1:
            return self._ask(next(iter(groups)), operation, arguments)
        if operation.check:
            for place, group in groups.items():
                self._ask(place, OPERATIONS[operation.check], {by: group})
        found = self._ask_each(operation, {place: arguments | {by: group} for place, group in groups.items()})
        order = {reference: at for at, reference in enumerate(references)}
        return sorted(found, key=lambda each: order.get(getattr(each, "id", ""), len(order)))

    def _ask_each(self, operation: Operation, calls: dict[str, Arguments]) -> list[Any]:
        """Asks one cluster after another. They share one timeout, and a project is looked for only on the first."""
        began, found, done = time.monotonic(), [], list[str]()
        for place, arguments in calls.items():
            timeout = arguments.get("timeout")
            if done and timeout is not None:
                arguments["timeout"] = max(as_seconds(timeout) - (time.monotonic() - began), 0)
            if done:
                arguments.pop("project", None)
            try:
                found += self._ask(place, operation, arguments)
            except GatewayError as error:
                if isinstance(error, WaitTimeoutError) and done and timeout is not None:
                    waited = format_duration(as_seconds(timeout))
                    raise WaitTimeoutError(f"Jobs on {place} are still active after {waited}.") from error
                if operation.check and done:
                    log.warning('"%s" is done on %s, and has stopped on %s.', operation.name, ", ".join(done), place)
                raise
            done.append(place)
        return found

    def _search(self, references: Iterable[str], first: GatewayError) -> bool:
        """Looks on every cluster for the ids that were not submitted from here. Returns whether it found any.

        An id may be on a cluster that does not answer, so that is then the error.
        """
        ids = [each for each in references if JOB_ID.fullmatch(each) or _SUFFIX.fullmatch(each)]
        unknown = [each for each in ids if not (self._chosen or self._known_place(each))]
        asked = None if isinstance(first, NoClusterChosenError) else self.usual_place
        failure = None
        for place in (place for place in self._places if place != asked):
            if missing := [each for each in unknown if not self._known_place(each)]:
                try:
                    self._whereabouts.note(self._ask(place, OPERATIONS["_known"], {"references": missing}), place)
                except GatewayError as error:
                    failure = error
        if failure and not all(map(self._known_place, unknown)):
            raise failure
        return any(map(self._known_place, unknown))

    def _ask_all(self, operation: Operation, arguments: Arguments) -> list[Any]:
        offset, limit = arguments.get("offset", 0), arguments.get("limit", 50)
        page = {"offset": 0, "limit": limit and offset + limit} if operation.name == "list" else {}
        found, failures = [], []
        for place in self._places:
            try:
                found += self._ask(place, operation, arguments | page)
            except InputError:
                raise
            except GatewayError as error:
                failures.append(str(error))
        if len(failures) == len(self._places):
            raise ClusterUnreachableError("\n".join(failures))
        for failure in failures:
            log.warning("%s", failure)
        if not page:
            return found
        jobs = {job.id: job for job in found}  # Two names may lead to one record.
        return sorted(jobs.values(), key=place_in_list)[offset : page["limit"]]


def _with_ids(arguments: Arguments, by: str | None) -> Arguments:
    if by is None or (jobs := arguments.get(by)) is None:
        return dict(arguments)
    ids = references_of(jobs)
    return arguments | {by: ids[0] if isinstance(jobs, JobRef) else ids}


def _ids_in(result: Any) -> list[str]:
    items = result if isinstance(result, list) else [result]
    ids = [each.id for each in items if isinstance(each, Job | Run)]
    return ids + [each.run_id for each in items if isinstance(each, Job)]
