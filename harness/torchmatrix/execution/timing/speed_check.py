"""Confirms a slowdown by timing both sides again: now, on this machine, in turns."""

import functools
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from torchmatrix.compare.slowdowns import (
    ALREADY_SLOWER,
    FALSE_ALARMS,
    LOOKS,
    Effect,
    Suspect,
    is_read_as_slowdown,
    read_rounds,
)
from torchmatrix.core.credentials import without_secrets
from torchmatrix.core.errors import HarnessError, Unavailable
from torchmatrix.core.files import digest
from torchmatrix.core.grouping import grouped
from torchmatrix.core.machine import hardware_of
from torchmatrix.core.processes import OutOfTime, check_interrupted
from torchmatrix.core.run_scope import thread_pool, time_limit
from torchmatrix.execution.cache.results import stored_results
from torchmatrix.execution.executor import Setup
from torchmatrix.execution.supervise.slot_workers import worker_key
from torchmatrix.execution.timing.rounds import TimedPair, TimingRounds
from torchmatrix.judge.fault import met_a_limit
from torchmatrix.judge.wording import counted, outcome_label, subject
from torchmatrix.plan.cells import Cell
from torchmatrix.plan.variants import Variants
from torchmatrix.records.cell import CellResult
from torchmatrix.records.changes import SpeedCheck
from torchmatrix.records.outcome import Outcome

QUICK_SECONDS = 5  # pairs whose round takes less share the start of its interpreters
MOST_PAIRS_A_BATCH = 16  # each keeps two artifacts on disk until it is decided
STEADY_CALLS_A_ROUND = 5  # at least, with the warm-up
PROGRESS_SECONDS = 10
RAISE_THE_BUDGET = "Raise `budget` under `slowdowns:`"


@dataclass
class _Pair:
    """Two cells, and the measures in which they may differ."""

    timed: TimedPair
    undecided: list[Suspect]
    round_seconds: float  # at least
    rounds: int = 0

    @property
    def may_be_slower(self) -> bool:
        """Whether it may be a slowdown, which alone changes the verdict. Before its first rounds, any pair may be."""
        return any(not one.check.before_ms or is_read_as_slowdown(one.check) for one in self.undecided)

    def give_up(self, reason: str) -> None:
        for suspect in self.undecided:
            suspect.check.reason = reason
        self.undecided = []


class SpeedChecker:
    def __init__(
        self,
        setup: Setup,
        cells: Mapping[str, Cell],
        rounds: TimingRounds,
        pairs_at_once: int,
        forget: Callable[[Cell], None],
    ) -> None:
        self._settings = setup.matrix.settings
        self._progress = setup.progress
        self._cleared = stored_results(setup.tools.store.root)
        self._variants = Variants(setup.tools, self._settings.as_of)
        self._cells = cells
        self._rounds = rounds
        self._pairs_at_once = pairs_at_once
        self._last_told = time.monotonic()
        self._forget = forget

    def confirm(self, suspects: Sequence[Suspect], share: float, fresh: bool) -> None:
        budget = self._settings.slowdowns.budget
        new = [suspect for suspect in suspects if fresh or not self._was_cleared(suspect)]
        false_alarms = FALSE_ALARMS * share / max(len(new), 1)
        reason = "the run was interrupted"
        try:
            with time_limit(budget):
                self._run_all(self._pairs(new), false_alarms, time.monotonic() + budget)
        except OutOfTime:
            reason = f"the {budget:g} s for this ran out. {RAISE_THE_BUDGET}"
        finally:
            for suspect in new:
                if suspect.check.outcome == "same":
                    self._cleared.put(self._key(suspect), suspect.check)
                elif suspect.check.outcome == "unconfirmed":
                    suspect.check.reason = suspect.check.reason or reason

    def _key(self, suspect: Suspect) -> str:
        """The key of these very timings, so that any new measurement is looked at anew."""
        sides = [(cell.id, cell.packages, cell.latency_ms) for cell in (suspect.before, suspect.after)]
        return f"speed-{digest(sides, suspect.check.measure, self._settings.slowdowns)}.json"

    def _was_cleared(self, suspect: Suspect) -> bool:
        if earlier := self._cleared.get(SpeedCheck, self._key(suspect)):
            suspect.take_check(earlier)
        return bool(earlier)

    def _pairs(self, suspects: Sequence[Suspect]) -> list[_Pair]:
        pairs = []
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
            pairs.append(_Pair(TimedPair((before, after)), group, _seconds_of_calls(old) + _seconds_of_calls(new)))
        return pairs

    def _run_all(self, pairs: Sequence[_Pair], false_alarms: float, ends: float) -> None:
        """Times the pairs. Each gets its first rounds before a noisy one gets more. Speed-ups get the time left."""
        if pairs:
            self._progress.announce(f"Timing {counted(len(pairs), 'cell')} again, in turns with the older versions")
        stages = [*((look, True) for look in LOOKS), (LOOKS[-1], False)]
        for rounds, only_slowdowns in stages:
            chosen = [pair for pair in pairs if pair.undecided and (pair.may_be_slower or not only_slowdowns)]
            run = functools.partial(self._run_rounds, rounds=rounds, false_alarms=false_alarms, ends=ends)
            with thread_pool(self._pairs_at_once) as pool:
                list(pool.map(run, _batches(chosen, self._pairs_at_once)))

    def _run_rounds(self, batch: Sequence[_Pair], rounds: int, false_alarms: float, ends: float) -> None:
        for pair in batch:
            if not pair.rounds and (needed := LOOKS[0] * pair.round_seconds) > ends - time.monotonic():
                pair.give_up(f"its rounds need {needed:.0f} s or more. {RAISE_THE_BUDGET}")
        while pairs := [pair for pair in batch if pair.undecided and pair.rounds < rounds]:
            check_interrupted()
            for pair in pairs:
                pair.timed.first_call_only = all(one.check.measure == "first_call" for one in pair.undecided)
            # Who goes first alternates, so that a drift favours neither.
            timed = self._rounds.run_round([pair.timed for pair in pairs], newer_first=pairs[0].rounds % 2 == 1)
            for pair, (old, new) in zip(pairs, timed, strict=True):
                pair.rounds += 1
                self._record_round(pair, old, new, false_alarms)
                if pair.undecided:
                    self._tell_progress(pair)
                else:
                    self._rounds.drop_artifacts(pair.timed)

    def _tell_progress(self, pair: _Pair) -> None:
        if time.monotonic() - self._last_told >= PROGRESS_SECONDS:
            self._last_told, suspect = time.monotonic(), pair.undecided[0]
            what = "first call" if suspect.check.measure == "first_call" else "call"
            self._progress.announce(
                f"After {counted(pair.rounds, 'round')} of at most {LOOKS[-1]}, a {what} of {subject(suspect.after)} "
                f"takes {suspect.check.ratio:.2f} times as long as before"
            )

    def _record_round(self, pair: _Pair, old: Outcome, new: Outcome, false_alarms: float) -> None:
        first = pair.undecided[0]
        for cell, result, outcome in zip(pair.timed.cells, (first.before, first.after), (old, new), strict=True):
            if outcome.failed and not met_a_limit(outcome) and result.id in self._cells:
                result.flaky = True  # it had passed
                self._forget(cell)
        threads = self._settings.threads
        not_passed = [one for one in (old, new) if one.status != "pass"]
        untimed = [one for one in (old, new) if not one.latency_ms]
        if stopped := not_passed or untimed:
            pair.give_up(f"run again, the model {outcome_label(stopped[0])}")
        elif old.route != new.route or hardware_of(old.ran_on, threads) != hardware_of(new.ran_on, threads):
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
                if (check.measure, check.outcome) == ("steady", "slower"):
                    pair.give_up(ALREADY_SLOWER)
                    return


def _seconds_of_calls(cell: CellResult) -> float:
    """How long a cell's calls take in one round."""
    latency = cell.latency_ms
    return (latency.first_call + STEADY_CALLS_A_ROUND * latency.median) / 1000 if latency else 0


def _batches(pairs: Sequence[_Pair], at_once: int) -> list[Sequence[_Pair]]:
    """Groups pairs that run in the same two environments, and so in the same interpreters."""
    alike: dict[object, list[_Pair]] = {}
    for pair in pairs:
        alone = id(pair) if pair.round_seconds > QUICK_SECONDS else None
        alike.setdefault((*map(worker_key, pair.timed.cells), alone), []).append(pair)
    size = min(math.ceil(len(pairs) / at_once), MOST_PAIRS_A_BATCH)
    return [group[start : start + size] for group in alike.values() for start in range(0, len(group), size)]


def _by_pair(suspects: Sequence[Suspect]) -> list[list[Suspect]]:
    """Groups suspects by their two cells. The most slowdown for the least time comes first."""
    groups = grouped(((suspect.before.id, suspect.after.id), suspect) for suspect in suspects)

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
        check.reason = f"after {len(fast)} rounds, this machine is too noisy to tell. Use a quieter one"
    return reading.outcome is not None
