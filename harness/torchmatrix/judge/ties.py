"""Which wrong-looking values eager torch could as well have given, had a tie gone the other way."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from torchmatrix.judge.tolerance import Array, Tolerance, is_exact, widened

QUANTIZATION_STEPS = 1.5
Others = Mapping[str, Sequence[Array]]  # of one output, by how they came about


def explained_by_ties(expected: Array, actual: Array, others: Others, allowance: Array | float) -> tuple[Array, Array]:
    """Where `actual` is one of the other answers; and where so many values tie that any of them may come."""
    ours, theirs = widened(expected), widened(actual)

    def alike(*ways: str) -> list[Array]:
        return [widened(array) for way in ways for array in others.get(way, ()) if array.shape == expected.shape]

    def is_among(values: Array, answers: Sequence[Array]) -> Array:
        found = np.zeros(expected.shape, bool)
        for answer in answers:
            found |= np.abs(values - answer) <= allowance
        return found

    # Across an upgrade, `expected` is another torch's answer, and need not be among this one's.
    reordered = alike("reordered")
    explained = (is_among(theirs, reordered) & is_among(ours, reordered)) | is_among(theirs, alike("requantized"))
    if rounded := alike("rounded"):
        low, high = np.minimum.reduce([ours, *rounded]), np.maximum.reduce([ours, *rounded])
        # After further layers, steps that go different ways can add up to more than those that all go one way.
        slack = allowance if is_exact(expected) else allowance + (high - low)
        moves = np.ptp(rounded, axis=0) > 0
        explained |= moves & (low - slack <= theirs) & (theirs <= high + slack)
    anything = np.zeros_like(explained)
    if shuffled := alike("shuffled"):
        anything = (np.ptp(shuffled, axis=0) > allowance) & np.isfinite(theirs)
        if is_exact(expected):  # any index of the tied ones, but not -1 or what lay in memory
            anything &= (np.min(shuffled, initial=0) <= theirs) & (theirs <= 2 * np.max(shuffled, initial=0) + 1)
    return np.asarray(explained | anything), np.asarray(anything)


def with_quantization_steps(tolerance: Tolerance, calls: Sequence[tuple[Array, Others]]) -> Tolerance:
    """Widens a tolerance, and each part's, to its quantization step. `calls` has one entry for each input."""
    answers = [
        [expected, *(array for array in others.get("requantized", ()) if array.shape == expected.shape)]
        for expected, others in calls
    ]
    answers = [arrays for arrays in answers if arrays[1:] and not is_exact(arrays[0])]
    fitting = [arrays for arrays in answers if tolerance.fits(arrays[0])]
    parts = tuple(
        replace(part, tolerance=_allowing(part.tolerance, [list(map(part.of, arrays)) for arrays in fitting]))
        for part in tolerance.parts
    )
    return replace(_allowing(tolerance, answers), parts=parts)


def _allowing(tolerance: Tolerance, answers: Sequence[Sequence[Array]]) -> Tolerance:
    step = max((_step(expected, requantized) for expected, *requantized in answers), default=0)
    if QUANTIZATION_STEPS * step <= tolerance.atol:
        return tolerance
    return replace(tolerance, atol=QUANTIZATION_STEPS * step, step=step, too_noisy=False, sensitivity=1)


def _step(expected: Array, requantized: Sequence[Array]) -> float:
    """How far an output moves when every quantized layer rounds afresh, and at least one level of its own."""
    ours = widened(expected)
    with np.errstate(invalid="ignore"):
        moves = np.abs(np.subtract(requantized, ours))
    levels = np.diff(np.unique(ours[np.isfinite(ours)]))
    # A few values that are far apart are no grid.
    level = float(levels.min()) if levels.size and levels.min() <= np.ptp(ours[np.isfinite(ours)]) / 100 else 0
    return max(float(moves[np.isfinite(moves)].max(initial=0)), level)
