"""Runs the rounds of a speed check. Each side is exported and checked once; a round only loads it and times it."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torchmatrix.config.settings import Settings
from torchmatrix.core.run_scope import thread_pool
from torchmatrix.core.timing_lock import Alternation
from torchmatrix.execution.conditions import conditions_for
from torchmatrix.execution.pipeline.attempt import CellRun
from torchmatrix.execution.pipeline.slot import SharedBySlots, WorkerSlot, with_bugs_as_errors
from torchmatrix.plan.cells import Cell
from torchmatrix.plan.work import TimingRound
from torchmatrix.records.outcome import Outcome


@dataclass
class TimedPair:
    cells: tuple[Cell, Cell]  # before and after
    first_call_only: bool = False
    is_checked: bool = False
    stored_as: Sequence[str] = ()  # the keys of both sides' artifacts or of neither, so that they are timed alike


class TimingRounds:
    def __init__(self, shared: SharedBySlots, settings: Settings, new_slot: Callable[[], WorkerSlot]) -> None:
        self._shared = shared
        self._settings = settings
        self._new_slot = new_slot

    def run_round(self, pairs: Sequence[TimedPair], newer_first: bool) -> list[list[Outcome]]:
        """Times each pair once, in new interpreters: forks of an old one share its luck in memory layout."""
        with contextlib.closing(self._new_slot()) as one, contextlib.closing(self._new_slot()) as other:
            return [self._check(pair, (one, other)) or self._time(pair, (one, other), newer_first) for pair in pairs]

    def drop_artifacts(self, pair: TimedPair) -> None:
        for key in pair.stored_as:
            self._shared.store.release(key)
        pair.stored_as = ()

    def _check(self, pair: TimedPair, slots: Sequence[WorkerSlot]) -> list[Outcome] | None:
        """Checks both sides' outputs, and returns the outcomes unless both pass.

        The baseline's side may never have met today's model.
        """
        if pair.is_checked:
            return None
        with thread_pool(2) as pool:
            sides = list(pool.map(self._check_one, slots, pair.cells))
        pair.is_checked, pair.stored_as = True, [side.stored_as for side in sides if side.stored_as]
        if len(pair.stored_as) < len(sides):
            self.drop_artifacts(pair)
        return None if all(side.outcome.status == "pass" for side in sides) else [side.outcome for side in sides]

    def _check_one(self, slot: WorkerSlot, cell: Cell) -> CellRun:
        checked = cell.for_work(TimingRound(first_call_only=True, keeps_artifact=True))
        conditions = conditions_for(checked, self._settings)
        return with_bugs_as_errors(slot, lambda: slot.run(checked, conditions, lambda _: None))

    def _time(self, pair: TimedPair, slots: Sequence[WorkerSlot], newer_first: bool) -> list[Outcome]:
        cells = [cell.for_work(TimingRound(pair.first_call_only)) for cell in pair.cells]
        conditions = conditions_for(cells[0], self._settings)
        cores = self._shared.cores_for(conditions, *slots)
        turns = Alternation(self._shared.tools.store.root, cores, exclusive=conditions.is_timed_exclusively)
        time_one = functools.partial(self._time_one, turns)
        with thread_pool(2) as pool:
            keys = pair.stored_as or (None, None)
            outcomes = list(pool.map(time_one, slots, cells, keys, (not newer_first, newer_first)))
        if pair.stored_as and any(outcome.status != "pass" for outcome in outcomes):
            self.drop_artifacts(pair)  # it may need what the model's own code registers
            return self._time(pair, slots, newer_first)
        return outcomes

    def _time_one(
        self, turns: Alternation, slot: WorkerSlot, cell: Cell, stored_as: str | None, goes_first: bool
    ) -> Outcome:
        if goes_first:
            turns.go_first()
        conditions = conditions_for(cell, self._settings)
        return with_bugs_as_errors(slot, lambda: slot.run_in_turns(turns, cell, conditions, stored_as)).outcome
