"""Which timings deserve a second look, and what the rounds of that look show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from torchmatrix.compare.changes import change_of
from torchmatrix.records.cell import CellResult
from torchmatrix.records.changes import Change, SpeedCheck
from torchmatrix.records.outcome import Latency, Measure

FALSE_ALARMS = 0.005  # the chance of any in one run, if nothing is slower
LOOKS = (7, 12, 17, 23, 30, 40)  # the rounds after which an alarm may be raised; they share that chance
FEWEST_ROUNDS = 4
CLEARED_AT, CLEARED_CLOSE_AT = 0.07, 0.005  # the second, from half the least effect
WORRYING = 1.25  # a stored ratio that is worth telling of even if it stays unconfirmed
WORTH_CELEBRATING = 1.5  # smaller speed-ups are not worth the rounds
SHORT_TIMING_MS = 1000
# How much a machine's speed may differ between two short timings, though each is tight. Beyond it, they differ
# enough to be checked as a speed-up, so no ratio between short timings goes unchecked.
UNSEEN_DRIFT = 1.6
ALREADY_SLOWER = "its later calls are confirmed to be slower, which settles the verdict"


class Thresholds(Protocol):
    """The keys under `slowdowns:` in matrix.yaml."""

    percent: float
    ms: float
    first_call_percent: float
    first_call_ms: float


@dataclass(frozen=True)
class Effect:
    """The least difference that counts."""

    share: float
    ms: float

    @staticmethod
    def of(limits: Thresholds, measure: Measure) -> "Effect":
        if measure == "steady":
            return Effect(limits.percent / 100, limits.ms)
        return Effect(limits.first_call_percent / 100, limits.first_call_ms)

    def between(self, low: float, high: float, part: float = 1) -> bool:
        return high - low >= part * max(self.share * low, self.ms)


@dataclass(frozen=True)
class Suspect:
    before: CellResult
    after: CellResult
    axis: str
    check: SpeedCheck

    @staticmethod
    def of(before: CellResult, after: CellResult, axis: str, measure: Measure, ratio: float) -> "Suspect":
        return Suspect(
            before, after, axis, SpeedCheck(before=before.id, after=after.id, measure=measure, stored_ratio=ratio)
        )

    def take_check(self, done: SpeedCheck) -> None:
        """Takes over a check that was done in an earlier run, or on another machine."""
        for name, value in done:
            setattr(self.check, name, value)


def comparable(before: CellResult, after: CellResult) -> bool:
    timed = all(cell.status == "pass" and cell.latency_ms for cell in (before, after))
    return timed and (before.hardware, before.route) == (after.hardware, after.route)


def nominate(before: CellResult, after: CellResult, axis: str, limits: Thresholds) -> Iterator[Suspect]:
    """The timings worth a check. Half the least effect, anywhere in their spread, will do: noise may hide the rest."""
    old, new = before.latency_ms, after.latency_ms
    if not old or not new or not comparable(before, after):
        return
    figures: dict[Measure, list[tuple[float, float]]] = {
        "steady": [(old.p10, new.p10), (old.median, new.median)],
        "first_call": [(old.first_call, new.first_call)],
    }
    for measure, pairs in figures.items():
        least = Effect.of(limits, measure)
        drift = UNSEEN_DRIFT if measure == "steady" and (_is_short(old) or _is_short(new)) else 1
        slower = least.between(min(was for was, _ in pairs) / drift, max(now for _, now in pairs), part=0.5)
        slower |= measure == "steady" and least.between(old.p95, new.p95, part=0.5)
        faster = all(was >= WORTH_CELEBRATING * now and least.between(now, was) for was, now in pairs)
        if slower or faster:
            ratio = max(now / was for was, now in pairs)
            suspect = Suspect.of(before, after, axis, measure, ratio if faster else max(ratio, 1))
            suspect.check.stored_increase_ms = max(now - was for was, now in pairs)
            suspect.check.least_ms = max(least.share * pairs[-1][0], least.ms)
            yield suspect


def _is_short(latency: Latency) -> bool:
    return latency.mean is not None and latency.calls * latency.mean < SHORT_TIMING_MS


def suspects_across_hardware(before: CellResult, after: CellResult, axis: str, limits: Thresholds) -> Iterator[Suspect]:
    """The checks for two cells from unlike hardware, whose stored timings say nothing of each other."""
    assert after.latency_ms
    measures: tuple[Measure, ...] = ("steady", "first_call")
    for measure in measures:
        suspect, least = Suspect.of(before, after, axis, measure, 1), Effect.of(limits, measure)
        if after.latency_ms.of(measure) > least.ms:  # or it cannot have grown by that much
            suspect.check.least_ms = least.ms
            yield suspect


@dataclass(frozen=True)
class Reading:
    outcome: Literal["differs", "same", "unconfirmed"] | None  # None: it needs more rounds
    ratio: float
    p: float


def is_read_as_slowdown(check: SpeedCheck) -> bool:
    """Whether it checks a slowdown. For a stored speed-up, which may be noise, the rounds decide that."""
    return check.stored_ratio >= 1 or bool(np.median(np.divide(check.after_ms, check.before_ms)) > 1)


def read_rounds(fast_ms: Sequence[float], slow_ms: Sequence[float], least: Effect, false_alarms: float) -> Reading:
    """Whether the side that was suspected of being slow is."""
    fast, slow, rounds = np.array(fast_ms), np.array(slow_ms), len(fast_ms)
    ratio, usual = float(np.median(slow / fast)), float(np.median(fast))
    p = min(1, 2 * min(_by_rank(slow, fast), _by_signed_rank(slow, fast)))
    if least.between(usual, usual * ratio):
        if rounds in LOOKS and p <= false_alarms / len(LOOKS):
            return Reading("differs", ratio, p)
        return Reading("unconfirmed" if rounds >= LOOKS[-1] else None, ratio, p)
    # It is cleared once it ranks below what a clear slowdown would be.
    slowed = fast + 1.5 * max(least.share * usual, least.ms)
    level = CLEARED_CLOSE_AT if least.between(usual, usual * ratio, part=0.5) else CLEARED_AT
    cleared = rounds >= FEWEST_ROUNDS and _by_signed_rank(slowed, slow) <= level
    return Reading("same" if cleared else "unconfirmed" if rounds >= LOOKS[-1] else None, ratio, p)


def _by_rank(larger: np.ndarray, smaller: np.ndarray) -> float:
    """The p-value over all rounds, which needs the fewest of them where the machine is steady."""
    from scipy.stats import mannwhitneyu  # it takes half a second to import

    return float(mannwhitneyu(larger, smaller, alternative="greater", method="exact").pvalue)


def _by_signed_rank(larger: np.ndarray, smaller: np.ndarray) -> float:
    """The p-value within rounds, for which it does not matter how the machine's speed drifts between them."""
    from scipy.stats import wilcoxon

    logs = np.log(larger / smaller)
    return float(wilcoxon(logs[logs != 0], alternative="greater", method="exact").pvalue) if logs.any() else 1


def speed_changes(suspects: Sequence[Suspect]) -> list[Change]:
    """The confirmed changes of speed, one for each pair of cells and direction."""
    changes: dict[object, Change] = {}
    for suspect in suspects:
        check = suspect.check
        if check.outcome in ("slower", "faster"):
            change = change_of(check.outcome, suspect.before, suspect.after, suspect.axis)
            changes.setdefault((check.before, check.after, check.outcome), change.model_copy(update={"speed": check}))
    return list(changes.values())


def is_worrying(check: SpeedCheck) -> bool:
    """Whether it is unconfirmed, and large enough to count if it had been confirmed."""
    if check.reason == ALREADY_SLOWER:
        return False
    increase = check.stored_increase_ms
    if check.ratio and check.before_ms:
        increase = (check.ratio - 1) * float(np.median(check.before_ms))
    under_the_floor = increase is not None and increase < check.least_ms
    return check.outcome == "unconfirmed" and (check.ratio or check.stored_ratio) >= WORRYING and not under_the_floor
