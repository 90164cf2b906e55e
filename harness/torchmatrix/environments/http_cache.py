"""Keeps index pages on disk, so that an index need only say that a page has not changed."""

import contextlib
from datetime import datetime
from pathlib import Path

from cachecontrol import CacheControlAdapter
from cachecontrol.caches import FileCache
from cachecontrol.serialize import Serializer
from requests import PreparedRequest
from requests.adapters import Retry
from urllib3 import HTTPResponse

# Ask the index every time. A page that is merely fresh by its headers may lack the release of a minute ago.
ALWAYS_REVALIDATE = {"Cache-Control": "max-age=0"}


def caching_adapter(folder: Path, retry: Retry) -> CacheControlAdapter:
    return CacheControlAdapter(_OptionalCache(folder), serializer=_WithoutPasswords(), max_retries=retry)


class _OptionalCache(FileCache):
    """A full disk must not look like an index that is down."""

    def set(self, key: str, value: bytes, expires: int | datetime | None = None) -> None:
        with contextlib.suppress(OSError):
            super().set(key, value, expires)


class _WithoutPasswords(Serializer):
    """It would store each request header that a response names in Vary."""

    def dumps(self, request: PreparedRequest, response: HTTPResponse, body: bytes | None = None) -> bytes:
        anonymous = request.copy()
        anonymous.headers.pop("Authorization", None)
        return super().dumps(anonymous, response, body)
