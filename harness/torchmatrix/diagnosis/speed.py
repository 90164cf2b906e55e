"""Confirms a slowdown by timing both sides again: now, on this machine, in turns."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torchmatrix.analysis.fault import met_a_limit
from torchmatrix.analysis.slowdowns import FALSE_ALARMS, LOOKS, Effect, Suspect, is_read_as_slowdown, read_rounds
from torchmatrix.credentials import without_secrets
from torchmatrix.diagnosis.lab import Lab
from torchmatrix.errors import HarnessError, Unavailable
from torchmatrix.execution.lane import worker_key
from torchmatrix.execution.machine import hardware_of
from torchmatrix.files import digest
from torchmatrix.plan.cells import Cell
from torchmatrix.processes import OutOfTime, time_limit
from torchmatrix.records import CellResult, Outcome, SpeedCheck
from torchmatrix.report.wording import counted, outcome_label

QUICK_SECONDS = 10  # cells that take less share the start of a round's interpreters
Pair = tuple[Cell, Cell]


@dataclass
class Race:
    """Two cells, and the measures in which they are still in question."""

    cells: Pair
    open: list[Suspect]
    seconds: float  # that a round takes at least

    def give_up(self, reason: str) -> None:
        for suspect in self.open:
            suspect.check.reason = reason
        self.open = []


def confirm(
    lab: Lab, suspects: Sequence[Suspect], cell_of: Callable[[Suspect], Pair], *, share: float = 1, fresh: bool = False
) -> None:
    """Fills in each suspect's check. `share` is this machine's part of a run that is split."""
    budget = lab.settings.slowdowns.budget
    new = [suspect for suspect in suspects if fresh or not _was_cleared(lab, suspect)]
    false_alarms = FALSE_ALARMS * share / max(len(new), 1)
    reason, ends, races = "the run was interrupted", time.monotonic() + budget, _grouped(new)
    try:
        with time_limit(budget):
            for heat in _heats(lab, races, cell_of):
                for race in heat:
                    if (needed := LOOKS[0] * race.seconds) > ends - time.monotonic():
                        race.give_up(f"its rounds need {needed:.0f} s or more. Raise `budget` under `slowdowns:`")
                _run_heat(lab, heat, false_alarms)
    except OutOfTime:
        reason = f"the {budget:g} s for this ran out. Raise `budget` under `slowdowns:`"
    finally:
        for suspect in new:
            if suspect.check.outcome == "same":
                lab.runner.cache.shelf.put(_key(lab, suspect), suspect.check)
            elif suspect.check.outcome == "unconfirmed":
                suspect.check.reason = suspect.check.reason or reason


def _key(lab: Lab, suspect: Suspect) -> str:
    """Of these very timings, so any new measurement is looked at anew."""
    sides = [(cell.id, cell.packages, cell.latency_ms) for cell in (suspect.before, suspect.after)]
    return f"speed-{digest(sides, suspect.check.measure, lab.settings.slowdowns)}.json"


def _was_cleared(lab: Lab, suspect: Suspect) -> bool:
    if earlier := lab.runner.cache.shelf.get(SpeedCheck, _key(lab, suspect)):
        for name, value in earlier:
            setattr(suspect.check, name, value)
    return bool(earlier)


def _grouped(suspects: Sequence[Suspect]) -> list[list[Suspect]]:
    """By pair of cells. The most slowdown for the least time comes first."""
    pairs: dict[object, list[Suspect]] = {}
    for suspect in suspects:
        pairs.setdefault((suspect.before.id, suspect.after.id), []).append(suspect)

    def promise(group: list[Suspect]) -> float:
        return max(math.log(s.check.stored_ratio) for s in group) / (1 + group[0].after.seconds)

    return sorted(pairs.values(), key=promise, reverse=True)


def _heats(lab: Lab, groups: Sequence[list[Suspect]], cell_of: Callable[[Suspect], Pair]) -> list[list[Race]]:
    heats: dict[object, list[Race]] = {}
    for group in groups:
        try:
            cells = cell_of(group[0])
        except (Unavailable, HarnessError) as problem:
            for suspect in group:
                suspect.check.reason = without_secrets(f"the older environment cannot be made again. {problem}").rstrip(
                    "."
                )
            continue
        seconds = sum(_seconds(lab, side) for side in (group[0].before, group[0].after))
        key = (*map(worker_key, cells), seconds > QUICK_SECONDS and cells[1].id)
        heats.setdefault(key, []).append(Race(cells, group, seconds))
    return list(heats.values())


def _seconds(lab: Lab, cell: CellResult) -> float:
    """A round leaves out the findings and most of the timing."""
    return max(cell.seconds - 1.5 * lab.settings.latency_seconds, 0) / 2


def _run_heat(lab: Lab, heat: Sequence[Race], false_alarms: float) -> None:
    for number in range(LOOKS[-1]):
        if not (races := [race for race in heat if race.open]):
            return
        if not number:
            first = races[0].open[0].after
            lab.runner.announce(f"Timing {counted(len(races), 'cell')} on {first.backend_title} again, in turns")
        # Who goes first alternates, so that a drift favours neither.
        step = -1 if number % 2 else 1
        timed = lab.runner.time_in_turns([race.cells[::step] for race in races])
        for race, outcomes in zip(races, timed, strict=True):
            _record(lab, race, outcomes[::step], false_alarms)


def _record(lab: Lab, race: Race, outcomes: Sequence[Outcome], false_alarms: float) -> None:
    old, new = outcomes
    for cell, outcome in zip(race.cells, outcomes, strict=True):
        if outcome.failed and not met_a_limit(outcome) and (result := lab.runner.results.get(cell)):
            result.flaky = True  # it had passed
            lab.runner.forget(cell)
    if stopped := next((one for one in outcomes if one.status != "pass" or not one.latency_ms), None):
        return race.give_up(f"run again, the model {outcome_label(stopped)}")
    if old.route != new.route or len({hardware_of(one, lab.settings.threads) for one in outcomes}) > 1:
        return race.give_up("run again, the two sides differ in route or hardware")
    assert old.latency_ms and new.latency_ms
    for suspect in list(race.open):
        check = suspect.check
        check.before_ms.append(old.latency_ms.of(check.measure))
        check.after_ms.append(new.latency_ms.of(check.measure))
        seems_slower = is_read_as_slowdown(check)
        fast, slow = (check.before_ms, check.after_ms)[:: 1 if seems_slower else -1]
        reading = read_rounds(fast, slow, Effect.of(lab.settings.slowdowns, check.measure), false_alarms)
        check.ratio, check.p = reading.ratio if seems_slower else 1 / reading.ratio, reading.p
        if reading.outcome:
            race.open.remove(suspect)
        if reading.outcome == "differs":
            check.outcome = "slower" if seems_slower else "faster"
        elif reading.outcome == "same":
            check.outcome = "same"
        elif reading.outcome:
            check.reason = f"after {len(fast)} rounds, this machine is too noisy to tell"
    return None
