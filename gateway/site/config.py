"""Finds and reads the site file and personal defaults, and says where the gateway keeps things."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from string import Template
from typing import Any, Self

import platformdirs

from gateway.errors import InputError, Problem, suggest
from gateway.site.model import CatalogueEntry, OwnDatasets, OwnRegistries, Site
from gateway.site.queues import Group, Queue
from gateway.site.registries import Registries
from gateway.spec.document import Blank, Document, KeyPath, read_document
from gateway.spec.image import ImageReference, parse_image
from gateway.spec.layers import Layer, merge
from gateway.spec.validation import validate
from gateway.util.files import gateway_home
from gateway.util.programs import group_names, user_name


def drop_ins(site_file: Path) -> list[Path]:
    folder = site_file.parent / "site.d"
    try:
        names = os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise InputError(Problem(str(folder), "", f"cannot be read ({error.strerror}). Check its mode.")) from None
    return sorted(folder / name for name in names if name.endswith((".yaml", ".yml", ".json")) and name[0] != ".")


def read_site(path: Path) -> tuple[Site, Document]:
    additions = [each for each in drop_ins(path) if each != path]
    document = Document(None, str(path)) if additions and not os.path.lexists(path) else read_document(path)
    document.data = {} if document.data is None else document.data
    for addition in additions if isinstance(document.data, dict) else ():
        _lay_over(document, read_document(addition))
    _check_queue_names(document)
    return validate(Site, document), document


def _lay_over(document: Document, addition: Document) -> None:
    document.problems += addition.problems
    if isinstance(addition.data, dict):
        document.data = merge(document.data, addition.data)
        document.lines |= addition.lines
        document.sources |= dict.fromkeys(addition.lines, addition.source)
    elif addition.data is not None:
        document.problems.append(addition.problem((), 'is not a mapping. Start it with a line like "queues:".'))


def _check_queue_names(document: Document) -> None:
    """Looks at the raw data, so that these errors come together with any others."""
    queues = _mapping(_mapping(document.data).get("queues"))
    for path, name in _queue_names(_mapping(document.data)):
        if queues and isinstance(name, str) and not isinstance(name, Blank) and name not in queues:
            document.problems.append(document.problem(path, f'"{name[:80]}" is not a queue. {suggest(name, queues)}'))


def _queue_names(data: dict[str, Any]) -> Iterator[tuple[KeyPath, Any]]:
    yield ("default_queue",), data.get("default_queue")
    yield ("pulls", "queue"), _mapping(data.get("pulls")).get("queue")
    for section, key in (("shapes", "queue"), ("groups", "default_queue")):
        for name, entry in _mapping(data.get(section)).items():
            yield (section, name, key), _mapping(entry).get(key)


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


DEFAULT_SITE_FILE = Path("/etc/gateway/site.yaml")


def expand_path(text: str, base: Path) -> Path:
    expanded = Template(text).safe_substitute(USER=user_name(), HOME=Path.home())
    return Path(os.path.abspath(base / os.path.expanduser(expanded)))


def personal_file() -> Path:
    return platformdirs.user_config_path("gateway") / "config.yaml"


@dataclass(frozen=True)
class Config:
    home: Path
    site: Site = field(default_factory=Site.empty)
    site_file: Path = DEFAULT_SITE_FILE
    site_document: Document = field(default_factory=lambda: Document(None))
    personal_file: Path | None = None

    @classmethod
    def load(cls, home: str | os.PathLike[str] | None = None, site_file: str | os.PathLike[str] | None = None) -> Self:
        home = gateway_home(home)
        personal = personal_file()
        site_file = site_file or os.environ.get("GATEWAY_SITE_CONFIG")
        if not site_file and not os.path.exists(DEFAULT_SITE_FILE) and not drop_ins(DEFAULT_SITE_FILE):
            return cls(home, personal_file=personal)
        path = Path(os.path.abspath(site_file or DEFAULT_SITE_FILE))
        site, document = read_site(path)
        return cls(home, site, path, document, personal)

    @cached_property
    def personal(self) -> Layer:
        """The job fields in the user's own file, at its top or under `defaults`."""
        document = self._personal_document()
        if isinstance(document.data, dict):
            document.data.pop("registries", None)
            # A mapping is the user's catalogue; a list is a default for jobs.
            if isinstance(document.data.get("datasets"), dict):
                del document.data["datasets"]
        if isinstance(document.data, dict) and set(document.data) == {"defaults"}:
            layer = Layer.read(document.data["defaults"] or {}, document, ("defaults",), named=False)
        else:
            layer = Layer.read(document.data or {}, document, named=False)
        if problems := [*document.problems, *layer.problems]:
            raise InputError(*problems)
        return layer

    @cached_property
    def registries(self) -> Registries:
        document, own = self._personal_document(), []
        if isinstance(document.data, dict) and "registries" in document.data:
            document.data = {"registries": document.data["registries"]}
            own = validate(OwnRegistries, document).registries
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
        """The site's groups that this user is in, in the site's order."""
        return {name: group for name, group in self.site.groups.items() if name in group_names()}

    @cached_property
    def default_queue(self) -> str | None:
        """The site's for this user, whatever their own defaults say."""
        usable = [name for name, queue in self.site.queues.items() if self.may_use(queue)]
        choices = (*(group.default_queue for group in self.groups.values()), self.site.default_queue)
        return next(filter(None, choices), usable[0] if len(usable) == 1 else None)

    def may_use(self, queue: Queue) -> bool:
        return not queue.groups or not group_names().isdisjoint(queue.groups)

    @cached_property
    def datasets(self) -> dict[str, CatalogueEntry]:
        """With absolute paths. Where both have a name, the site's entry holds."""
        document, catalogues = self._personal_document(), [(self.site.datasets, self.site_file)]
        if self.personal_file and isinstance(document.data, dict) and isinstance(document.data.get("datasets"), dict):
            document.data = {"datasets": document.data["datasets"]}
            catalogues.insert(0, (validate(OwnDatasets, document).datasets, self.personal_file))
        return {
            name: entry.model_copy(update={"path": str(expand_path(entry.path, file.parent))})
            for catalogue, file in catalogues
            for name, entry in catalogue.items()
        }

    @cached_property
    def snapshots_dir(self) -> Path:
        return self.jobs_dir / f".snapshots.{os.getuid()}"  # Users may share the folder for jobs.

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

    def _personal_document(self) -> Document:
        file = self.personal_file
        return read_document(file) if file and os.path.exists(file) else Document(None)

    def _site_path(self, text: str | None) -> Path | None:
        return expand_path(text, self.site_file.parent) if text else None
