"""Which wrong-looking values eager torch could as well have given, had a tie gone the other way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from torchmatrix.judge.tolerance import Array, Tolerance, is_exact, widened

QUANTIZATION_STEPS = 1.5
Others = Mapping[str, Sequence[Array]]  # of one output, by how they came about


@dataclass(frozen=True)
class Ties:
    """Three sets of places in one output."""

    explained: Array  # eager torch could have given that very value
    undecided: Array  # a tie decides it, in more ways than could be tried
    loose: Array  # nearly all values tie, so that any index would do


def find_ties(expected: Array, actual: Array, others: Others, allowance: Array | float) -> Ties:
    """Looks for each of the `actual` values among the other answers, which came about in these ways:

    reordered: with the back end's own indices, where the model returns them and they tie. All other ties take turns.
    jittered: the same, but those are decided at random. Such an answer shows whether the turns missed any.
    arbitrary: with indices drawn at random, wherever those happen to tie.
    rounded, requantized: with roundings that go the other way.
    """
    ours, theirs = widened(expected), widened(actual)

    def alike(way: str) -> list[Array]:
        return [widened(array) for array in others.get(way, ()) if array.shape == expected.shape]

    def is_among(values: Array, answers: Sequence[Array]) -> Array:
        found = np.zeros(expected.shape, bool)
        for answer in answers:
            found |= (values == answer) | (np.abs(values - answer) <= allowance)
        return found

    # Across an upgrade, `expected` is another torch's answer, and need not be among this one's.
    reordered, jittered = alike("reordered"), alike("jittered")
    explained = is_among(theirs, reordered) & is_among(ours, reordered)
    undecided = explained & (is_exact(expected) and _repeated(theirs, [*reordered, *jittered]))
    if not all((is_among(one, reordered) | np.isnan(one)).all() for one in jittered):
        undecided |= ~explained & _within_reach(theirs, [ours, *reordered, *jittered], allowance)
    explained = (explained & ~undecided) | is_among(theirs, alike("requantized"))
    if rounded := alike("rounded"):
        low, high = np.minimum.reduce([ours, *rounded]), np.maximum.reduce([ours, *rounded])
        # After further layers, steps that go different ways can add up to more than those that all go one way.
        slack = allowance if is_exact(expected) else allowance + (high - low)
        moves = np.ptp(rounded, axis=0) > 0
        explained |= moves & (low - slack <= theirs) & (theirs <= high + slack)
    arbitrary = alike("arbitrary")
    loose = ~is_among(ours, arbitrary) & bool(arbitrary)
    return Ties(np.asarray(explained), np.asarray(undecided & ~explained), np.asarray(loose))


def _within_reach(values: Array, answers: Sequence[Array], allowance: Array | float) -> Array:
    """Where the answers vary, and a value is about as large as they are."""
    low, high = np.minimum.reduce(answers), np.maximum.reduce(answers)
    spread = np.where(np.isfinite(high - low), high - low, 0)
    reach = spread.max(initial=0)
    return np.asarray((spread > allowance) & (low - reach <= values) & (values <= high + reach))


def _repeated(indices: Array, answers: Sequence[Array]) -> Array:
    """The rows, along any axis, that hold an index twice, where no answer does. Top-k names each place once."""

    def has_repeats(array: Array, axis: int) -> Array:
        return np.asarray((np.diff(np.sort(array, axis), axis=axis) == 0).any(axis, keepdims=True))

    found = np.zeros(indices.shape, bool)
    for axis in range(indices.ndim):
        rows = has_repeats(indices, axis)
        for answer in answers:
            rows = rows & ~has_repeats(answer, axis) if rows.any() else rows
        found |= rows
    return found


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
