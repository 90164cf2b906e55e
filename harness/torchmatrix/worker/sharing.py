"""Work that a cell takes over from another, whose model gave the same outputs to the bit on the same inputs."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import shutil
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator, cast

import numpy as np

from .dependencies.reads import local_modules
from .findings.collecting import Findings
from .protocol.events import Events
from .protocol.messages import DataFacts, FindingSeen, Read, decode, encode

LARGEST_BYTES = 1_000_000_000
ARRAY_LIBRARIES = {"numpy": b"numpy", "pillow": b"PIL"}  # with the word that code which uses one must contain


class Shared:
    """As it is made, it shares nothing."""

    def __init__(self) -> None:
        self._folder: Path | None = None
        self._model: Any = None

    def open(self, folder: Path, arrays: Iterable[np.ndarray]) -> None:
        # With the source's times, since it may be edited during a run.
        sources = [
            (path, path.stat().st_mtime_ns)
            for path in map(Path, sorted(set(local_modules().values())))
            if path.exists()
        ]
        content = hashlib.sha256(str([one for one in sources if folder.parents[1] not in one[0].parents]).encode())
        for array in arrays:
            content.update(f"{array.dtype}{array.shape}".encode() + array.tobytes())
        self._folder = folder / content.hexdigest()[:24]

    def allow_exports(
        self, model: Any, versions: dict[str, str], events: Events, list_reads: Callable[[], None]
    ) -> None:
        self._model = model
        self._versions = versions
        self._events = events
        self._list_reads = list_reads

    def file(self, path: Path, make: Callable[[], object]) -> None:
        if not self._take(path.name, path):
            make()
            self._leave(path.name, path)

    def file_made_once(self, path: Path, events: Events, make: Callable[[], object]) -> None:
        """A cell that comes meanwhile waits for it."""
        with self._one_at_a_time(path.name, events):
            self.file(path, make)

    @contextlib.contextmanager
    def _one_at_a_time(self, name: str, events: Events) -> Iterator[None]:
        if not self._folder:
            yield
            return
        self._folder.mkdir(parents=True, exist_ok=True)
        with (self._folder / f"{name}.lock").open("w") as lock:
            events.wait_for_lock(lock)
            try:
                yield
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)  # a data loader's processes have the file open too

    def data_set(self, name: str, folder: Path, events: Events, make: Callable[[], DataFacts]) -> DataFacts:
        """`make` fills the folder. A cell that comes meanwhile waits for it, and takes over what it read too."""
        if not self._folder:
            return make()
        kept = self._folder / f"data-{hashlib.sha256(name.encode()).hexdigest()[:24]}"
        kept.mkdir(parents=True, exist_ok=True)
        with self._one_at_a_time(kept.name, events):
            if (kept / "facts").exists():
                print("[torchmatrix] eager torch's answers on the data set are from another cell of this model")
                for stream in kept.glob("*.*"):
                    os.link(stream, folder / stream.name)
                facts, reads = decode((kept / "facts").read_bytes())
                for read in reads:
                    events.send(read)
            else:
                start = len(events.written())
                facts = make()
                for stream in folder.iterdir():
                    with contextlib.suppress(FileNotFoundError):  # left by a cell that died here
                        (kept / stream.name).unlink()
                    os.link(stream, kept / stream.name)
                reads = [message for message in events.written()[start:] if isinstance(message, Read)]
                (kept / "partial").write_text(encode([facts, reads]), encoding="utf-8")
                (kept / "partial").replace(kept / "facts")
        return cast(DataFacts, facts)

    def export(
        self,
        model: Any,
        settings: object,
        path: Path,
        findings: Findings,
        make: Callable[[], object],
        packages: Iterable[str] = (),
    ) -> None:
        """A failed export is never shared. With a good one come its findings, and the files that it read.

        `packages` are those that the exporter uses. At another version of one, it might have failed.
        """
        if model is not self._model:
            make()
            return
        used = {"python", *packages, *array_libraries_in(map(Path, local_modules().values()))}
        versions = {package: self._versions.get(package) for package in sorted(used)}
        name = hashlib.sha256(repr((settings, versions, findings.enabled)).encode()).hexdigest()[:24]
        notes = path.with_suffix(".notes")
        if self._take(f"{name}.json", notes) and self._take(name, path):
            found, op_sources, reads = decode(notes.read_text(encoding="utf-8"))
            findings.adopt(found, op_sources)
            for read in reads:
                self._events.send(read)
        else:
            before, start = _files_beside(path), len(self._events.sent)
            make()
            self._list_reads()
            sent = self._events.sent[start:]
            found = [message for message in sent if isinstance(message, FindingSeen)]
            reads = [message for message in sent if isinstance(message, Read)]
            if _files_beside(path) - before <= {path}:  # no weights in files of their own
                notes.write_text(encode([found, findings.op_sources, reads]), encoding="utf-8")
                self._leave(name, path)
                self._leave(f"{name}.json", notes)
        with contextlib.suppress(FileNotFoundError):
            notes.unlink()

    def _take(self, name: str, path: Path) -> bool:
        if not self._folder or not (self._folder / name).exists():
            return False
        shutil.copyfile(self._folder / name, path)
        print(f"[torchmatrix] {path.name} is from another cell of this model")
        return True

    def _leave(self, name: str, path: Path) -> None:
        if self._folder and path.stat().st_size <= LARGEST_BYTES:
            partial = self._folder / f".{os.getpid()}"
            with contextlib.suppress(OSError):
                self._folder.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, partial)
                partial.replace(self._folder / name)


def array_libraries_in(files: Iterable[Path]) -> set[str]:
    """Under tracing they meet tensors in place of numbers, which one release may take and another refuse."""
    sources = [file.read_bytes() for file in files if file.is_file()]
    return {package for package, word in ARRAY_LIBRARIES.items() if any(word in source for source in sources)}


def _files_beside(path: Path) -> set[Path]:
    return {file for file in path.parent.iterdir() if not file.name.startswith("turn-")}
