"""Fetches a project's page from one index, and reads what it offers this platform."""

import hashlib
import logging
import re
import threading
from datetime import UTC, date
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import requests
from packaging import tags
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version
from pydantic import BaseModel
from requests.adapters import Retry

from torchmatrix.core.credentials import without_credentials
from torchmatrix.core.errors import HarnessError
from torchmatrix.core.files import digest
from torchmatrix.environments.http_cache import ALWAYS_REVALIDATE, caching_adapter
from torchmatrix.environments.index_cache import IndexCache
from torchmatrix.environments.index_settings import IndexSettings, IndexUrl

CONNECT_SECONDS = 15
_REFUSED = (401, 403)
_ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.01"
logger = logging.getLogger(__name__)


class Offer(BaseModel):
    day: date | None = None  # of its first upload
    yanked: bool = True
    compiled: bool = False  # some wheel is tied to a platform
    wheels: set[str] = set()  # the Python and ABI tags of those for this platform
    requires_python: str = ""


class Page(BaseModel):
    digest: str
    offers: dict[str, Offer] = {}  # by version


class Pages:
    def __init__(self, settings: IndexSettings, index_cache: IndexCache) -> None:
        self.down: dict[IndexUrl, OSError] = {}  # so that one which hangs costs one wait, and not one a package
        self._settings = settings
        self._index_cache = index_cache
        self._session = cache(self._new_session)
        self._one_at_a_time = threading.Lock()

    def page(self, index: IndexUrl, name: str) -> Page:
        address = urlsplit(index.url)
        if address.scheme == "file":
            path = Path(url2pathname(address.path), name, "index.html")
            content = path.read_bytes() if path.is_file() else b""
            return _read(name, content)
        key = f"project-{digest(without_credentials(index.url), name, _platforms())}"
        kept = self._index_cache.get(Page, key)
        try:
            response = self._get(index, name, had_it=bool(kept and kept.offers))
            content = response.content if response.ok else b""
            if kept and kept.digest == _digest(content):
                self._index_cache.confirm(key)
                return kept
            page = _read(name, content, response)
        except (OSError, ValueError) as error:
            if kept and getattr(getattr(error, "response", None), "status_code", None) not in _REFUSED:
                self._index_cache.fall_back_on(key)
                return kept
            cause = re.sub(r"<[^>]*>:? ?", "", str(error))
            raise HarnessError(
                without_credentials(
                    f"The index {index.url} did not list {name}: {cause}\n"
                    "Check the network and your index, proxy and certificate settings."
                )
            ) from None
        self._index_cache.put(key, page)
        return page

    def _get(self, index: IndexUrl, name: str, *, had_it: bool) -> requests.Response:
        address = f"{index.url.rstrip('/')}/{canonicalize_name(name)}/"
        timeout = (CONNECT_SECONDS, self._settings.read_seconds)
        try:
            with self._one_at_a_time:  # on one connection: making another costs more than a page
                if index in self.down:
                    raise self.down[index]
                logger.info("Fetching %s", without_credentials(address))
                response = self._session(index).get(
                    address, headers={"Accept": _ACCEPT, **ALWAYS_REVALIDATE}, auth=index.credentials, timeout=timeout
                )
        except (requests.ConnectionError, requests.Timeout) as error:
            self.down[index] = error
            raise
        if response.status_code == 304:  # its empty body would read as "no releases"
            raise OSError("its stored page was removed meanwhile. Run again.")
        # 403 is how indexes on object stores, PyTorch's among them, say "not here".
        if response.status_code != 404 and (response.status_code != 403 or had_it or index == self._settings.default):
            response.raise_for_status()
        return response

    def _new_session(self, index: IndexUrl) -> requests.Session:
        settings, address = self._settings, urlsplit(index.url)
        insecure = {address.hostname, f"{address.hostname}:{address.port}"} & set(settings.insecure_hosts)
        session = _Session(verify=False if insecure else settings.certificate or True)
        session.cert = settings.client_certificate
        if settings.proxy:
            session.proxies = {"http": settings.proxy, "https": settings.proxy}
        retry = Retry(
            total=2,
            backoff_factor=0.3,
            status_forcelist=(429, 500, 502, 503, 504),
            respect_retry_after_header=False,  # it may ask for hours
        )
        session.mount(f"{address.scheme}://", caching_adapter(self._index_cache.folder / "http", retry))
        return session


class _Session(requests.Session):
    """Verifies as uv will. A plain session lets REQUESTS_CA_BUNDLE overrule its own setting."""

    def __init__(self, verify: bool | str) -> None:
        super().__init__()
        self.verify = verify

    def send(self, request: requests.PreparedRequest, **options: object) -> requests.Response:
        return super().send(request, **{**options, "verify": self.verify})  # type: ignore[arg-type]


@cache
def _platforms() -> tuple[str, ...]:
    return (*tags.platform_tags(), "any")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _read(name: str, content: bytes, response: requests.Response | None = None) -> Page:
    page = Page(digest=_digest(content))
    if not content:
        return page
    from pypi_simple import ProjectPage  # slow to import, and a rerun reads no new page

    listed = ProjectPage.from_response(response, name) if response else ProjectPage.from_html(name, content)
    for file in listed.packages:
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
        if usable := {f"{tag.interpreter}-{tag.abi}" for tag in wheel if tag.platform in _platforms()}:
            offer.wheels |= usable
            offer.requires_python = file.requires_python or ""
    return page
