"""Which releases of a package exist, when they came out, and which Pythons have a wheel."""

import contextlib
import threading
from dataclasses import dataclass, field
from datetime import date
from functools import cache, cached_property

from packaging import tags
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from torchmatrix.core.errors import HarnessError
from torchmatrix.core.packages import RELEASED_WITH_TORCH
from torchmatrix.environments.incompatibilities import packaging_exceptions
from torchmatrix.environments.index_cache import IndexCache
from torchmatrix.environments.index_settings import IndexSettings, IndexUrl
from torchmatrix.environments.pages import Page, Pages
from torchmatrix.environments.platforms import Platform

OLDEST_PYTHON_MINOR = 7


@dataclass
class Release:
    version: Version
    day: date | None = None  # of its first upload; None on an index without upload times
    yanked: bool = True
    preferred: bool = False  # an index that the matrix names has a wheel of it for this platform
    indexes: set[IndexUrl] = field(default_factory=set)  # those that have such a wheel
    wheels: set[str] = field(default_factory=set)  # the tags of those for this platform
    requires_python: SpecifierSet = field(default_factory=SpecifierSet)

    @property
    def is_final(self) -> bool:
        return bool(self.wheels) and not self.yanked and not self.version.is_prerelease

    def supports(self, python: str) -> bool:
        return python in self.requires_python and not self.wheels.isdisjoint(_tags_for(python))


@dataclass
class Project:
    versions: dict[Version, Release] = field(default_factory=dict)
    compiled: bool = False  # some release has a wheel that is tied to a platform
    marks: list[str] = field(default_factory=list)  # they change when its pages do

    @cached_property
    def releases(self) -> list[Release]:
        """Final, unyanked and with a wheel for this platform, oldest first."""
        return [release for _, release in sorted(self.versions.items()) if release.is_final]

    @property
    def dated(self) -> bool:
        return any(release.day for release in self.versions.values())

    def add(self, page: Page, index: IndexUrl, *, preferred: bool) -> None:
        self.marks.append(page.digest)
        for text, offer in page.offers.items():
            release = self.versions.setdefault(version := Version(text), Release(version))
            release.yanked &= offer.yanked
            release.day = min(filter(None, [release.day, offer.day]), default=None)
            self.compiled |= offer.compiled
            if offer.wheels:  # PyTorch's CPU index lists 2.6.0 for macOS alone, beside 2.6.0+cpu
                release.preferred |= preferred
                release.indexes.add(index)
                release.wheels |= offer.wheels
                with contextlib.suppress(InvalidSpecifier):
                    release.requires_python = SpecifierSet(offer.requires_python)


@cache
def _tags_for(python: str) -> frozenset[str]:
    version = Version(python).release[:2]
    name = "cp{}{}".format(*version)
    abi = f"{name}m" if version <= (3, 7) else name
    usable = [*tags.cpython_tags(version, [abi], ["any"]), *tags.compatible_tags(version, name, ["any"])]
    return frozenset(f"{tag.interpreter}-{tag.abi}" for tag in usable)


class Index:
    def __init__(self, settings: IndexSettings, index_cache: IndexCache, platform: Platform | None = None) -> None:
        self.settings = settings
        self.pages = Pages(settings, index_cache, platform)
        self._projects: dict[str, Project | HarnessError] = {}
        self._locks: dict[str, threading.Lock] = {}

    def project(self, name: str) -> Project:
        """Empty if no index has it. An index that is down is asked once."""
        with self._locks.setdefault(name, threading.Lock()):
            if name not in self._projects:
                try:
                    self._projects[name] = self._fetch(name)
                except HarnessError as error:
                    self._projects[name] = error
            found = self._projects[name]
        if isinstance(found, HarnessError):
            raise found
        return found

    def _fetch(self, name: str) -> Project:
        project = Project()
        for index in (*self.settings.extra, self.settings.default):
            project.add(self.pages.page(index, name), index, preferred=index in self.settings.preferred)
            if project.versions and not self.settings.merged:
                break
        if (cpu := self.settings.cpu_builds) and name in RELEASED_WITH_TORCH:
            project.add(self.pages.page(cpu, name), cpu, preferred=True)
        for version, release in project.versions.items():
            if version.local and not release.day and (plain := project.versions.get(Version(version.public))):
                release.day = plain.day  # 2.5.0+cpu is as old as 2.5.0, whatever its index says of it
        project.compiled = packaging_exceptions().get(name, project.compiled)
        return project
