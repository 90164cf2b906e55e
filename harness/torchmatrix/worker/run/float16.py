"""Runs the rounded copy of a float16 artifact, and finds the layer whose rounding moves its outputs most."""

from __future__ import annotations

import math

import numpy as np

from ..backends.interface import Arrays
from ..backends.rounded_copy import RoundedCopy
from ..protocol.messages import RoundingLayer
from .timing import TimedRunner

FEWEST_IN_A_CHANNEL = 16  # values, for it to have a scale of its own
NEGLIGIBLE = 1e-5  # of an output's largest value


class RoundedCalls:
    """Calls the copy, and remembers the inputs on which it was furthest from the artifact itself."""

    def __init__(self, copy: RoundedCopy, run_copy: TimedRunner, run_artifact: TimedRunner) -> None:
        self._copy = copy
        self._run_copy = run_copy
        self._run_artifact = run_artifact
        self.furthest = -1.0
        self._inputs: Arrays = []

    def __call__(self, inputs: Arrays) -> tuple[Arrays, float]:
        outputs = self.rounding(len(self._copy.layers), inputs)
        found = distance(outputs, self._run_artifact(inputs)[0])
        if found > self.furthest:
            self.furthest, self._inputs = found, inputs
        return outputs, 0

    def rounding(self, layers: int, inputs: Arrays) -> Arrays:
        """The outputs if only that many layers round, from the first on."""
        self._copy.rounded = layers
        return self._run_copy(inputs)[0]

    def first_layer(self) -> RoundingLayer | None:
        """The layer with which the rounding has done half its harm, by bisection.

        The first value out of range would not do: a mask may overflow to -inf, and be none the worse.
        """
        low, high = 0, len(self._copy.layers)
        exact = self.rounding(low, self._inputs)
        whole = distance(self.rounding(high, self._inputs), exact)
        if not whole:
            return None
        while high - low > 1:
            middle = (low + high) // 2
            is_harmed = distance(self.rounding(middle, self._inputs), exact) >= min(whole, 1) / 2
            low, high = (low, middle) if is_harmed else (middle, high)
        self.rounding(low, self._inputs)
        sizes = [abs(value) for value in self._copy.extremes(low) if math.isfinite(value)]
        return RoundingLayer(self._copy.layers[low], max(sizes, default=None))


def distance(outputs: Arrays, exact: Arrays) -> float:
    """The largest relative error. Indices count only if no float differs, since a tie may tip them."""
    pairs = [(own, wanted) for own, wanted in zip(outputs, exact) if own.size or wanted.size]
    floats = [_relative_error(own, wanted) for own, wanted in pairs if wanted.dtype.kind == "f"]
    others = [float(not np.array_equal(own, wanted)) for own, wanted in pairs if wanted.dtype.kind != "f"]
    return max(floats, default=0) or max(others, default=0)


def _relative_error(own: np.ndarray, wanted: np.ndarray) -> float:
    if own.shape != wanted.shape:
        return 1
    is_finite = np.isfinite(wanted)
    own, wanted = (np.where(is_finite, array, 0).astype(np.float64) for array in (own, wanted))
    if not np.isfinite(own).all():
        return math.inf
    sizes = np.abs(wanted)
    scale = np.median(sizes[sizes > 0]) if sizes.any() else 1.0
    for axis, length in enumerate(wanted.shape):  # scores may lie beside boxes
        if wanted.size >= FEWEST_IN_A_CHANNEL * length:
            others = tuple(other for other in range(wanted.ndim) if other != axis)
            scale = np.minimum(scale, sizes.mean(others, keepdims=True))
    return float((np.abs(own - wanted) / (sizes + np.maximum(scale, NEGLIGIBLE * (sizes.max() or 1)))).max())
