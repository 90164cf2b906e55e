"""Runs the rounds of a speed check. Each side is exported and checked once; a round only loads it and times it."""

import contextlib
import functools
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torchmatrix.config.settings import Settings
from torchmatrix.core.run_scope import thread_pool
from torchmatrix.core.timing_lock import Alternation
from torchmatrix.execution.conditions import conditions_for
from torchmatrix.execution.pipeline.cell_run import Finished
from torchmatrix.execution.pipeline.slot import SharedBySlots, WorkerSlot, with_bugs_as_errors
from torchmatrix.execution.shipments import KeptShipment
from torchmatrix.plan.cells import Cell
from torchmatrix.plan.work import TimingRound
from torchmatrix.records.outcome import Outcome


@dataclass
class TimedPair:
    cells: tuple[Cell, Cell]  # before and after
    first_call_only: bool = False
    is_checked: bool = False
    shipments: Sequence[KeptShipment] = ()  # for both sides or for neither, so that they are timed alike

    def drop_shipments(self) -> None:
        for shipment in self.shipments:
            shutil.rmtree(shipment.folder, ignore_errors=True)
        self.shipments = ()


class TimingRounds:
    def __init__(self, shared: SharedBySlots, settings: Settings, new_slot: Callable[[], WorkerSlot]) -> None:
        self._shared = shared
        self._settings = settings
        self._new_slot = new_slot

    def run_round(self, pairs: Sequence[TimedPair], newer_first: bool) -> list[list[Outcome]]:
        """Each side gets a new interpreter, since forks of an old one share its luck in memory layout."""
        with contextlib.closing(self._new_slot()) as one, contextlib.closing(self._new_slot()) as other:
            return [self._check(pair, (one, other)) or self._time(pair, (one, other), newer_first) for pair in pairs]

    def _check(self, pair: TimedPair, slots: Sequence[WorkerSlot]) -> list[Outcome] | None:
        """Returns the outcomes unless both pass. The baseline's side may never have met today's model."""
        if pair.is_checked:
            return None
        with thread_pool(2) as pool:
            sides = list(pool.map(self._check_one, slots, pair.cells))
        pair.is_checked, pair.shipments = True, [side.shipment for side in sides if side.shipment]
        if len(pair.shipments) < len(sides):
            pair.drop_shipments()
        return None if all(side.outcome.status == "pass" for side in sides) else [side.outcome for side in sides]

    def _check_one(self, slot: WorkerSlot, cell: Cell) -> Finished:
        # A shipment tells another machine how long to time it.
        checked = cell.for_work(TimingRound(first_call_only=not cell.target.elsewhere, keeps_artifact=True))
        conditions = conditions_for(checked, self._settings)
        return with_bugs_as_errors(slot, lambda: slot.run(checked, conditions, lambda _: None))

    def _time(self, pair: TimedPair, slots: Sequence[WorkerSlot], newer_first: bool) -> list[Outcome]:
        cells = [cell.for_work(TimingRound(pair.first_call_only)) for cell in pair.cells]
        conditions = conditions_for(cells[0], self._settings)
        cores = self._shared.cores_for(conditions, *slots)
        turns = Alternation(self._shared.tools.store.root, cores, exclusive=conditions.is_timed_exclusively)
        time_one = functools.partial(self._time_one, turns)
        with thread_pool(2) as pool:
            shipments = pair.shipments or (None, None)
            outcomes = list(pool.map(time_one, slots, cells, shipments, (not newer_first, newer_first)))
        if pair.shipments and any(outcome.status != "pass" for outcome in outcomes):
            pair.drop_shipments()  # it may need what the model's own code registers
            return self._time(pair, slots, newer_first)
        return outcomes

    def _time_one(
        self, turns: Alternation, slot: WorkerSlot, cell: Cell, shipment: KeptShipment | None, goes_first: bool
    ) -> Outcome:
        if goes_first:
            turns.go_first()
        conditions = conditions_for(cell, self._settings)
        return with_bugs_as_errors(slot, lambda: slot.run_in_turns(turns, cell, conditions, shipment)).outcome
