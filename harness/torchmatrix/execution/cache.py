"""Finished cells, kept for as long as nothing that could change them has changed."""

import contextlib
import os
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from pydantic import BaseModel

from torchmatrix.execution.dependencies import Read, changed_since, fingerprint, with_named_files
from torchmatrix.execution.machine import describe_machine
from torchmatrix.execution.targets.qemu import files_behind
from torchmatrix.files import digest, file_digest
from torchmatrix.plan.cells import Cell
from torchmatrix.records import Outcome
from torchmatrix.shelf import Shelf

# A crash or a timeout may be the machine's doing, so it is tried again.
_CACHED_STATUSES = ("pass", "converted", "unverified", "mismatch", "fail")
# These steer kernels, libraries and compilers from outside.
_INFLUENTIAL_VARIABLES = re.compile(
    r"(ATEN|C10|DNNL|ONEDNN|MKL|MKLDNN|OMP|GOMP|KMP|OPENBLAS|NPY|ORT|OV|TVM|PYTORCH|TORCH|PROTOCOL_BUFFERS|LD|DYLD|GLIBC|MALLOC)_"
    r"|TORCH(?!MATRIX)|(CC|CXX|CUDA_VISIBLE_DEVICES)$"
)


class Entry(BaseModel):
    outcome: Outcome
    log: str
    reads: list[tuple[str, str, str]]


class _Sealed(BaseModel):
    entry: Entry
    checksum: str


class ResultCache:
    def __init__(self, store_root: Path) -> None:
        self.shelf = Shelf(store_root / "results")

    def key(self, cell: Cell, conditions: object) -> str:
        assert cell.lock
        model = cell.model
        return digest(
            cell.lock.key,
            # A relative path in a model means another file in another folder.
            [model.source, model.samples, model.depends_on, None if model.built_in else Path.cwd()],
            [cell.backend.file, cell.options, cell.target, conditions, cell.probe],
            [fingerprint(("file", str(path))) for path in files_behind(cell.target)] if cell.target.qemu else [],
            [os.path.expandvars(value) for value in cell.target.variables.values()],
            own_code(),
            describe_machine(),
            {name: value for name, value in os.environ.items() if _INFLUENTIAL_VARIABLES.match(name)},
        )

    def get(self, key: str) -> Entry | None:
        sealed = self.shelf.get(_Sealed, f"{key}.json")
        if not sealed or sealed.checksum != digest(sealed.entry.model_dump_json()):
            return None
        try:
            unchanged = all(fingerprint((kind, name)) == mark for kind, name, mark in sealed.entry.reads)
        except OSError:
            return None
        return sealed.entry if unchanged else None

    def put(self, key: str, cell: Cell, outcome: Outcome, log: str, reads: Iterable[Read], began_ns: int) -> None:
        self.forget(key)  # what is there is older than this outcome, kept or not
        if not _may_keep(cell, outcome):
            return
        with contextlib.suppress(OSError, ValueError):  # a result that cannot be kept is still a result
            used = with_named_files([*(("file", name) for name in cell.model.files), *reads])
            used |= {("pattern", p) for given in cell.model.depends_on for p in (given, f"{given}/**")}
            marks = [(*read, fingerprint(read)) for read in sorted(used)]
            if not changed_since(used, began_ns):
                entry = Entry(outcome=outcome, log=log, reads=marks)
                self.shelf.put(f"{key}.json", _Sealed(entry=entry, checksum=digest(entry.model_dump_json())))

    def forget(self, key: str) -> None:
        self.shelf.drop(f"{key}.json")


def _may_keep(cell: Cell, outcome: Outcome) -> bool:
    # Loading stops short of what it would have read, and may have failed on any of that.
    if outcome.status not in _CACHED_STATUSES or outcome.stage in ("import", "load") or outcome.transient:
        return False
    # An existing environment can be rebuilt or patched under the same versions.
    if cell.existing or not cell.backend.cache:
        return False
    # Nor can we see another machine, a GPU's driver or an SDK change.
    if cell.target.kind not in ("cpu", "qemu") or cell.target.python or cell.target.sysroot:
        return False
    return not (cell.probe and (cell.probe.record or cell.probe.replay))  # their files last for one command


@cache
def own_code() -> str:
    package = Path(__file__).parents[1]
    sources = [
        path for part in ("worker", "execution", "analysis", "modelfiles") for path in (package / part).rglob("*.py")
    ]
    return digest([file_digest(path) for path in sorted([*sources, package / "records.py"])])
