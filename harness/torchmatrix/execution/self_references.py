"""For an artifact without a reference: its own outputs on the oldest runtime that runs it."""

import dataclasses
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.core.files import digest
from torchmatrix.plan.cells import Cell
from torchmatrix.plan.work import Repeat
from torchmatrix.records.outcome import Outcome

Record = Callable[[Cell, Path], tuple[Outcome, Path | None]]  # runs a cell, and keeps its recording in that folder


@dataclass(frozen=True)
class SelfReference:
    cell: Cell | None  # None if no older runtime runs it
    recording: Path | None
    is_certain: bool  # no older runtime was passed over for trouble of ours


class SelfReferences:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._recorded: dict[str, tuple[Outcome, Path | None]] = {}
        self._locks: dict[str, threading.Lock] = {}

    def find(self, cell: Cell, record: Record) -> SelfReference:
        is_certain = True
        for older in (one for one in cell.references if one.lock):
            # Its own model, which is another file on the earlier side of an upgrade.
            key = digest(older.line, older.model.source, older.lock_keys)
            with self._locks.setdefault(key, threading.Lock()):
                if key not in self._recorded:
                    alone = dataclasses.replace(older, references=(), work=Repeat("as the reference"))
                    self._recorded[key] = record(alone, Path(tempfile.mkdtemp(dir=self._scratch), "kept"))
            outcome, recording = self._recorded[key]
            if recording:
                return SelfReference(older, recording, is_certain)
            is_certain = is_certain and outcome.status in ("fail", "unavailable")
        return SelfReference(None, None, is_certain)
