"""Keeps index pages on disk, so that an index need only say that a page has not changed."""

import contextlib
import ssl
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import IO, Any

from cachecontrol import CacheControlAdapter
from cachecontrol.caches import FileCache
from cachecontrol.serialize import Serializer
from requests import PreparedRequest
from requests.adapters import Retry
from urllib3 import HTTPResponse

# Ask the index every time. A page that is merely fresh by its headers may lack the release of a minute ago.
ALWAYS_REVALIDATE = {"Cache-Control": "max-age=0"}


def caching_adapter(folder: Path, retry: Retry, tls: Callable[[str], ssl.SSLContext]) -> CacheControlAdapter:
    """`tls` gives the context for an address."""
    adapter = _Adapter(_OptionalCache(folder), serializer=_CarefulSerializer(), max_retries=retry)
    adapter.tls = tls
    return adapter


class _Adapter(CacheControlAdapter):
    """Trusts what its context does. A plain one adds certifi's roots, or those of REQUESTS_CA_BUNDLE."""

    tls: Callable[[str], ssl.SSLContext]

    def build_connection_pool_key_attributes(self, request: PreparedRequest, *_: Any, **__: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(request, True, None)
        if host["scheme"] != "https":
            return host, pool
        context = self.tls(request.url or "")
        return host, {"ssl_context": context, "cert_reqs": context.verify_mode}

    def cert_verify(self, *_: Any, **__: Any) -> None:
        pass


class _OptionalCache(FileCache):
    """Trouble with the disk must not look like an index that is down."""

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
