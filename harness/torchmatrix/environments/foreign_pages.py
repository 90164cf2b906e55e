"""Index pages as another platform sees them, for `plan --platform`."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from torchmatrix.core.credentials import without_credentials
from torchmatrix.core.errors import HarnessError
from torchmatrix.core.files import digest
from torchmatrix.environments.index_cache import IndexCache
from torchmatrix.environments.index_settings import IndexSettings, IndexUrl
from torchmatrix.environments.pages import Page, Pages
from torchmatrix.environments.platforms import Platform

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage


class ForeignPages(Pages):
    def __init__(self, settings: IndexSettings, index_cache: IndexCache, platform: Platform) -> None:
        super().__init__(settings, index_cache)
        self._wheel_tags = {*platform.wheel_tags, "any"}

    def page(self, index: IndexUrl, name: str) -> Page:
        page = super().page(index, name)
        if not page.offers:
            return page
        key = f"project-{digest(page.digest, sorted(self._wheel_tags))}"
        if kept := self._index_cache.get(Page, key):
            return kept
        page = page.model_copy(deep=True)
        for offer in page.offers.values():
            offer.wheels, offer.requires_python = set(), ""
        for file in self._files(index, name):
            with contextlib.suppress(InvalidWheelFilename, KeyError):
                _, version, _, tags = parse_wheel_filename(file.filename)
                if usable := {f"{tag.interpreter}-{tag.abi}" for tag in tags if tag.platform in self._wheel_tags}:
                    page.offers[str(version)].wheels |= usable
                    page.offers[str(version)].requires_python = file.requires_python or ""
        self._index_cache.put(key, page)
        return page

    def _files(self, index: IndexUrl, name: str) -> "list[DistributionPackage]":
        from pypi_simple import ProjectPage  # slow to import

        address = urlsplit(index.url)
        try:
            if address.scheme == "file":
                content = Path(url2pathname(address.path), name, "index.html").read_bytes()
                return ProjectPage.from_html(name, content).packages
            response = self._get(index, name, had_it=True)
            response.raise_for_status()
            return ProjectPage.from_response(response, name).packages
        except (OSError, ValueError) as error:
            said = f"The index {index.url} did not list {name}: {error}\nCheck the network and your index settings."
            raise HarnessError(without_credentials(said)) from None
