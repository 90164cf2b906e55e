"""Runs a shipped artifact on this machine with another runtime, and keeps one export for all such runtimes."""

import copy
import dataclasses
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from torchmatrix.core.files import digest
from torchmatrix.execution.shipments import link_files
from torchmatrix.execution.supervise.worker import Worker
from torchmatrix.plan.cells import Cell
from torchmatrix.plan.work import RETRY
from torchmatrix.targets.observation import Observation
from torchmatrix.worker import protocol
from torchmatrix.worker.protocol.messages import Job, Shipped, encode

RunIn = Callable[[Worker, Path, Observation], Observation]


class LastExport:
    """The cells of one export follow each other in one slot, so only the last is kept."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._kept: tuple[str, Path, Observation, int] | None = None

    def close(self) -> None:
        if self._kept:
            shutil.rmtree(self._kept[1], ignore_errors=True)
        self._kept = None

    def take(self, cell: Cell, job: Job, folder: Path) -> tuple[Observation, int] | None:
        """Fills the folder. Returns what the export showed, and when it began."""
        if not self._kept or self._kept[0] != _key(cell, job) or cell.work == RETRY:
            return None
        _, kept, seen, began_ns = self._kept
        shutil.copytree(kept, folder, copy_function=_link_unless_a_log, dirs_exist_ok=True, symlinks=True)
        with (folder / protocol.LOG).open("a", encoding="utf-8") as log:
            log.write("[torchmatrix] that export was made for another runtime's cell\n")
        return copy.deepcopy(seen), began_ns

    def leave(self, cell: Cell, job: Job, folder: Path, seen: Observation, began_ns: int) -> None:
        self.close()
        if cell.has_runtime_axes and isinstance(seen.ending, Shipped):
            kept = Path(tempfile.mkdtemp(dir=self._scratch))
            shutil.copytree(folder, kept, copy_function=_link_unless_a_log, dirs_exist_ok=True, symlinks=True)
            self._kept = _key(cell, job), kept, copy.deepcopy(seen), began_ns


def _key(cell: Cell, job: Job) -> str:
    return digest(cell.lock_keys[0], cell.target, encode(dataclasses.replace(job, shared=None)))


def _link_unless_a_log(source: str, destination: str) -> None:
    """A log is appended to."""
    (shutil.copyfile if source.endswith(protocol.LOG) else os.link)(source, destination)


def run_on_runtime(worker: Worker, job: Job, folder: Path, seen: Observation, run_in: RunIn) -> None:
    """Adds what happens in the runtime's own environment to what the export showed."""
    assert isinstance(seen.ending, Shipped)
    there = folder / protocol.FROM_TARGET
    link_files(seen.ending.files, folder, there)
    (there / protocol.JOB).write_text(encode(job), encoding="utf-8")
    if failure := worker.import_failure():
        seen.ending = failure.ending
    else:
        seen.ending, seen.stage = None, "import"
        run_in(worker, there, seen)
    with (folder / protocol.LOG).open("ab") as log:
        log.write(b"[torchmatrix] in the runtime's own environment\n")
        log.writelines(path.read_bytes() for path in (worker.log, there / protocol.LOG) if path.exists())
    for name in protocol.OUTPUT_FILES:
        if (there / name).exists():
            (there / name).replace(folder / name)
