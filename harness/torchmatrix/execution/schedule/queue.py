"""Decides which cell a free slot runs next."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field

from packaging.version import Version

from torchmatrix.execution.artifact_store import model_key
from torchmatrix.execution.executor import AfterFailure
from torchmatrix.execution.schedule.costs import Costs
from torchmatrix.execution.supervise.slot_workers import worker_key
from torchmatrix.plan.cells import Cell

WORKER_START_SECONDS = 3  # for less waiting work than this, importing torch again costs more than it saves
LOOK_AHEAD = 8  # cells of one environment, to find one whose model no other slot is at

WorkerKey = tuple[str, str]


@dataclass(frozen=True)
class _Waiting:
    cell: Cell
    seconds: float  # with those of the cells that it is expected to bring on
    shares: str | None


@dataclass
class _Group:
    """The cells that one warm worker can run."""

    key: WorkerKey
    torch: Version
    waiting: list[_Waiting] = field(default_factory=list)  # the longest first
    seconds: float = 0
    busy_slots: int = 0

    @property
    def ships(self) -> bool:
        """Whether its cells ship, and so should share one slot: a runtime starts once, and a model is exported once."""
        return self.waiting[0].cell.ships


class CellQueue:
    def __init__(self, costs: Costs, slots: int, memory_bytes: float, after_failure: AfterFailure) -> None:
        self._costs = costs
        self._slots = slots
        self._memory_bytes = memory_bytes
        self._after_failure = after_failure
        self._groups: dict[WorkerKey, _Group] = {}
        self._running: dict[Cell, tuple[_Group, str | None, int]] = {}  # with what it shares, and its bytes

    def add(self, cells: Iterable[Cell]) -> None:
        for cell in cells:
            key, torch = worker_key(cell), Version(cell.versions.get("torch", "0"))
            group = self._groups.setdefault(key, _Group(key, torch))
            later = self._after_failure.get(cell, ()) if self._costs.failed_last_time(cell) else ()
            group.waiting.append(_Waiting(cell, sum(map(self._costs.seconds, (cell, *later))), model_key(cell)))
            group.seconds += group.waiting[-1].seconds
        for group in self._groups.values():
            group.waiting.sort(key=lambda one: -one.seconds)

    @property
    def is_finished(self) -> bool:
        return not self._running and not self._open_groups()

    @property
    def is_short_of_memory(self) -> bool:
        return any(not self._fits(group.waiting[0]) for group in self._open_groups())

    def wants(self, key: WorkerKey | None) -> bool:
        return key in self._groups and bool(self._groups[key].waiting)

    def first_of_each_worker(self) -> list[Cell]:
        """A cell for each worker, in the order in which idle slots would turn to them."""
        return [group.waiting[0].cell for group in sorted(self._open_groups(), key=_oldest_torch_then_most_work)]

    def take(self, own: WorkerKey | None) -> Cell | None:
        """The next cell for a slot whose warm worker has the key `own`. None if it should wait until a cell ends."""
        open_groups = self._open_groups()
        groups = [group for group in open_groups if group.key == own or _is_worth_a_worker(group)]
        seconds_a_slot = sum(group.seconds for group in open_groups) / self._slots

        def priority(group: _Group) -> tuple[object, ...]:
            longest = group.waiting[0].seconds
            holds_up_the_end = longest > max(seconds_a_slot / 2, 2 * WORKER_START_SECONDS)
            urgency = longest if holds_up_the_end else 0
            return -urgency, group.key != own, bool(group.busy_slots), _oldest_torch_then_most_work(group)

        for group in sorted(groups, key=priority):
            if chosen := self._choose_from(group):
                self._start(group, chosen)
                return chosen.cell
        return None

    def done(self, cell: Cell) -> None:
        group, _, _ = self._running.pop(cell)
        group.busy_slots -= 1

    def _choose_from(self, group: _Group) -> _Waiting | None:
        """A cell that fits, if possible of a model that no other slot is at, whose export it can then take over."""
        fitting = list(filter(self._fits, itertools.islice(group.waiting, 1 if group.ships else LOOK_AHEAD)))
        in_use = {shares for _, shares, _ in self._running.values() if shares}
        apart = (one for one in fitting if one.shares not in in_use)
        return next(itertools.chain(apart, fitting), None)

    def _fits(self, one: _Waiting) -> bool:
        in_use = sum(needed for _, _, needed in self._running.values())
        return not self._running or in_use + self._costs.bytes_needed(one.cell) <= self._memory_bytes

    def _start(self, group: _Group, one: _Waiting) -> None:
        group.waiting.remove(one)
        group.seconds -= one.seconds
        group.busy_slots += 1
        self._running[one.cell] = group, one.shares, self._costs.bytes_needed(one.cell)

    def _open_groups(self) -> list[_Group]:
        return [group for group in self._groups.values() if group.waiting]


def _is_worth_a_worker(group: _Group) -> bool:
    return not group.busy_slots or (not group.ships and group.seconds > WORKER_START_SECONDS * group.busy_slots)


def _oldest_torch_then_most_work(group: _Group) -> tuple[object, ...]:
    """A sort key that takes one torch after another, so that a small store need not fetch any twice."""
    # A group in use has its torch.
    return Version("0") if group.busy_slots else group.torch, -group.seconds / (group.busy_slots + 1)
