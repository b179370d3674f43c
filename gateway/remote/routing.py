"""Decides which cluster answers a call: by the caller's choice, the job file, a job's id, or the default."""

import logging
import re
import shutil
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from gateway.errors import ClusterUnreachableError, GatewayError, InputError, UnknownJobError, suggest
from gateway.lifecycle.states import ON_NODES
from gateway.remote.client import Arguments, Remote
from gateway.remote.journal import Whereabouts
from gateway.results import Job, JobRef, Run
from gateway.site.clusters import LOCAL, Clusters
from gateway.util.ids import JOB_ID
from gateway.util.programs import search_path

log = logging.getLogger("gateway")

Here = Callable[[str, Arguments], Any]
"""Calls a method on this host."""

_TAKING_A_SOURCE = ("validate", "render", "submit", "dry_run", "shell", "build_image")
_SUFFIX = re.compile(r"(?=.*[0-9])[a-z][a-z0-9]{7}")


class NoClusterChosenError(InputError):
    """There are several, and no default."""


class Router:
    """A place is the name of a cluster behind ssh, or `LOCAL` for this host's Slurm and the clusters under it."""

    def __init__(self, clusters: Clusters, chosen: str | None, home: Path, slurm_folder: str | None) -> None:
        self._clusters, self._chosen, self._home, self._slurm_folder = clusters, chosen, home, slurm_folder
        self._whereabouts = Whereabouts(home)

    def call(self, method: str, arguments: Arguments, here: Here) -> Any:
        def ask(place: str, changed: Mapping[str, Any] = {}, name: str = method) -> Any:
            given = {**arguments, **changed} if name == method else dict(changed)
            result = here(name, given) if place == LOCAL else self.remote(place).call(name, _with_ids(given))
            self._whereabouts.note(_ids_in(result), place)
            return result

        if method in _TAKING_A_SOURCE and arguments.get("job") is None:
            return ask(self._place_of_request(arguments))
        if arguments.get("all_clusters"):
            return self._ask_all(method, arguments, ask)
        if not (name := next((each for each in ("job", "jobs", "run") if arguments.get(each) is not None), None)):
            return ask(self.usual_place)
        if not isinstance(arguments[name], JobRef):
            arguments[name] = list(arguments[name])
        try:
            return self._ask_about(name, arguments, ask)
        except (UnknownJobError, NoClusterChosenError, ClusterUnreachableError) as error:
            if not self._search(_references(arguments[name]), ask, error):
                raise
        return self._ask_about(name, arguments, ask)

    def remote(self, place: str) -> Remote:
        return Remote(self._clusters.over_ssh[place], self._home)

    @property
    def usual_place(self) -> str:
        return self.place_for(None)

    def place_for(self, named_by_job: str | None) -> str:
        return self._place(self._chosen or named_by_job or self._clusters.default)

    @cached_property
    def _has_slurm(self) -> bool:
        return bool(self._slurm_folder or shutil.which("sbatch", path=search_path()))

    @property
    def _places(self) -> list[str]:
        return [*[LOCAL] * self._has_slurm, *self._clusters.over_ssh]

    def _place(self, name: str | None) -> str:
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
        from gateway.spec.request import fields_of, open_source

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
        return (
            place if (place := self._whereabouts.cluster_of(reference)) in (LOCAL, *self._clusters.over_ssh) else None
        )

    def place_of_job(self, reference: str) -> str:
        return self._known_place(reference) or self.usual_place

    def _ask_about(self, name: str, arguments: Arguments, ask: Callable[..., Any]) -> Any:
        jobs, references = arguments[name], _references(arguments[name])
        if isinstance(jobs, JobRef):
            return ask(self.place_of_job(references[0]))
        groups: dict[str, list[JobRef]] = {self.usual_place: []} if arguments.get("project") or not jobs else {}
        for job, reference in zip(jobs, references, strict=True):
            groups.setdefault(self.place_of_job(reference), []).append(job)
        if len(groups) == 1:
            return ask(next(iter(groups)))
        found = []
        for at, (place, group) in enumerate(groups.items()):
            found += ask(place, {name: group} | ({"project": None} if at and "project" in arguments else {}))
        order = {reference: at for at, reference in enumerate(references)}
        return sorted(found, key=lambda each: order.get(getattr(each, "id", ""), len(order)))

    def _search(self, references: Iterable[str], ask: Callable[..., Any], first: GatewayError) -> bool:
        """Looks on every cluster for the ids that were not submitted from here. Returns whether it found any.

        An id may be on a cluster that does not answer, so that is then the error.
        """
        ids = [each for each in references if JOB_ID.fullmatch(each) or _SUFFIX.fullmatch(each)]
        unknown = [each for each in ids if not (self._chosen or self._known_place(each))]
        asked, failure = None if isinstance(first, NoClusterChosenError) else self.usual_place, None
        for place in (place for place in self._places if place != asked):
            if missing := [each for each in unknown if not self._known_place(each)]:
                try:
                    self._whereabouts.note(ask(place, {"references": missing}, "_known"), place)
                except GatewayError as error:
                    failure = error
        if failure and not all(map(self._known_place, unknown)):
            raise failure
        return any(map(self._known_place, unknown))

    def _ask_all(self, method: str, arguments: Arguments, ask: Callable[..., Any]) -> list[Any]:
        offset, limit = arguments.get("offset", 0), arguments.get("limit", 50)
        page = {"offset": 0, "limit": limit and offset + limit} if method == "list" else {}
        found, failures = [], []
        for place in self._places:
            try:
                found += ask(place, page)
            except InputError:
                raise
            except GatewayError as error:
                failures.append(str(error))
        if len(failures) == len(self._places):
            raise ClusterUnreachableError("\n".join(failures))
        for failure in failures:
            log.warning("%s", failure)
        if method != "list":
            return found
        found = list({job.id: job for job in found}.values())  # Two names may lead to one record.
        found.sort(key=lambda job: (job.state.ended, job.state not in ON_NODES, -job.created_at.timestamp()))
        return found[offset : page["limit"]]


def _references(jobs: Any) -> list[str]:
    return [job.id if isinstance(job, Job) else str(job) for job in ([jobs] if isinstance(jobs, JobRef) else jobs)]


def _with_ids(arguments: Arguments) -> Arguments:
    named = {name: jobs for name in ("job", "jobs", "run") if (jobs := arguments.get(name)) is not None}
    return arguments | {
        name: _references(jobs)[0] if isinstance(jobs, JobRef) else _references(jobs) for name, jobs in named.items()
    }


def _ids_in(result: Any) -> list[str]:
    items = result if isinstance(result, list) else [result]
    return [each.id for each in items if isinstance(each, Job | Run)] + [
        each.run_id for each in items if isinstance(each, Job)
    ]
