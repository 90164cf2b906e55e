"""The store of work that the cells of a run take from one another. The host and its workers both use it."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import shutil
import tempfile
from pathlib import Path
from typing import IO, Any, Callable, Iterable, Iterator

from .messages import decode, encode

FILES, RECORD = "files", "record.json"
Transfer = Callable[[Path, Path], object]


class Entry:
    """Files, and a record of what making them showed, under a key of all that made them. It appears whole, once."""

    def __init__(self, store: Path, *made_by: object) -> None:
        self._place = store / hashlib.sha256(repr(made_by).encode()).hexdigest()[:24]
        self.files = self._place / FILES

    def exists(self) -> bool:
        return self._place.exists()

    def record(self) -> Any:
        return decode((self._place / RECORD).read_bytes())

    def take(self, folder: Path, transfer: Transfer = os.link) -> Any:
        """Puts its files in the folder, and returns its record. Files that will be written to must be copied."""
        transfer_files(names_in(self.files), self.files, folder, transfer)
        return self.record()

    def put(self, folder: Path, names: Iterable[str], record: Any, transfer: Transfer = os.link) -> None:
        """Stores those files of the folder, unless another cell was first or the disk is full."""
        with contextlib.suppress(OSError):
            self._place.parent.mkdir(parents=True, exist_ok=True)
            partial = Path(tempfile.mkdtemp(dir=self._place.parent))
            try:
                transfer_files(names, folder, partial / FILES, transfer)
                (partial / RECORD).write_text(encode(record), encoding="utf-8")
                partial.rename(self._place)
            finally:
                shutil.rmtree(partial, ignore_errors=True)

    @contextlib.contextmanager
    def locked(self, wait: Callable[[IO[str]], None] = lambda file: fcntl.flock(file, fcntl.LOCK_EX)) -> Iterator[None]:
        """Keeps other cells waiting, so that only one makes it."""
        self._place.parent.mkdir(parents=True, exist_ok=True)
        with self._place.with_suffix(".lock").open("w") as lock:
            wait(lock)
            try:
                yield
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)  # a data loader's processes have the file open too


def names_in(folder: Path) -> list[str]:
    return [str(path.relative_to(folder)) for path in sorted(folder.rglob("*")) if path.is_file()]


def transfer_files(names: Iterable[str], source: Path, destination: Path, transfer: Transfer = os.link) -> None:
    for name in names:
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        transfer(source / name, destination / name)
