"""Which cells may take a reference or an export from one another, and where they leave it."""

import shutil
import threading
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from packaging.version import Version

from torchmatrix.environments.locking import package_name
from torchmatrix.files import digest
from torchmatrix.plan.backends import WORKER
from torchmatrix.plan.cells import Cell

_EVERY_EXPORT_USES = ("python", "numpy", "pillow")
_ONNX_EXPORTS_USE = ("onnx", "onnxscript", "onnx-ir", "protobuf", "sympy", "ml-dtypes")
_FIRST_TO_IMPORT_ONNX = (1, 13)


class SharedWork:
    def __init__(self, scratch: Path) -> None:
        self._folder = scratch / "shared"
        self._to_come: Counter[str] = Counter()
        self._lock = threading.Lock()

    def expect(self, cells: Iterable[Cell]) -> None:
        counts = Counter(filter(None, map(_kin, cells)))
        self._to_come = Counter({kin: count for kin, count in counts.items() if count > 1})

    def folder_for(self, cell: Cell) -> Path | None:
        kin = _kin(cell)
        return self._folder / kin if kin and (cell.only_timed or self._to_come[kin]) else None

    def done(self, cell: Cell) -> None:
        with self._lock:
            if (kin := _kin(cell)) and self._to_come[kin]:
                self._to_come[kin] -= 1
                if not self._to_come[kin]:
                    shutil.rmtree(self._folder / kin, ignore_errors=True)


def exporter_packages(cell: Cell) -> dict[str, list[str | None]]:
    """By the suffix of an export, the other versions that must agree. With another it might have failed."""
    onnx = _ONNX_EXPORTS_USE if Version(cell.torch).release >= _FIRST_TO_IMPORT_ONNX else ()
    used = {".pt": _EVERY_EXPORT_USES, ".onnx": (*_EVERY_EXPORT_USES, *onnx)}
    return {suffix: list(map(cell.versions.get, names)) for suffix, names in used.items()}


def _kin(cell: Cell) -> str | None:
    """Equal among cells with one model on one torch. A trial or a retry does all its work itself."""
    if not cell.lock or cell.existing or cell.lock.borrowed or (cell.purpose and not cell.only_timed):
        return None
    model, versions = cell.model, cell.versions
    if model.requirements or model.project_requirements:  # we do not know what those use in turn
        own = cell.backend.package_for(cell.torch, cell.options)
        used = versions.keys() - ({package_name(own)} if own else set()) | set(map(package_name, model.requirements))
    else:
        used = {"torch", "torchvision", *cell.indirect_pins}
    packages = {name: (versions.get(name), cell.lock.files.get(name)) for name in used}
    plugin = None if cell.backend.file.is_relative_to(WORKER) else cell.backend.name  # it may have altered torch
    return digest(model.name, packages, cell.target.variables, plugin)
