"""How long cells took and how much memory, in earlier runs on this store and so far in this one."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean

from pydantic import BaseModel

from torchmatrix.core.disk_cache import DiskCache
from torchmatrix.core.files import GB, digest
from torchmatrix.plan.cells import Cell

UNMEASURED_SECONDS = 2.5
UNMEASURED_BYTES = 3 * GB
MEMORY_MARGIN = 1.25  # memory is sampled, and differs between versions
WORKER_BYTES = GB // 2  # of the warm workers, beside the cell's own processes
MOST_KEPT = 20_000
FILE = "costs.json"


class Cost(BaseModel):
    model: str  # a digest of its name and file
    seconds: float
    peak_bytes: int
    failed: bool


class _Kept(BaseModel):
    costs: dict[str, Cost] = {}


class Costs:
    """Estimates that decide only what starts when, so one figure serves all versions of a model on a back end."""

    def __init__(self, store_root: Path) -> None:
        self._disk = DiskCache(store_root)
        self._new: dict[str, Cost] = {}
        self._of_model: defaultdict[str, dict[str, Cost]] = defaultdict(dict)
        self._keys: dict[Cell, tuple[str, str]] = {}
        for key, cost in self._stored().items():
            self._of_model[cost.model][key] = cost

    def record(self, cell: Cell, seconds: float, peak_bytes: int, failed: bool) -> None:
        key, model = self._keys_of(cell)
        cost = Cost(model=model, seconds=seconds, peak_bytes=peak_bytes, failed=failed)
        self._new[key] = self._of_model[model][key] = cost

    def save(self) -> None:
        if self._new:
            older = [item for item in self._stored().items() if item[0] not in self._new]
            self._disk.put(FILE, _Kept(costs=dict([*older, *self._new.items()][-MOST_KEPT:])))

    def seconds(self, cell: Cell) -> float:
        alike = self._alike(cell)
        return fmean(cost.seconds for cost in alike) if alike else UNMEASURED_SECONDS

    def bytes_needed(self, cell: Cell) -> int:
        """The memory to set aside for it. A run that failed may have stopped short of its peak."""
        alike = self._alike(cell)
        if peaks := [cost.peak_bytes for cost in alike if not cost.failed]:
            return int(MEMORY_MARGIN * max(peaks)) + WORKER_BYTES
        return max([UNMEASURED_BYTES, *(cost.peak_bytes + WORKER_BYTES for cost in alike)])

    def failed_last_time(self, cell: Cell) -> bool:
        key, model = self._keys_of(cell)
        cost = self._of_model[model].get(key)
        return bool(cost and cost.failed)

    def _alike(self, cell: Cell) -> list[Cost]:
        """Its own costs, or else those of its model on other back ends."""
        key, model = self._keys_of(cell)
        known = self._of_model[model]
        return [known[key]] if key in known else list(known.values())

    def _keys_of(self, cell: Cell) -> tuple[str, str]:
        if cell not in self._keys:
            model = digest(cell.model.name, cell.model.source.file)
            self._keys[cell] = digest(model, cell.line, cell.context), model
        return self._keys[cell]

    def _stored(self) -> dict[str, Cost]:
        return (self._disk.get(_Kept, FILE) or _Kept()).costs
