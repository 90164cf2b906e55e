"""Where the packages of a project's lock come from, and which index has each locked file."""

import contextlib
import dataclasses
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from torchmatrix.core.credentials import without_credentials, without_secrets
from torchmatrix.core.errors import HarnessError
from torchmatrix.core.packages import comes_with_torch, is_pytorchs_own
from torchmatrix.environments.index.pages import Pages
from torchmatrix.environments.index.settings import FLAT, IndexSettings, IndexUrl, is_pytorchs, public_index
from torchmatrix.modelfiles.locks.addresses import address
from torchmatrix.modelfiles.locks.project_lock import PUBLIC, Locked, ProjectIndex, ProjectLock


class LockedSources:
    def __init__(self, lock: ProjectLock, configured: IndexSettings, pages: Pages) -> None:
        self.lock = lock
        self._configured = configured
        self._pages = pages

    @cached_property
    def entries(self) -> dict[str, Locked]:
        """One for each package: this platform's if it has one, and among those one that is not public."""
        here = [entry for python in self.lock.pythons for found in self.lock.on(python).values() for entry in found]
        here.sort(key=lambda entry: entry.is_public)
        return {entry.name: entry for entry in reversed([*here, *self.lock.entries])}

    @cached_property
    def private(self) -> dict[str, Locked]:
        """The packages for which a namesake on the usual indexes may be a stranger's."""
        entries = (entry for entry in self.entries.values() if not entry.is_public and not entry.published_as)
        return {entry.name: entry for entry in entries if not self._is_from_pytorch(entry)}

    def _is_from_pytorch(self, entry: Locked) -> bool:
        """From its index, or from wherever the lock takes a build of torch."""
        if entry.is_a_torch_build or is_pytorchs(entry.url or entry.index or ""):
            return True
        torch = self.entries.get("torch")
        is_beside_torch = bool(torch and torch.is_a_torch_build and torch.index == entry.index and not entry.url)
        return is_beside_torch and (is_pytorchs_own(entry.name) or comes_with_torch(entry.name))

    def indexes_to_search(self) -> list[IndexUrl]:
        """For what the lock lacks: those that its own tool would ask, and the one with its build of torch."""
        known = (*self._configured.extra, self._configured.default, *self._configured.vendors)
        listed = (self._as_configured(index) for index in self.lock.indexes if not index.is_explicit)
        found = [index for index in listed if index not in known and not index.is_public]
        torch = self.entries.get("torch")
        if torch and self._is_from_pytorch(torch) and not torch.is_public and torch.index:
            found += [dataclasses.replace(index, for_builds=True) for index in self._own_indexes(torch)]
        return found

    def source_of(self, entry: Locked) -> IndexUrl | None:
        """The index within which a private package may move. None if there is none, or it cannot be reached."""
        if entry.url:
            return None
        if not entry.index:
            return self.holder(entry)
        source = self._index_at(entry.index)
        return source if self._pages.lists(source, entry.name) else None

    def holder(self, entry: Locked) -> IndexUrl | None:
        """An index that has one of its files. One that tells no hashes comes last, and uv then checks the file."""
        name, hashes = entry.published_as or entry.name, {file.hash for file in entry.files} - {""}
        without_hashes = None
        for index in dict.fromkeys(self._candidates(entry, has_hashes=bool(hashes))):
            with contextlib.suppress(HarnessError):
                if offer := self._pages.page(index, name).offer_of(entry.version or "0"):
                    if not hashes or hashes & offer.hashes:
                        return index
                    if not _algorithms(hashes) & _algorithms(offer.hashes):
                        without_hashes = without_hashes or index
        return without_hashes

    def _candidates(self, entry: Locked, *, has_hashes: bool) -> list[IndexUrl]:
        configured = self._configured
        folders = (IndexUrl(address(link, Path.cwd()), options=FLAT) for link in configured.find_links)
        mirrors = [*configured.named, *configured.vendors, *configured.extra, configured.default, *folders]
        if entry.is_public:
            return [configured.default, *mirrors, IndexUrl(public_index())]
        own = self._own_indexes(entry)
        return [*own, *mirrors] if has_hashes else own

    def _own_indexes(self, entry: Locked) -> list[IndexUrl]:
        if entry.url:
            return [self._index_at(entry.url.rpartition("/")[0])] if is_pytorchs(entry.url) else []
        if entry.index:
            return [self._index_at(entry.index)]
        listed = map(self._as_configured, self.lock.indexes)
        return sorted(listed, key=lambda index: index.is_public or index == self._configured.default)

    def _index_at(self, url: str) -> IndexUrl:
        return self._as_configured(next((one for one in self.lock.indexes if _same(one.url, url)), ProjectIndex(url)))

    def _as_configured(self, index: ProjectIndex) -> IndexUrl:
        """As in uv, a configured index takes the place of the project's one of the same name."""
        known = [*self._configured.searched, *self._configured.vendors]
        same_name = [one for one in known if index.name and one.name == index.name]
        if same := same_name or [one for one in known if _same(one.url, index.url)]:
            return same[0]
        folder = Path(url2pathname(urlsplit(index.url).path))
        is_flat = index.is_flat or (index.url.startswith("file:") and any(folder.glob("*.whl")))
        return IndexUrl(index.url, index.name, FLAT if is_flat else None)

    def missing(self, entry: Locked, detail: str = "") -> HarnessError:
        """The error for a locked file that no index has."""
        own = [] if entry.is_public else self._own_indexes(entry)
        source = entry.url or " or ".join(index.url for index in own) or (PUBLIC if entry.index else "your indexes")
        troubles = []
        for index in own:
            try:
                self._pages.page(index, entry.name)
            except HarnessError as trouble:
                troubles.append(str(trouble).partition("\n")[0])
        said = (
            f"{self.lock.label} takes {entry.name} {entry.version or ''} from {source}, and neither that nor another "
            "of your indexes has the locked file. Name a mirror with --index, or lock the project again."
        )
        return HarnessError(without_secrets(" ".join([said, *troubles, detail]).strip()))


def _algorithms(hashes: set[str]) -> set[str]:
    return {one.partition(":")[0] for one in hashes}


def _same(one: str, other: str) -> bool:
    return without_credentials(one).rstrip("/") == without_credentials(other).rstrip("/")
