"""Which releases of a package exist, when they came out, and which Pythons have a wheel."""

import contextlib
import re
import threading
from dataclasses import dataclass, field
from datetime import UTC, date
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import requests
from packaging import tags
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion, Version
from pypi_simple import (
    DistributionPackage,
    NoSuchProjectError,
    ProjectPage,
    PyPISimple,
    UnsupportedContentTypeError,
)
from requests.adapters import HTTPAdapter, Retry

from torchmatrix.environments.incompatibilities import packaging_exceptions
from torchmatrix.environments.settings import IndexSettings, IndexUrl, without_credentials
from torchmatrix.errors import HarnessError

TIMEOUT_SECONDS = (15, 60)  # to connect, to read
OLDEST_PYTHON_MINOR = 7


@dataclass
class Release:
    version: Version
    day: date | None = None  # of its first upload; None on an index without upload times
    yanked: bool = True
    preferred: bool = False  # on an index that the matrix names
    wheels: set[tags.Tag] = field(default_factory=set)  # those for this platform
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

    @property
    def releases(self) -> list[Release]:
        """Final, unyanked and with a wheel for this platform, oldest first."""
        return [release for _, release in sorted(self.versions.items()) if release.is_final]

    @property
    def dated(self) -> bool:
        return any(release.day for release in self.versions.values())

    def add(self, file: DistributionPackage, preferred: bool) -> None:
        try:
            version = Version(file.version or "")
            wheel = parse_wheel_filename(file.filename)[3] if file.package_type == "wheel" else frozenset()
        except (InvalidVersion, InvalidWheelFilename):
            return
        release = self.versions.setdefault(version, Release(version))
        release.yanked &= file.is_yanked
        release.preferred |= preferred
        self.compiled |= any(tag.platform != "any" for tag in wheel)
        if file.upload_time:
            day = file.upload_time.astimezone(UTC).date()
            release.day = min(day, release.day or day)
        if usable := {tag for tag in wheel if tag.platform in _platforms()}:
            release.wheels |= usable
            with contextlib.suppress(InvalidSpecifier):
                release.requires_python = SpecifierSet(file.requires_python or "")


@cache
def _platforms() -> tuple[str, ...]:
    return (*tags.platform_tags(), "any")


@cache
def _tags_for(python: str) -> frozenset[tags.Tag]:
    version = Version(python).release[:2]
    name = "cp{}{}".format(*version)
    abi = f"{name}m" if version <= (3, 7) else name
    return frozenset([*tags.cpython_tags(version, [abi]), *tags.compatible_tags(version, name)])


class Index:
    def __init__(self, settings: IndexSettings) -> None:
        self.settings = settings
        self._projects: dict[str, Project | HarnessError] = {}
        self._lock = threading.Lock()

    def project(self, name: str) -> Project:
        """Empty if no index has it. An index that is down is asked once."""
        with self._lock:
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
            for file in self._files(index, name):
                project.add(file, index in self.settings.preferred)
            if project.versions and not self.settings.merged:
                break
        for version, release in project.versions.items():
            if version.local and not release.day and (plain := project.versions.get(Version(version.public))):
                release.day = plain.day  # 2.5.0+cpu is as old as 2.5.0, whatever its index says of it
        project.compiled = packaging_exceptions().get(name, project.compiled)
        return project

    def _files(self, index: IndexUrl, name: str) -> list[DistributionPackage]:
        address = urlsplit(index.url)
        if address.scheme == "file":
            page = Path(url2pathname(address.path), name, "index.html")
            return ProjectPage.from_html(name, page.read_bytes()).packages if page.is_file() else []
        try:
            with PyPISimple(index.url, index.credentials, self._session(index)) as client:
                return client.get_project_page(name, timeout=TIMEOUT_SECONDS).packages
        except NoSuchProjectError:
            return []
        except (OSError, ValueError, UnsupportedContentTypeError) as error:
            status = getattr(getattr(error, "response", None), "status_code", None)
            if status == 403 and index != self.settings.default:
                return []  # how indexes on object stores, PyTorch's among them, say "not here"
            cause = re.sub(r"<[^>]*>:? ?", "", str(error))
            raise HarnessError(
                without_credentials(
                    f"The index {index.url} did not list {name}: {cause}\n"
                    "Check the network and your index, proxy and certificate settings."
                )
            ) from None

    def _session(self, index: IndexUrl) -> requests.Session:
        settings, address = self.settings, urlsplit(index.url)
        insecure = {address.hostname, f"{address.hostname}:{address.port}"} & set(settings.insecure_hosts)
        session = _Session(verify=False if insecure else settings.certificate or True)
        session.cert = settings.client_certificate
        if settings.proxy:
            session.proxies = {"http": settings.proxy, "https": settings.proxy}
        retry = Retry(total=2, backoff_factor=0.3, status_forcelist=(429, 500, 502, 503, 504))
        session.mount(f"{address.scheme}://", HTTPAdapter(max_retries=retry))
        return session


class _Session(requests.Session):
    """Verifies as uv will. A plain session lets REQUESTS_CA_BUNDLE overrule its own setting."""

    def __init__(self, verify: bool | str) -> None:
        super().__init__()
        self.verify = verify

    def send(self, request: requests.PreparedRequest, **options: object) -> requests.Response:
        return super().send(request, **{**options, "verify": self.verify})  # type: ignore[arg-type]
