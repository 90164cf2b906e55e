"""Which indexes a package may come from: its own in a lock file, the first that the matrix names, or the usual ones."""

import dataclasses
from collections.abc import Collection, Mapping
from functools import cached_property

from torchmatrix.core.packages import is_pytorchs_own
from torchmatrix.environments.index.locked_sources import LockedSources
from torchmatrix.environments.index.pages import Pages, address_of
from torchmatrix.environments.index.settings import IndexSettings, IndexUrl, is_pytorchs
from torchmatrix.environments.index.vendor_indexes import COPIED_BY_PYTORCH, is_there_for, mirrors_pytorch, taken_from
from torchmatrix.environments.index.wheels import fitting_wheels
from torchmatrix.modelfiles.locks.project_lock import Locked, ProjectLock

_NO_LOCK = ProjectLock("", ())


class Sources:
    def __init__(self, configured: IndexSettings, pages: Pages, lock: ProjectLock | None = None) -> None:
        self.locked = LockedSources(lock or _NO_LOCK, configured, pages)
        self._configured = configured
        self._pages = pages

    @cached_property
    def settings(self) -> IndexSettings:
        """For uv's own search."""
        settings, pages = self._configured.with_indexes(self.locked.indexes_to_search()), self._pages
        # One that the matrix names must answer. The plain build may stand in for one that only a lock names.
        vendors = tuple(one for one in settings.vendors if one in self._configured.vendors or pages.lists(one, "torch"))
        named = tuple(one.as_pytorchs_mirror() if mirrors_pytorch(one, pages) else one for one in settings.named)
        return dataclasses.replace(settings, named=named, vendors=vendors)

    @cached_property
    def _mirrors(self) -> list[IndexUrl]:
        """Such a one may hold private packages too. So it is searched like any other, but for what PyTorch copies."""
        return [index for index in self.settings.named if index.for_builds]

    def to_list(self, name: str) -> list[IndexUrl]:
        """The indexes whose releases of it count."""
        if entry := self.locked.private.get(name):
            return list(filter(None, [self.locked.source_of(entry)]))
        if first := self._first_named(name):
            return [first]
        vendors = (*self.settings.vendors, *self._mirrors)
        return [*self._usual(name), *(vendor for vendor in vendors if is_there_for(vendor, name))]

    def home(self, name: str, pins: Mapping[str, str]) -> IndexUrl | None:
        """The one index that uv must take it from. None leaves that to uv's own search."""
        if entry := self.locked.private.get(name):
            if home := self.locked.source_of(entry) or self.locked.holder(entry):
                return home
            raise self.locked.missing(entry)
        if first := self._first_named(name):
            return first
        mirrors = [mirror for mirror in self._mirrors if self._pages.page(mirror, name).offers]
        if not mirrors:
            return None
        taken = (one for one in mirrors if name in taken_from(one, pins, [name], self._pages, self._is_usual))
        usual = (one for one in reversed(self._usual(name)) if self._pages.page(one, name).offers)
        return next(taken, None) or next(usual, None)

    def is_stuck(self, name: str) -> bool:
        """A private package whose source lists no releases here. A mirror may still have its locked file."""
        return name in self.locked.private and not self.locked.source_of(self.locked.private[name])

    def pages_of_builds(self, pins: Mapping[str, str], required: Collection[str]) -> list[str]:
        """uv is shown single pages of PyTorch's and NVIDIA's indexes. As a whole, they would supply other packages."""
        return [
            address_of(vendor, name)
            for vendor in self.settings.vendors
            for name in taken_from(vendor, pins, required, self._pages, self._is_usual)
        ]

    def has_build(self, entry: Locked, python: str) -> bool:
        """Whether the lock's build of torch, such as +cpu, can be had for that Python."""
        if entry.url and not is_pytorchs(entry.url):  # no index could tell
            return True
        if not entry.files:
            return any(self._pages.page(one, entry.name).has_wheel(entry.version) for one in self.to_list(entry.name))
        wheels = fitting_wheels(entry, python, self._pages.platforms)
        return bool(self.locked.holder(dataclasses.replace(entry, files=wheels or entry.files)))

    def _first_named(self, name: str) -> IndexUrl | None:
        passed_over = self._mirrors if name in COPIED_BY_PYTORCH or is_pytorchs_own(name) else []
        searched = (index for index in self.settings.named if index not in passed_over)
        return next((index for index in searched if self._pages.page(index, name).offers), None)

    def _usual(self, name: str) -> list[IndexUrl]:
        usual = [*self.settings.extra, self.settings.default]
        if self.settings.merged:
            return usual
        return [next((index for index in usual if self._pages.page(index, name).offers), usual[-1])]

    def _is_usual(self, name: str) -> bool:
        return any(self._pages.page(index, name).has_wheel() for index in self._usual(name))
