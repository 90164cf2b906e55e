"""What the indexes and uv last said, for a quick rerun and for a run without a network."""

import contextlib
import shutil
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from torchmatrix.files import write_atomically

Answer = TypeVar("Answer", bound=BaseModel)


class Answers:
    def __init__(self, folder: Path, announce: Callable[[str], None]) -> None:
        self._folder = folder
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

    def get(self, kind: type[Answer], key: str) -> Answer | None:
        try:
            return kind.model_validate_json((self._folder / key).read_bytes())
        except (OSError, ValidationError):
            return None

    def put(self, key: str, answer: BaseModel) -> None:
        with contextlib.suppress(OSError):
            write_atomically(self._folder / key, answer.model_dump_json())

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def confirm(self, key: str) -> None:
        with contextlib.suppress(OSError):
            (self._folder / key).touch()

    def given_at(self, key: str) -> datetime:
        return datetime.fromtimestamp((self._folder / key).stat().st_mtime, UTC)

    def fall_back_on(self, key: str) -> None:
        if not self._oldest_fallback:
            self._announce("The package index does not answer; using what it said before")
        self._oldest_fallback = min(filter(None, [self._oldest_fallback, self.given_at(key)]))
