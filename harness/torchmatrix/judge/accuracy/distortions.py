"""Errors that quantization does not make, however good the signal-to-noise ratio: a gain, an offset, an empty row."""

import math
from dataclasses import dataclass, field

import numpy as np

from torchmatrix.judge.tolerance import Array

MOST_KEPT_OF_A_CALL, MOST_KEPT = 4096, 200_000  # values
LEAST_BIAS = 0.05  # of the output's magnitude; rounded weights bias a single channel by a few percent
NOISE_MARGIN = 1.5  # a bias must be this many times the noise that is left without it
CHANCE = 1e-4  # that noise alone shows a bias
INT8_LEVELS = 256
SHORTEST_ROW, FEWEST_CALLS = 4, 3
FAINT, CLEAR = 0.02, 0.1  # a row's largest value, as a share of its call's
ABOVE_NOISE = 4


@dataclass
class Bias:
    """A sample of an output's values in eager torch and in the artifact, which shows a gain or an offset."""

    _pairs: list[Array] = field(default_factory=list)
    _count: int = 0

    def add(self, ours: Array, theirs: Array) -> None:
        if self._count >= MOST_KEPT:
            return
        kept = np.random.default_rng(self._count).choice(ours.size, min(ours.size, MOST_KEPT_OF_A_CALL), replace=False)
        self._pairs.append(np.stack([ours[kept], theirs[kept]]))
        self._count += len(kept)

    def describe(self) -> str | None:
        if not self._count:
            return None
        ours, theirs = np.concatenate(self._pairs, 1)
        step, is_free = _step(theirs), ~_clipped(ours, theirs)
        ours, theirs = ours[is_free], theirs[is_free]
        if ours.size < 3:
            return None
        offset = float(np.mean(theirs - ours))
        if _stands_out(offset, theirs - offset - ours, ours, step):
            return f"is shifted by {offset:.3g}"
        # Values of less than two steps are mostly rounding.
        ours, theirs = (side[np.abs(ours) > 2 * step] for side in (ours, theirs))
        if ours.size < 3:
            return None
        # Noise takes the place of some signal, which lowers a fitted slope but leaves the magnitude.
        gain = math.copysign(_rms(theirs) / _rms(ours), float(ours @ theirs))
        if gain and _stands_out((gain - 1) * _rms(ours), theirs / gain - ours, ours, step):
            return f"is scaled by {gain:.3g}"
        return None


def _rms(values: Array) -> float:
    return math.sqrt(float(np.mean(np.square(values))))


def _step(values: Array) -> float:
    """The distance between the levels of a quantized output. That of a float output is next to nothing."""
    gaps = np.diff(np.unique(values))
    if not gaps.size:
        return 0
    steps = gaps / gaps.min()
    is_a_grid = 2 <= gaps.size < INT8_LEVELS and np.allclose(steps, steps.round(), atol=0.01, rtol=0)
    return float(gaps.min() if is_a_grid else min(gaps.min(), 2 * np.abs(values).max() / INT8_LEVELS))


def _clipped(ours: Array, theirs: Array) -> Array:
    """Where the artifact is at an end of its range, which several values share, and eager torch is beyond that."""
    top, bottom = (theirs == theirs.max()) & (ours > theirs), (theirs == theirs.min()) & (ours < theirs)
    return np.asarray((top & (top.sum() > 1)) | (bottom & (bottom.sum() > 1)))


def _stands_out(bias: float, noise: Array, ours: Array, step: float) -> bool:
    excess = abs(bias) - max(LEAST_BIAS * _rms(ours), step) - NOISE_MARGIN * _rms(noise)
    if excess <= 0:
        return False
    from scipy.special import stdtrit  # slow to import

    freedom = ours.size - 1
    return bool(excess > stdtrit(freedom, 1 - CHANCE) * _rms(noise) / math.sqrt(freedom))


@dataclass
class _Rows:
    """The rows of one kind, such as all the channels of an output, over all calls."""

    eager_has_faint: bool = False  # then the model may empty a row itself, as by a threshold
    lost: tuple[float, str] = (0, "")  # the magnitude and the place of the largest that came back empty
    # For each row, in the calls of the first one's shape:
    ever_filled: Array | None = None
    times_clear: Array | None = None
    magnitude: Array | None = None


@dataclass
class EmptyRows:
    """Finds the rows, along any axis, that are all zeros where eager torch's are far above the noise."""

    _kinds: dict[tuple[int, ...], _Rows] = field(default_factory=dict)  # by the axes that a row spans
    _noise: float = 0
    _values: int = 0

    def add(self, ours: Array, theirs: Array) -> None:
        if not ours.size:
            return
        is_filled, sizes = theirs != 0, np.abs(ours)
        self._noise += float(np.square(theirs - ours)[is_filled].sum())
        self._values += int(np.count_nonzero(is_filled))
        axes = range(ours.ndim)
        slices = [tuple(other for other in axes if other != axis) for axis in axes]
        for span in dict.fromkeys([tuple(axes), *slices, tuple(axes[-1:])]):
            rows = self._kinds.setdefault(span, _Rows())
            filled, peaks = is_filled.any(span, keepdims=True), sizes.max(span, keepdims=True)
            magnitudes = np.sqrt(np.square(ours).mean(span, keepdims=True))
            rows.eager_has_faint |= bool(np.any(peaks <= FAINT * sizes.max()))
            lost = np.where(filled, 0, magnitudes)
            if ours.size >= SHORTEST_ROW * filled.size:
                rows.lost = max(rows.lost, (float(lost.max()), _place_of_largest(lost, span)))
            if rows.ever_filled is None:
                rows.ever_filled, rows.times_clear = np.zeros(filled.shape, bool), np.zeros(filled.shape, int)
                rows.magnitude = np.zeros(filled.shape)
            if rows.ever_filled.shape == filled.shape:
                rows.ever_filled |= filled
                rows.times_clear += peaks > CLEAR * sizes.max()
                rows.magnitude = np.maximum(rows.magnitude, magnitudes)

    def describe(self) -> str | None:
        if not self._values:
            return None
        least = ABOVE_NOISE * math.sqrt(self._noise / self._values)
        for span, rows in self._kinds.items():
            always = np.where(~rows.ever_filled & (rows.times_clear >= FEWEST_CALLS), rows.magnitude, 0)
            candidates = [(float(always.max()), _place_of_largest(always, span))]
            magnitude, place = max(candidates if rows.eager_has_faint else [*candidates, rows.lost])
            if magnitude > least:
                return f"is all zeros at [{place}], where eager torch's values are about {magnitude:.2g}"
        return None


def _place_of_largest(rows: Array, span: tuple[int, ...]) -> str:
    place = np.unravel_index(np.argmax(rows), rows.shape)
    return ", ".join(":" if axis in span else str(index) for axis, index in enumerate(place))
