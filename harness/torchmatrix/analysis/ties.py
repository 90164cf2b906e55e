"""Which wrong-looking values eager torch could as well have given, had a tie gone the other way."""

from collections.abc import Mapping, Sequence

import numpy as np

from torchmatrix.analysis.tolerance import Array, is_exact, widened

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

    # Eager's own answer must be among them too, or they are not of the model that gave it.
    listed = alike("reordered", "requantized")
    explained = is_among(theirs, listed) & (is_among(ours, listed) | bool(others.get("requantized")))
    if rounded := alike("rounded"):
        low, high = np.minimum.reduce([ours, *rounded]), np.maximum.reduce([ours, *rounded])
        # After further layers, steps that go different ways can add up to more than those that all go one way.
        slack = allowance if is_exact(expected) else allowance + (high - low)
        moves = np.ptp(rounded, axis=0) > 0
        explained |= moves & (low - slack <= theirs) & (theirs <= high + slack)
    shuffled = alike("shuffled")
    anything = (np.ptp(shuffled, axis=0) > allowance) & np.isfinite(theirs) if shuffled else np.zeros_like(explained)
    return np.asarray(explained | anything), np.asarray(anything)


def quantization_step(expected: Array, others: Others) -> float:
    """How far an output moves when every quantized layer rounds afresh, and at least one level of its own."""
    requantized = [widened(array) for array in others.get("requantized", ()) if array.shape == expected.shape]
    if not requantized or is_exact(expected):
        return 0
    ours = widened(expected)
    with np.errstate(invalid="ignore"):
        moves = np.abs(np.subtract(requantized, ours))
    levels = np.diff(np.unique(ours[np.isfinite(ours)]))
    # A few values that are far apart are no grid.
    level = float(levels.min()) if levels.size and levels.min() <= np.ptp(ours[np.isfinite(ours)]) / 100 else 0
    return max(float(moves[np.isfinite(moves)].max(initial=0)), level)
