"""What the indexes and uv last said, for a quick rerun and for a run without a network."""

import contextlib
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from torchmatrix.core.disk_cache import DiskCache


class IndexCache(DiskCache):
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
