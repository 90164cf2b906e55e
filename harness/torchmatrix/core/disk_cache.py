"""Keeps records that only save time. One that is damaged, or cannot be written, counts as never kept."""

import contextlib
import shutil
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from torchmatrix.core.files import write_atomically

Record = TypeVar("Record", bound=BaseModel)


class DiskCache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def get(self, kind: type[Record], key: str) -> Record | None:
        try:
            return kind.model_validate_json((self.folder / key).read_bytes())
        except (OSError, ValidationError):
            return None

    def put(self, key: str, record: BaseModel) -> None:
        with contextlib.suppress(OSError):
            write_atomically(self.folder / key, record.model_dump_json())

    def drop(self, key: str) -> None:
        with contextlib.suppress(OSError):
            (self.folder / key).unlink()

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
