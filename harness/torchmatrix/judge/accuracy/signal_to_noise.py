"""How much of each output survives quantization, and whether that shows a collapse or too much noise."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from torchmatrix.judge.detections import Outputs
from torchmatrix.judge.floats.doubts import NEGLIGIBLE
from torchmatrix.judge.paired_drop import Z_95
from torchmatrix.judge.tolerance import Array, Part, Tolerance, is_exact, mask_floor, widened
from torchmatrix.judge.wording import counted

HIGHEST_DB = 200.0  # stands for equal values
FOLLOWS_FROM_DB = 3  # how well the changes between inputs must be followed
CLEAR_CHANGE_DB = 30  # where a constant would score less, the output moves by several steps of int8
LEAST_EQUAL, MOSTLY_EQUAL = 0.5, 0.9  # the share of an integer output's values
FEWEST_INTEGERS = 30


def decibels(signal: float, noise: float) -> float:
    if not noise:
        return HIGHEST_DB
    return max(min(10 * math.log10(signal / noise), HIGHEST_DB), -HIGHEST_DB) if signal else -HIGHEST_DB


@dataclass
class Signal:
    """Running sums for one output, or one part of it, over any number of calls."""

    name: str
    output: str
    mask_floor: float = math.inf
    part: Part | None = None
    exact: bool = False
    values: int = 0
    equal_values: int = 0
    not_finite: int = 0  # where eager torch's are finite
    lost_masks: int = 0
    power: float = 0
    noise: float = 0
    # The same for the differences between one call and the next, which a stuck output lacks.
    change_power: float = 0
    change_noise: float = 0
    own_change_power: float = 0
    lowest: float = math.inf
    highest: float = -math.inf
    _previous: tuple[Array, Array] | None = None

    def add(self, expected: Array, actual: Array) -> None:
        if self.part and not _has_part(expected, self.part):
            return
        ours, theirs = (widened(self.part.of(array) if self.part else array) for array in (expected, actual))
        with np.errstate(invalid="ignore"):
            counts = np.abs(ours) < self.mask_floor  # neither a mask, nor NaN, nor infinite
            largest = np.abs(ours[counts]).max(initial=0)
            # A mask need not keep its size, as long as it stays beyond the other values.
            self.lost_masks += int(np.count_nonzero(~counts & (np.sign(ours) * theirs < largest / 2)))
        self.not_finite += int(np.count_nonzero(counts & ~np.isfinite(theirs)))
        counts &= np.isfinite(theirs)
        self.values += int(np.count_nonzero(counts))
        self.equal_values += int(np.count_nonzero(counts & (ours == theirs)))
        self.lowest = min(self.lowest, theirs[counts].min(initial=math.inf))
        self.highest = max(self.highest, theirs[counts].max(initial=-math.inf))
        ours, theirs = np.where(counts, ours, 0), np.where(counts, theirs, 0)
        self.power += _power(ours)
        self.noise += _power(theirs - ours)
        if self._previous and self._previous[0].shape == ours.shape:
            change, own_change = ours - self._previous[0], theirs - self._previous[1]
            self.change_power += _power(change)
            self.change_noise += _power(own_change - change)
            self.own_change_power += _power(own_change)
        self._previous = ours, theirs

    @property
    def snr_db(self) -> float:
        return decibels(self.power, self.noise)

    @property
    def moves(self) -> bool:
        """Whether eager torch's output changes between calls."""
        return self.change_power > 0

    @property
    def follows(self) -> bool:
        return self.moves and decibels(self.change_power, self.change_noise) >= FOLLOWS_FROM_DB

    @property
    def is_stuck(self) -> bool:
        return self.moves and not self.own_change_power

    @property
    def stuck_snr_db(self) -> float:
        """What the best constant answer would score."""
        return decibels(self.power, self.change_power / 2)


def _power(array: Array) -> float:
    with np.errstate(over="ignore"):
        return min(float(np.square(array).sum()), 1e300)


def _has_part(array: Array, part: Part) -> bool:
    return array.ndim > part.axis and array.shape[part.axis] > max(part.indexes)


def signals_for(eager: Sequence[Outputs], tolerances: Mapping[str, Tolerance], left_out: set[str]) -> list[Signal]:
    """An empty signal for each output, or for each part that eager's answers to the checked inputs show."""
    signals = []
    for name in (name for name in eager[0] if name not in left_out):
        arrays, tolerance = [sample[name] for sample in eager if name in sample], tolerances[name]
        if is_exact(arrays[0]):
            signals.append(Signal(name, name, exact=True))
            continue
        floor = mask_floor(arrays)
        parts = [part for part in tolerance.parts if part.tolerance.scale >= NEGLIGIBLE * tolerance.scale]
        if not parts or _are_probabilities(arrays):
            signals.append(Signal(name, name, floor))
        else:
            signals += [Signal(part.name_in(name), name, floor, part) for part in parts]
    return signals


def _are_probabilities(arrays: Sequence[Array]) -> bool:
    """Whether they are probabilities or their logarithms, where an unlikely class is no part of its own."""
    with np.errstate(over="ignore", invalid="ignore"):
        if all(np.all((array >= 0) & (array <= 1)) for array in arrays):
            return True
        return all(array.ndim and np.allclose(np.exp(widened(array)).sum(-1), 1, atol=1e-3) for array in arrays)


@dataclass(frozen=True)
class Allowed:
    """What a quantized artifact, or any on a data set, may lose."""

    drop: float = 1  # in points
    snr_db: float = 10


@dataclass(frozen=True)
class Flaw:
    message: str
    kind: str  # without figures, for the signature
    output: str


def lowest_snr_db(signals: Sequence[Signal]) -> float | None:
    return min((signal.snr_db for signal in signals if signal.power and not signal.exact), default=None)


def collapse(signal: Signal, allowed: Allowed, is_covered: bool) -> Flaw | None:
    name, kind = signal.name, f"collapse of {signal.output}"
    if signal.not_finite:
        return Flaw(f"{name} has become NaN or infinite in {counted(signal.not_finite, 'value')}.", kind, signal.output)
    if signal.exact or (is_covered and signal.part):
        return None
    is_flat = signal.values > 1 and signal.lowest == signal.highest and signal.snr_db < allowed.snr_db
    if not is_flat and not (signal.is_stuck and signal.stuck_snr_db < CLEAR_CHANGE_DB):
        return None
    what = (
        f"every value has become {signal.lowest + 0:g}" if signal.lowest == signal.highest else "it ignores the input"
    )
    hint = " It shares one quantization scale with much larger values. Return it as an output of its own."
    return Flaw(f"{name} has collapsed: {what}.{hint if signal.part else ''}", kind, signal.output)


def too_noisy(signal: Signal, allowed: Allowed) -> Flaw | None:
    if signal.exact:
        share = signal.equal_values / max(signal.values, 1)
        if not signal.values or share + Z_95 * 0.5 / math.sqrt(signal.values) >= LEAST_EQUAL:
            return None
        said = f"Only {signal.equal_values} of {signal.values} values of {signal.name} equal eager torch's."
    elif signal.lost_masks:
        said = f"{signal.name} has lost its mask in {counted(signal.lost_masks, 'value')}."
    elif signal.power and signal.snr_db < allowed.snr_db:
        said = (
            f"{signal.name} has a signal-to-noise ratio of {signal.snr_db:.1f} dB, "
            f"and at least {allowed.snr_db:g} dB is needed."
        )
    else:
        return None
    return Flaw(said, f"noise in {signal.output}", signal.output)


def doubt_about_signals(signals: Sequence[Signal], covered: set[str], is_scored: bool) -> str | None:
    """Why an answer that ignores the input could have passed, if so."""
    floats = [one for one in signals if not one.exact]
    judged = [one for one in floats if one.output not in covered and one.moves]
    read = [one for one in floats if one.output in covered and one.moves]
    lost = [one for one in judged if not one.follows] + ([] if any(one.follows for one in read) else read)
    if lost:
        return (
            f"{lost[0].name} changes with the input by less than its quantization noise, so agreeing proves nothing. "
            "Use trained weights, and real inputs or a data set."
        )
    if is_scored or judged:
        return None
    for one in signals:
        if one.exact and one.moves and one.equal_values >= MOSTLY_EQUAL * one.values >= FEWEST_INTEGERS:
            return None
    return "These few inputs do not show whether the outputs follow the input. Give a data set, or more samples."
