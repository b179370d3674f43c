"""Finds and reads the site file and personal defaults, and says where the gateway keeps things."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from string import Template
from typing import Any, Self

from gateway.errors import InputError, log, suggest
from gateway.site.clusters import clusters_in, read_personal
from gateway.site.model import NO_PARTITION, CatalogueEntry, Group, Limits, OwnCatalogues, Queue, Site
from gateway.site.registries import Registries
from gateway.spec.document import Blank, Document, KeyPath, read_document, value_at
from gateway.spec.image import ImageReference, parse_image
from gateway.spec.layers import Layer, overlay
from gateway.spec.validation import validate
from gateway.util.files import gateway_home, personal_file, require_own_home
from gateway.util.programs import group_names, user_name

StrPath = os.PathLike[str] | str
DEFAULT_SITE_FILE = Path("/etc/gateway/site.yaml")
Restriction = tuple[KeyPath, Any, Callable[[Any, Any], Any]]
"""A restriction has its place, the site's value, and a function that picks between that and the user's."""


def expand_path(text: str, base: Path) -> Path:
    expanded = Template(text).safe_substitute(USER=user_name(), HOME=Path.home())
    return Path(os.path.abspath(base / os.path.expanduser(expanded)))


def _defaults_in(document: Document) -> Layer:
    """Returns the job fields in a personal file, at its top or under `defaults`."""
    data = document.data or {}
    if isinstance(data, dict):
        # A mapping of datasets is the user's catalogue; a list is a default for jobs.
        others = ("registries", "site", "clusters", *["datasets"] * isinstance(data.get("datasets"), dict))
        data = {name: value for name, value in data.items() if name not in others}
    if isinstance(data, dict) and set(data) == {"defaults"}:
        layer = Layer.read(data["defaults"] or {}, document, ("defaults",), named=False)
    else:
        layer = Layer.read(data, document, named=False)
    if problems := [*document.problems, *layer.problems]:
        raise InputError(*problems)
    return layer


@dataclass(frozen=True)
class Config:
    home: Path
    site: Site = field(default_factory=Site.empty)
    site_file: Path = DEFAULT_SITE_FILE
    site_document: Document = field(default_factory=Document)
    personal_file: Path | None = None
    queues_are_personal: bool = False
    """The site lists none, so the user's own stand beside the partitions."""
    cluster: str | None = None
    """The caller has chosen this one, under this Slurm's database."""
    known_as: str | None = None
    callers_defaults: Document | None = None
    """A caller over ssh gives its own personal file, and in `known_as` its name for this cluster."""

    def __post_init__(self) -> None:
        require_own_home(self.home)

    @classmethod
    def load(cls, home: StrPath | None = None, site_file: StrPath | None = None, *, personal: bool = True) -> Self:
        """Without `personal`, the user's own file has no say."""
        site_file = site_file or os.environ.get("GATEWAY_SITE_CONFIG")
        path = Path(os.path.abspath(site_file or DEFAULT_SITE_FILE))
        exists = site_file or os.path.exists(path) or _drop_ins(path)
        site, document = read_site(path) if exists else (Site.empty(), Document())
        site_lists_none = not site.queues
        if own_file := personal_file() if personal else None:
            site, document = with_own_settings(site, document, own_file)
        state = expand_path(site.paths.state, Path.home()) if site.paths.state else None
        return cls(gateway_home(home, state), site, path, document, own_file, site_lists_none)

    def as_variables(self) -> list[str]:
        """Returns what leads another gateway command to the same record."""
        own_site = self.site_file != DEFAULT_SITE_FILE
        return [f"GATEWAY_HOME={self.home}", *[f"GATEWAY_SITE_CONFIG={self.site_file}"] * own_site]

    @property
    def partitions_are_queues(self) -> bool:
        return self.queues_are_personal or not self.site.queues

    @cached_property
    def personal(self) -> Layer:
        """These are the user's defaults for jobs."""
        document = self._personal_document
        over_ssh, layer = clusters_in(document).over_ssh, _defaults_in(document)
        if self.personal_file and self.callers_defaults:
            layer = layer.under(_defaults_in(self.callers_defaults).without("cluster"))
        if chosen := self.cluster or (self.personal_file and os.environ.get("GATEWAY_CLUSTER")):
            place = "--cluster" if self.cluster else "$GATEWAY_CLUSTER"
            layer = layer.under(_defaults_in(Document({"cluster": chosen}, place, {("cluster",): 0})))
        # Jobs for those never get this far.
        return layer.without("cluster") if layer.data.get("cluster") in over_ssh else layer

    @property
    def default_cluster(self) -> str | None:
        """A fault in the personal file does not stop a command that only looks. A cluster behind ssh never counts."""
        with suppress(InputError):
            return self.personal.data.get("cluster")
        return self.cluster

    @cached_property
    def registries(self) -> Registries:
        own = self._own("registries", object).registries
        rules = [group.own_registries for group in self.groups.values() if group.own_registries is not None]
        return Registries(self.site.registries, own, all(rules or [self.site.own_registries]))

    def locate_image(self, name: str, base: Path, registry: str | None, auth: str | None) -> ImageReference:
        """Raises `ValueError`."""
        if listed := self.site.images.get(name):
            sites_own = Registries(self.site.registries)
            return sites_own.locate(parse_image(listed.image, self.site_file.parent), None, auth)
        return self.registries.locate(parse_image(name, base), registry, auth)

    @cached_property
    def groups(self) -> dict[str, Group]:
        """These are the site's groups that this user is in, in the site's order."""
        return {name: group for name, group in self.site.groups.items() if name in group_names()}

    @cached_property
    def default_queue(self) -> str | None:
        """This is the site's choice for this user, whatever their own defaults say."""
        usable = [name for name, queue in self.site.queues.items() if self.may_use(queue)]
        choices = (*(group.default_queue for group in self.groups.values()), self.site.default_queue)
        return next(filter(None, choices), usable[0] if len(usable) == 1 and not self.queues_are_personal else None)

    def may_use(self, queue: Queue) -> bool:
        return not queue.groups or not group_names().isdisjoint(queue.groups)

    @cached_property
    def datasets(self) -> dict[str, CatalogueEntry]:
        """Their paths are absolute. Where both have a name, the site's entry holds."""
        catalogues = [(self._own("datasets", dict).datasets, self.personal_file)] if self.personal_file else []
        catalogues.append((self.site.datasets, self.site_file))
        return {
            name: entry.model_copy(update={"path": str(expand_path(entry.path, file.parent))})
            for catalogue, file in catalogues
            for name, entry in catalogue.items()
        }

    @cached_property
    def snapshots_dir(self) -> Path:
        return self.jobs_dir / f".snapshots.{os.getuid()}"  # Users may share the folder for jobs.

    @cached_property
    def projects_dir(self) -> Path:
        """It holds the copies of base folders that come over ssh."""
        return self.jobs_dir / f".projects.{os.getuid()}"

    @cached_property
    def shared_images_dir(self) -> Path | None:
        return self._site_path(self.site.paths.shared_images)

    @cached_property
    def public_dir(self) -> Path | None:
        return self._site_path(self.site.paths.public)

    @cached_property
    def jobs_dir(self) -> Path:
        return self._site_path(self.site.paths.jobs) or self.home / "jobs"

    @cached_property
    def ledger_dir(self) -> Path:
        return self.jobs_dir / f".published.{os.getuid()}"

    @cached_property
    def images_dir(self) -> Path:
        return self._site_path(self.site.paths.images) or self.home / "images"

    @cached_property
    def volumes_dir(self) -> Path:
        return self._site_path(self.site.paths.volumes) or self.home / "volumes"

    @cached_property
    def unpack_dir(self) -> Path | None:
        return self._site_path(self.site.paths.unpack)

    @property
    def own_folders(self) -> tuple[Path, ...]:
        """They may lie in a base folder, and belong in no copy of it."""
        return self.home, self.jobs_dir, self.images_dir, self.volumes_dir

    @cached_property
    def templates_dir(self) -> Path:
        return self._site_path(self.site.paths.templates) or self.site_file.parent / "templates"

    @cached_property
    def _personal_document(self) -> Document:
        file = self.personal_file
        return read_document(file) if file and os.path.exists(file) else Document()

    def _own(self, key: str, form: type) -> OwnCatalogues:
        """Reads one key of the personal file, if it has that form, so that a fault in another does not matter."""
        document = self._personal_document
        if isinstance(document.data, dict) and key in document.data and isinstance(document.data[key], form):
            return validate(OwnCatalogues, replace(document, data={key: document.data[key]}))
        return OwnCatalogues.empty()

    def _site_path(self, text: str | None) -> Path | None:
        return expand_path(text, self.site_file.parent) if text else None


def _drop_ins(site_file: Path) -> list[Path]:
    folder = site_file.parent / "site.d"
    try:
        names = os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise InputError.at(folder, f"cannot be read ({error.strerror}). Check its mode.") from None
    return sorted(folder / name for name in names if name.endswith((".yaml", ".yml", ".json")) and name[0] != ".")


def read_site(path: Path) -> tuple[Site, Document]:
    additions = [each for each in _drop_ins(path) if each != path]
    document = Document(None, str(path)) if additions and not os.path.lexists(path) else read_document(path)
    document.data = {} if document.data is None else document.data
    for addition in additions if isinstance(document.data, dict) else ():
        document = _with_addition(document, read_document(addition))
    return _validated(document), document


def with_own_settings(site: Site, document: Document, personal: Path) -> tuple[Site, Document]:
    """Adds what is under `site:` in the user's own file. Its other faults show when a job is made."""
    # Going on without these settings could mean another state folder.
    own = read_personal(personal, "site").section(("site",))
    if not own.data:
        return site, document
    both = _with_addition(document, own)
    return _keep_restrictions(site, _validated(both), both), both


def _with_addition(document: Document, addition: Document) -> Document:
    if isinstance(addition.data, dict | None):
        return overlay(document, addition)
    problem = addition.problem((), 'is not a mapping. Start it with a line like "queues:".')
    return overlay(document, Document(problems=[*addition.problems, problem]))


def _validated(document: Document) -> Site:
    """Queues' names are checked in the raw data, so that these errors come together with any others."""

    def names_in(section: str) -> list[str]:
        entries = value_at(document.data, [section])
        return list(entries) if isinstance(entries, dict) else []

    queues = names_in("queues")
    paths: list[KeyPath] = [("default_queue",), ("pulls", "queue")]
    paths += [("shapes", name, "queue") for name in names_in("shapes")]
    paths += [("groups", name, "default_queue") for name in names_in("groups")]
    for path in paths:
        name = value_at(document.data, path)
        if queues and isinstance(name, str) and not isinstance(name, Blank) and name not in queues:
            document.problems.append(document.problem(path, f'"{name[:80]}" is not a queue. {suggest(name, queues)}'))
    return validate(Site, document)


def _keep_restrictions(site: Site, own: Site, document: Document) -> Site:
    """What the site forbids stays forbidden. `own` is the site with the user's settings laid over it."""
    for path, theirs, stricter in _restrictions(site, own):
        mine = _get(own, path)
        if (kept := theirs if mine is None else stricter(theirs, mine)) != mine:
            own = _with(own, path, kept)
            if path in document.lines:
                log.warning("%s", document.problem(path, "would lift what the site has set, so it is ignored."))
    return own


def _restrictions(site: Site, own: Site) -> Iterator[Restriction]:
    # Written out as nothing, a section would take the site's away.
    for section in ("queues", "groups", "datasets"):
        if getattr(site, section).keys() - getattr(own, section).keys():
            yield (section,), getattr(site, section), lambda theirs, mine: theirs | mine
    for name, queue in own.queues.items():
        for model in _models_for(name, queue, site):
            yield from _limits(("queues", name), model.limits)
            if model.groups:
                yield ("queues", name, "groups"), model.groups, _theirs
    for name, group in own.groups.items():
        if name in site.groups:
            yield from _limits(("groups", name), site.groups[name].limits)
        if group.own_registries is not None or name in site.groups:
            rule = site.groups[name].own_registries if name in site.groups else None
            if rule is False or (rule is None and not site.own_registries):
                yield ("groups", name, "own_registries"), rule, _theirs
    for name, entry in site.datasets.items():
        if entry.mode == "ro" and name in own.datasets:
            yield ("datasets", name), entry, _theirs
    if not site.own_registries or any(group.own_registries is False for group in site.groups.values()):
        yield ("registries",), site.registries, _theirs
        yield ("images",), site.images, _theirs
    yield ("own_registries",), site.own_registries, min
    yield ("snapshot_limit",), site.snapshot_limit, min
    yield ("pulls", "as_job"), site.pulls.as_job, max
    yield ("slurm", "min_poll_interval"), site.slurm.min_poll_interval, max
    if "submits_at_once" in site.slurm.model_fields_set:
        yield ("slurm", "submits_at_once"), site.slurm.submits_at_once, min
    for section in ("logs", "jobs"):
        if retention := getattr(site, section).retention:
            yield (section, "retention"), retention, min


def _models_for(name: str, queue: Queue, site: Site) -> list[Queue]:
    """A queue is held to the restrictions of the site's queue of its name, and of that of its partition."""
    namesake, partitions = site.queues.get(name), set((queue.partition or name).split(","))
    if namesake and namesake.partition == queue.partition:
        return [namesake]
    alike = [each for key, each in site.queues.items() if partitions & set((each.partition or key).split(","))]
    if not alike and (queue.partition or NO_PARTITION) == NO_PARTITION:  # Slurm may send its jobs to any of them.
        alike = [each for each in site.queues.values() if each.partition == NO_PARTITION] or [*site.queues.values()]
    return [*filter(None, [namesake]), *alike]


def _limits(path: KeyPath, limits: Limits) -> Iterator[Restriction]:
    return (((*path, "limits", name), most, min) for name, most in vars(limits).items() if most is not None)


def _theirs(theirs: Any, _mine: Any) -> Any:
    return theirs


def _get(value: Any, path: KeyPath) -> Any:
    for key in map(str, path):
        value = value[key] if isinstance(value, dict) else getattr(value, key)
    return value


def _with(value: Any, path: KeyPath, new: Any) -> Any:
    if not path:
        return new
    change = {str(path[0]): _with(_get(value, path[:1]), path[1:], new)}
    return value | change if isinstance(value, dict) else value.model_copy(update=change)
