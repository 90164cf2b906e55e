"""Keeps what the indexes and uv last said, for a quick rerun and for a run without a network."""

import contextlib
import ssl
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

from cachecontrol import CacheControlAdapter
from cachecontrol.caches import FileCache
from cachecontrol.serialize import Serializer
from requests import PreparedRequest
from requests.adapters import Retry
from urllib3 import HTTPResponse

from torchmatrix.core.disk_cache import DiskCache

# Ask the index every time. A page that is merely fresh by its headers may lack the release of a minute ago.
ALWAYS_REVALIDATE = {"Cache-Control": "max-age=0"}


class IndexCache(DiskCache):
    """What the indexes and uv last said, and since when a run has had to rely on that."""

    def __init__(self, folder: Path, announce: Callable[[str], None]) -> None:
        super().__init__(folder)
        self._announce = announce
        self._oldest_fallback: datetime | None = None

    @property
    def notes(self) -> list[str]:
        if not self._oldest_fallback:
            return []
        return [
            f"The package index could not be reached, so versions are as it gave them on "
            f"{self._oldest_fallback:%Y-%m-%d %H:%M} UTC or later. A release since then was not tested."
        ]

    def confirm(self, key: str) -> None:
        with contextlib.suppress(OSError):
            (self.folder / key).touch()

    def given_at(self, key: str) -> datetime:
        return datetime.fromtimestamp((self.folder / key).stat().st_mtime, UTC)

    def fall_back_on(self, key: str) -> None:
        if not self._oldest_fallback:
            self._announce("The package index does not answer; using what it said before")
        self._oldest_fallback = min(filter(None, [self._oldest_fallback, self.given_at(key)]))


class CachingAdapter(CacheControlAdapter):
    """Keeps pages in a folder, and trusts only what `tls` does for an address. A plain adapter adds other roots."""

    def __init__(self, folder: Path, retry: Retry, tls: Callable[[str], ssl.SSLContext]) -> None:
        super().__init__(_OptionalCache(folder), serializer=_CarefulSerializer(), max_retries=retry)
        self._tls = tls

    def build_connection_pool_key_attributes(self, request: PreparedRequest, *_: Any, **__: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(request, True, None)
        if host["scheme"] != "https":
            return host, pool
        context = self._tls(request.url or "")
        return host, {"ssl_context": context, "cert_reqs": context.verify_mode}

    def cert_verify(self, *_: Any, **__: Any) -> None:
        pass


class _OptionalCache(FileCache):
    """A cache that ignores trouble with the disk, which must not look like an index that is down."""

    def get(self, key: str) -> bytes | None:
        with contextlib.suppress(OSError):
            return super().get(key)
        return None

    def set(self, key: str, value: bytes, expires: int | datetime | None = None) -> None:
        with contextlib.suppress(OSError):
            super().set(key, value, expires)


class _CarefulSerializer(Serializer):
    def dumps(self, request: PreparedRequest, response: HTTPResponse, body: bytes | None = None) -> bytes:
        """Stores no password and no cookie. A request's header would be stored if the response named it in Vary."""
        response.headers.pop("Set-Cookie", None)
        anonymous = request.copy()
        anonymous.headers.pop("Authorization", None)
        return super().dumps(anonymous, response, body)

    def loads(self, request: PreparedRequest, data: bytes, body_file: IO[bytes] | None = None) -> HTTPResponse | None:
        with contextlib.suppress(AttributeError, LookupError, TypeError, ValueError):  # a damaged entry is none
            return super().loads(request, data, body_file)
        return None
