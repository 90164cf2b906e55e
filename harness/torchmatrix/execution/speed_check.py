"""Confirms a slowdown by timing both sides again: now, on this machine, in turns."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from torchmatrix.analysis.fault import met_a_limit
from torchmatrix.analysis.slowdowns import FALSE_ALARMS, LOOKS, Effect, Suspect, is_read_as_slowdown, read_rounds
from torchmatrix.analysis.wording import counted, outcome_label
from torchmatrix.core.credentials import without_secrets
from torchmatrix.core.errors import HarnessError, Unavailable
from torchmatrix.core.files import digest
from torchmatrix.core.machine import hardware_of
from torchmatrix.core.processes import OutOfTime, time_limit
from torchmatrix.core.records import CellResult, Outcome, SpeedCheck
from torchmatrix.execution.executor import Setup
from torchmatrix.execution.result_cache import stored_results
from torchmatrix.execution.slot_workers import worker_key
from torchmatrix.plan.cells import Cell
from torchmatrix.plan.variants import Variants

QUICK_SECONDS = 10  # pairs that take less share the start of a round's interpreters
RAISE_THE_BUDGET = "Raise `budget` under `slowdowns:`"
TimeInTurns = Callable[[Sequence[Sequence[Cell]]], list[list[Outcome]]]


@dataclass
class _Pair:
    """Two cells, and the measures in which they may differ."""

    before: Cell
    after: Cell
    undecided: list[Suspect]
    round_seconds: float  # at least

    def give_up(self, reason: str) -> None:
        for suspect in self.undecided:
            suspect.check.reason = reason
        self.undecided = []


class SpeedChecker:
    def __init__(
        self, setup: Setup, cells: Mapping[str, Cell], time_in_turns: TimeInTurns, forget: Callable[[Cell], None]
    ) -> None:
        self._settings = setup.matrix.settings
        self._progress = setup.progress
        self._cleared = stored_results(setup.tools.store.root)
        self._variants = Variants(setup.tools, self._settings.as_of)
        self._cells = cells
        self._time_in_turns = time_in_turns
        self._forget = forget

    def confirm(self, suspects: Sequence[Suspect], share: float, fresh: bool) -> None:
        budget = self._settings.slowdowns.budget
        new = [suspect for suspect in suspects if fresh or not self._was_cleared(suspect)]
        false_alarms = FALSE_ALARMS * share / max(len(new), 1)
        reason, ends = "the run was interrupted", time.monotonic() + budget
        try:
            with time_limit(budget):
                for batch in self._batches(new):
                    for pair in batch:
                        if (needed := LOOKS[0] * pair.round_seconds) > ends - time.monotonic():
                            pair.give_up(f"its rounds need {needed:.0f} s or more. {RAISE_THE_BUDGET}")
                    self._run_rounds(batch, false_alarms)
        except OutOfTime:
            reason = f"the {budget:g} s for this ran out. {RAISE_THE_BUDGET}"
        finally:
            for suspect in new:
                if suspect.check.outcome == "same":
                    self._cleared.put(self._key(suspect), suspect.check)
                elif suspect.check.outcome == "unconfirmed":
                    suspect.check.reason = suspect.check.reason or reason

    def _key(self, suspect: Suspect) -> str:
        """Of these very timings, so any new measurement is looked at anew."""
        sides = [(cell.id, cell.packages, cell.latency_ms) for cell in (suspect.before, suspect.after)]
        return f"speed-{digest(sides, suspect.check.measure, self._settings.slowdowns)}.json"

    def _was_cleared(self, suspect: Suspect) -> bool:
        if earlier := self._cleared.get(SpeedCheck, self._key(suspect)):
            suspect.take_check(earlier)
        return bool(earlier)

    def _batches(self, suspects: Sequence[Suspect]) -> list[list[_Pair]]:
        """The pairs of a batch run in the same two environments, and so in the same interpreters."""
        batches: dict[object, list[_Pair]] = {}
        for group in _by_pair(suspects):
            old, new = group[0].before, group[0].after
            after = self._cells[new.id]
            try:
                before = self._cells.get(old.id) or self._variants.as_it_was(after, old)
            except (Unavailable, HarnessError) as problem:
                reason = without_secrets(f"the older environment cannot be made again. {problem}")
                for suspect in group:
                    suspect.check.reason = reason.rstrip(".")
                continue
            seconds = self._round_seconds(old) + self._round_seconds(new)
            key = (worker_key(before), worker_key(after), after.id if seconds > QUICK_SECONDS else None)
            batches.setdefault(key, []).append(_Pair(before, after, group, seconds))
        return list(batches.values())

    def _round_seconds(self, cell: CellResult) -> float:
        """A round leaves out the findings and most of the timing."""
        return max(cell.seconds - 1.5 * self._settings.latency_seconds, 0) / 2

    def _run_rounds(self, batch: Sequence[_Pair], false_alarms: float) -> None:
        for number in range(LOOKS[-1]):
            if not (pairs := [pair for pair in batch if pair.undecided]):
                return
            if number == 0:
                backend = pairs[0].after.backend.title
                self._progress.announce(f"Timing {counted(len(pairs), 'cell')} on {backend} again, in turns")
            # Who goes first alternates, so that a drift favours neither.
            if number % 2:
                timed = [(old, new) for new, old in self._time_in_turns([(p.after, p.before) for p in pairs])]
            else:
                timed = [(old, new) for old, new in self._time_in_turns([(p.before, p.after) for p in pairs])]
            for pair, (old, new) in zip(pairs, timed, strict=True):
                self._record_round(pair, old, new, false_alarms)

    def _record_round(self, pair: _Pair, old: Outcome, new: Outcome, false_alarms: float) -> None:
        first = pair.undecided[0]
        for cell, result, outcome in ((pair.before, first.before, old), (pair.after, first.after, new)):
            if outcome.failed and not met_a_limit(outcome) and result.id in self._cells:
                result.flaky = True  # it had passed
                self._forget(cell)
        threads = self._settings.threads
        if stopped := next((one for one in (old, new) if one.status != "pass" or not one.latency_ms), None):
            pair.give_up(f"run again, the model {outcome_label(stopped)}")
        elif old.route != new.route or hardware_of(old, threads) != hardware_of(new, threads):
            pair.give_up("run again, the two sides differ in route or hardware")
        else:
            assert old.latency_ms
            assert new.latency_ms
            for suspect in list(pair.undecided):
                check = suspect.check
                check.before_ms.append(old.latency_ms.of(check.measure))
                check.after_ms.append(new.latency_ms.of(check.measure))
                if _decide(check, Effect.of(self._settings.slowdowns, check.measure), false_alarms):
                    pair.undecided.remove(suspect)


def _by_pair(suspects: Sequence[Suspect]) -> list[list[Suspect]]:
    """The most slowdown for the least time comes first."""
    groups: dict[object, list[Suspect]] = {}
    for suspect in suspects:
        groups.setdefault((suspect.before.id, suspect.after.id), []).append(suspect)

    def slowdown_per_second(group: list[Suspect]) -> float:
        return max(math.log(suspect.check.stored_ratio) for suspect in group) / (1 + group[0].after.seconds)

    return sorted(groups.values(), key=slowdown_per_second, reverse=True)


def _decide(check: SpeedCheck, least: Effect, false_alarms: float) -> bool:
    """Updates the check from its rounds so far. False if it needs more."""
    seems_slower = is_read_as_slowdown(check)
    fast, slow = (check.before_ms, check.after_ms) if seems_slower else (check.after_ms, check.before_ms)
    reading = read_rounds(fast, slow, least, false_alarms)
    check.ratio = reading.ratio if seems_slower else 1 / reading.ratio
    check.p = reading.p
    if reading.outcome == "differs":
        check.outcome = "slower" if seems_slower else "faster"
    elif reading.outcome == "same":
        check.outcome = "same"
    elif reading.outcome == "unconfirmed":
        check.reason = f"after {len(fast)} rounds, this machine is too noisy to tell"
    return reading.outcome is not None
