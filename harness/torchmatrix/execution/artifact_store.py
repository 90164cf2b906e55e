"""A run's store of artifacts and references: which cells may take from one another, and how long their work is kept."""

import dataclasses
import shutil
import threading
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from torchmatrix.core.files import digest
from torchmatrix.core.packages import package_name, split_axes
from torchmatrix.plan.cells import Cell
from torchmatrix.plan.work import Check, TimingRound
from torchmatrix.worker.protocol.messages import encode
from torchmatrix.worker.protocol.requests import CheckFile, CheckModel
from torchmatrix.worker.protocol.store import Entry


class ArtifactStore:
    """A folder for each key. It is deleted when its last holder lets go, or else when the run ends."""

    def __init__(self, scratch: Path) -> None:
        self._root = scratch / "store"
        self._holders: Counter[str] = Counter()
        self._to_come: Counter[str] = Counter()  # the holders that are cells still to run
        self._worth_sharing: set[str] = set()
        self._lock = threading.RLock()

    def entry(self, key: str) -> Entry:
        return Entry(self._root / key)

    def hold(self, key: str) -> None:
        with self._lock:
            self._holders[key] += 1

    def release(self, key: str) -> None:
        with self._lock:
            self._holders[key] -= 1
            if not self._holders[key]:
                shutil.rmtree(self._root / key, ignore_errors=True)

    def expect(self, cells: Iterable[Cell]) -> None:
        """Holds each cell's model's work until that cell is done."""
        with self._lock:
            for key in filter(None, map(model_key, cells)):
                self.hold(key)
                self._to_come[key] += 1
                if self._to_come[key] > 1:
                    self._worth_sharing.add(key)

    def done(self, cell: Cell) -> None:
        with self._lock:
            if key := model_key(cell):
                self._to_come[key] -= 1
                self.release(key)

    def expect_no_more(self) -> None:
        for key in self._to_come.elements():
            self.release(key)
        self._to_come.clear()
        self._worth_sharing.clear()

    def folder_for(self, cell: Cell) -> Path | None:
        """Where its worker takes and leaves work, if another cell can use that."""
        key = model_key(cell)
        is_shared = isinstance(cell.work, TimingRound) or key in self._worth_sharing
        return self._root / key if key and is_shared else None


def export_key(cell: Cell, request: CheckModel | CheckFile) -> str:
    """All that made a cell's export: its environment and target, the model, the recipe and the inputs."""
    asked = dataclasses.replace(request, store=None) if isinstance(request, CheckModel) else request
    return digest(cell.lock_keys[0], cell.target, encode(asked), cell.model.samples, cell.model.spare_samples)


def model_key(cell: Cell) -> str | None:
    """A key for the cells with one model on one torch. A trial or a retry does all its work itself."""
    if not cell.lock or cell.existing or cell.lock.borrowed or not isinstance(cell.work, Check | TimingRound):
        return None
    if cell.runtime_only:
        return None
    model, versions = cell.model, split_axes(cell.versions)[0]
    if model.requirements or model.project_requirements or model.installs_a_lock:
        # We do not know what those use in turn.
        own = cell.backend.package_for(cell.torch, cell.options)
        used = versions.keys() - ({package_name(own)} if own else set()) | set(map(package_name, model.requirements))
    else:
        used = {"torch", "torchvision", *cell.export_env.indirect_pins}
    packages = {name: (versions.get(name), cell.lock.files.get(name)) for name in used}
    plugin = None if cell.backend.is_built_in else cell.backend.name  # it may have altered torch
    return digest(model.name, model.source, packages, cell.target.variables, plugin)
