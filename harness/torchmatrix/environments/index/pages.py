"""Fetches a project's page from one index, and reads what it offers this platform."""

import contextlib
import hashlib
import json
import logging
import re
import threading
from collections.abc import Container
from datetime import UTC, date, datetime
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit
from urllib.request import url2pathname

import requests
from packaging import tags
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version
from pydantic import BaseModel
from requests.adapters import Retry
from requests.auth import HTTPBasicAuth
from requests.utils import should_bypass_proxies

from torchmatrix.core.credentials import without_credentials, without_secrets
from torchmatrix.core.errors import HarnessError
from torchmatrix.core.files import digest, file_digest
from torchmatrix.core.run_scope import OncePerKey
from torchmatrix.environments.index.access import Certificates, Logins
from torchmatrix.environments.index.cache import ALWAYS_REVALIDATE, CachingAdapter, IndexCache
from torchmatrix.environments.index.settings import IndexSettings, IndexUrl
from torchmatrix.environments.platforms import Platform

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage, Link

CONNECT_SECONDS = 15
_REFUSED = (401, 403)
_ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.01"
logger = logging.getLogger(__name__)


class Offer(BaseModel):
    """What one index has of one version."""

    day: date | None = None  # of its first upload
    yanked: bool = True
    compiled: bool = False  # some wheel is tied to a platform
    wheels: set[str] = set()  # the Python and ABI tags of those for this platform
    requires_python: str = ""
    hashes: set[str] = set()  # of those wheels and of its source, like sha256:…


class Page(BaseModel):
    digest: str
    offers: dict[str, Offer] = {}  # by version

    def offer_of(self, version: str) -> Offer | None:
        same = (offer for text, offer in self.offers.items() if Version(text) == Version(version))
        return self.offers.get(version) or next(same, None)

    def has_wheel(self, version: str | None = None) -> bool:
        """Whether it has a wheel for this platform, of that version or of any."""
        return any(offer and offer.wheels for offer in ([self.offer_of(version)] if version else self.offers.values()))


class Pages:
    def __init__(self, settings: IndexSettings, index_cache: IndexCache, platform: Platform | None = None) -> None:
        self.platforms = frozenset([*(platform.wheel_tags if platform else tags.platform_tags()), "any"])
        self.down: dict[IndexUrl, OSError] = {}  # so that one which hangs costs one wait, and not one a package
        self._settings = settings
        self._index_cache = index_cache
        self._session = cache(self._new_session)
        self._logins = Logins(uses_keyring=settings.uses_keyring)
        self._one_at_a_time = threading.Lock()
        self._pages = OncePerKey[Page](HarnessError)

    def page(self, index: IndexUrl, name: str) -> Page:
        """A project's page, which is fetched once. It is empty if the index does not have the project."""
        return self._pages.get((index, name), lambda: self._fetch(index, name))

    def lists(self, index: IndexUrl, name: str) -> bool:
        """Whether the index can be reached, and has the project."""
        with contextlib.suppress(HarnessError):
            return bool(self.page(index, name).offers)
        return False

    def _fetch(self, index: IndexUrl, name: str) -> Page:
        if index.url.startswith("file:"):
            return _read(name, _on_disk(address_of(index, name), name), "", self.platforms)
        key = f"offers-{digest(without_credentials(index.url), name, sorted(self.platforms))}"
        kept = self._index_cache.get(Page, key)
        try:
            response = self._get(index, name, had_it=bool(kept and kept.offers))
            content = response.content if response.ok else b""
            if kept and kept.digest == _digest(content):
                self._index_cache.confirm(key)
                return kept
            page = _read(name, content, response.headers.get("Content-Type", ""), self.platforms)
        except (OSError, ValueError) as error:
            if kept and _status_of(error) not in _REFUSED:
                self._index_cache.fall_back_on(key)
                return kept
            cause = re.sub(r"<[^>]*>:? ?", "", str(error))
            raise HarnessError(
                without_secrets(f"The index {index.url} did not list {name}: {cause}\n{_remedy_for(error)}")
            ) from None
        self._index_cache.put(key, page)
        return page

    def _get(self, index: IndexUrl, name: str, *, had_it: bool) -> requests.Response:
        try:
            with self._one_at_a_time:  # on one connection: making another costs more than a page
                if index in self.down:
                    raise self.down[index]
                response = self._request(index, name)
                # Some indexes tell a stranger that a private package does not exist.
                if response.status_code in (*_REFUSED, 404) and self._logins.look_up(index):
                    response = self._request(index, name)
        except (requests.ConnectionError, requests.Timeout) as error:
            self.down[index] = error
            raise
        if response.status_code == 304:  # its empty body would read as "no releases"
            raise OSError("its stored page was removed meanwhile. Run again.")
        # Otherwise a refusal ends the search, as it does for uv. Going on would take a private name to the public.
        passed_over = [
            *index.ignored_statuses,
            *([403] if self._settings.merged and index in self._settings.extra else []),
        ]
        if response.status_code != 404 and (had_it or response.status_code not in passed_over):
            response.raise_for_status()
        return response

    def _request(self, index: IndexUrl, name: str) -> requests.Response:
        address, proxies = address_of(index, name), self._settings.proxies
        logger.info("Fetching %s", without_secrets(address))
        login = self._logins.known(index)
        return self._session().get(
            address,
            headers={"Accept": _ACCEPT, **ALWAYS_REVALIDATE},
            # Without a login, a function that adds none: or requests would read .netrc by rules of its own.
            auth=HTTPBasicAuth(*map(str.encode, login)) if login else lambda request: request,
            proxies={} if should_bypass_proxies(address, proxies.get("no")) else dict(proxies),
            timeout=(CONNECT_SECONDS, self._settings.read_seconds),
        )

    def _new_session(self) -> requests.Session:
        retry = Retry(
            total=2,
            backoff_factor=0.3,
            status_forcelist=(429, 500, 502, 503, 504),
            respect_retry_after_header=False,  # it may ask for hours
        )
        session = requests.Session()
        adapter = CachingAdapter(self._index_cache.folder / "http", retry, Certificates(self._settings).context_for)
        for scheme in ("http://", "https://"):
            session.mount(scheme, adapter)
        return session


def address_of(index: IndexUrl, name: str) -> str:
    """The address of the page that lists a project, without a login."""
    url = without_credentials(index.url)
    if index.option("format") == "flat":
        return url
    return f"{url.rstrip('/')}/{canonicalize_name(name)}/" + ("index.html" if url.startswith("file:") else "")


def _on_disk(address: str, name: str) -> bytes:
    path = Path(url2pathname(urlsplit(address).path))
    if path.is_dir():  # a flat index
        files = (file for file in sorted(path.iterdir()) if canonicalize_name(file.name).startswith(f"{name}-"))
        links = (
            f'<a href="{file.name}#sha256={file_digest(file)}">{file.name}</a>' for file in files if file.is_file()
        )
        return "".join(links).encode()
    return path.read_bytes() if path.is_file() else b""


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _read(name: str, content: bytes, content_type: str, platforms: Container[str]) -> Page:
    page = Page(digest=_digest(content))
    if not content:
        return page
    for file in _listed_files(name, content, content_type):
        try:
            version = Version(file.version or "")
            wheel = parse_wheel_filename(file.filename)[3] if file.package_type == "wheel" else frozenset()
        except (InvalidVersion, InvalidWheelFilename):
            continue
        offer = page.offers.get(str(version)) or page.offers.setdefault(str(version), Offer())
        offer.yanked &= file.is_yanked
        offer.compiled |= any(tag.platform != "any" for tag in wheel)
        if file.upload_time:
            day = file.upload_time.astimezone(UTC).date()
            offer.day = min(day, offer.day or day)
        if usable := {f"{tag.interpreter}-{tag.abi}" for tag in wheel if tag.platform in platforms}:
            offer.wheels |= usable
            offer.requires_python = file.requires_python or ""
        if usable or not wheel:
            offer.hashes |= {f"{algorithm}:{value}" for algorithm, value in file.digests.items()}
    return page


def _listed_files(name: str, content: bytes, content_type: str) -> list["DistributionPackage"]:
    """That project's files on a page in JSON or HTML. A flat index lists all projects on one page."""
    from pypi_simple import ProjectPage, RepositoryPage  # slow to import, and a rerun reads no new page

    kind = content_type.partition(";")[0].strip().lower()
    if kind.endswith("json"):
        return ProjectPage.from_json_data(json.loads(content)).packages
    if kind and not kind.endswith("html"):
        raise ValueError(f"it answered with {kind}, which is no page of an index.")
    files = (_file_of(link, name) for link in RepositoryPage.from_html(content).links)
    return [file for file in files if canonicalize_name(file.project or "") == canonicalize_name(name)]


def _file_of(link: "Link", name: str) -> "DistributionPackage":
    from pypi_simple import DistributionPackage

    file = DistributionPackage.from_link(link, name)
    with contextlib.suppress(ValueError):  # no standard has this attribute, but uv reads it, if it has a time zone
        uploaded = datetime.fromisoformat(link.get_str_attrib("data-upload-time") or "")
        file.upload_time = uploaded if uploaded.tzinfo else None
    return file


def _status_of(error: Exception) -> int | None:
    return error.response.status_code if isinstance(error, requests.HTTPError) and error.response is not None else None


def _remedy_for(error: Exception) -> str:
    login = "Give the index a login, as in .netrc or with `uv auth login`."
    if _status_of(error) == 401:
        return login
    if _status_of(error) == 403:
        return f"{login} If it answers 403 for what it lacks, add `ignore-error-codes = [403]` to its entry for uv."
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return "Set UV_SYSTEM_CERTS=1 if your system trusts its authority, or name that certificate in SSL_CERT_FILE."
    return "Check the network and your index, proxy and certificate settings."
