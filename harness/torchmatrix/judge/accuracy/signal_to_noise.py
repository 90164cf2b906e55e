"""How much of each part of each output survives quantization. It keeps only sums, however many calls it is given."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from torchmatrix.judge.detections.ordering import Outputs
from torchmatrix.judge.floats.doubts import NEGLIGIBLE
from torchmatrix.judge.tolerance import Array, Part, Tolerance, is_exact, mask_floor, widened

HIGHEST_DB = 200.0  # stands for equal values
FOLLOWS_FROM_DB = 3  # how well the changes between inputs must be followed


def decibels(signal: float, noise: float) -> float:
    if not noise:
        return HIGHEST_DB
    return max(min(10 * math.log10(signal / noise), HIGHEST_DB), -HIGHEST_DB) if signal else -HIGHEST_DB


@dataclass
class Signal:
    """One output, or one part of it."""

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
        """In eager torch."""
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
    """Empty ones, with the parts that eager's answers to the checked inputs show."""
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
    """Or their logarithms. A class that these few inputs make unlikely, or certain, is no part of its own."""
    with np.errstate(over="ignore", invalid="ignore"):
        if all(np.all((array >= 0) & (array <= 1)) for array in arrays):
            return True
        return all(array.ndim and np.allclose(np.exp(widened(array)).sum(-1), 1, atol=1e-3) for array in arrays)
