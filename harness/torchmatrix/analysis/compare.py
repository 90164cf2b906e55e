"""Compares the outputs of one call with what eager torch gave."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from torchmatrix.analysis.detections import DetectionList, Outputs, pair_up
from torchmatrix.analysis.tolerance import Array, Tolerance, is_exact, widened


@dataclass(frozen=True)
class Difference:
    kind: str
    output: str
    detail: str


@dataclass
class Comparison:
    differences: list[Difference] = field(default_factory=list)
    errors: dict[str, float] = field(default_factory=dict)  # the greatest absolute error of each output
    forgiven: int = 0
    excesses: dict[str, float] = field(default_factory=dict)  # beyond what rtol allows

    @property
    def atol_needed(self) -> float:
        """By every output, since an override replaces them all. Infinite if no tolerance would pass."""
        if any(difference.output not in self.excesses for difference in self.differences):
            return np.inf
        return max(self.excesses.values(), default=0)


def compare(
    expected: Outputs,
    arrays: Sequence[Array],
    tolerances: Mapping[str, Tolerance],
    detection_lists: Sequence[DetectionList],
    in_float64: Outputs | None = None,
) -> Comparison:
    """A value may also match `in_float64`: where torch disagrees with itself, either answer is right."""
    result = Comparison()
    if len(arrays) != len(expected):
        detail = f"{len(arrays)} outputs, where eager torch gives {len(expected)}"
        return Comparison([Difference("count", "the model", detail)])
    actual = dict(zip(expected, arrays, strict=True))
    listed = {name for detections in detection_lists for name in detections.members}
    for name in expected:
        if difference := _layout_difference(name, expected[name], actual[name], any_length=name in listed):
            result.differences.append(difference)
    if result.differences:
        return result
    pairs = {name: (expected[name], actual[name]) for name in expected if name not in listed}
    with np.errstate(invalid="ignore", over="ignore"):
        for detections in detection_lists:
            pairs |= _paired(expected, actual, detections, tolerances, result)
        for name, (ours, theirs) in pairs.items():
            second = in_float64.get(name) if in_float64 and name not in listed else None
            _compare_values(name, ours, theirs, second, tolerances[name], result)
    return result


def _layout_difference(name: str, expected: Array, actual: Array, any_length: bool) -> Difference | None:
    start = int(any_length)
    if actual.ndim != expected.ndim or actual.shape[start:] != expected.shape[start:]:
        return Difference("shape", name, f"shape {actual.shape}, where eager torch gives {expected.shape}")
    if actual.dtype != expected.dtype:
        return Difference("dtype", name, f"dtype {actual.dtype}, where eager torch gives {expected.dtype}")
    return None


def _paired(
    expected: Outputs,
    actual: Outputs,
    detections: DetectionList,
    tolerances: Mapping[str, Tolerance],
    result: Comparison,
) -> dict[str, tuple[Array, Array]]:
    lengths = sorted({len(actual[name]) for name in detections.members})
    pairing = pair_up(expected, actual, detections, tolerances) if len(lengths) == 1 else None
    if not pairing or not pairing.complete:
        counts = " or ".join(map(str, lengths))
        detail = f"{counts} detections, where eager torch finds {len(expected[detections.scores])}"
        result.differences.append(Difference("detections", detections.scores, detail))
        return {}
    result.forgiven += pairing.forgiven
    return {n: (expected[n][pairing.expected_rows], actual[n][pairing.actual_rows]) for n in detections.members}


def _compare_values(
    name: str, expected: Array, actual: Array, second: Array | None, tolerance: Tolerance, result: Comparison
) -> None:
    # Where the reference is not finite there is nothing to hold the back end to.
    error = np.where(np.isfinite(expected), _distance(expected, actual), 0)
    result.errors[name] = float(error.max(initial=0))
    nearest = error
    if second is not None and second.shape == expected.shape:
        nearest = np.minimum(error, _distance(second, actual))
    if is_exact(expected):
        excess, limit = np.where(nearest > 0, np.inf, 0), 0.0
    else:
        magnitude = np.where(np.isfinite(expected), np.abs(widened(expected)), 0)
        excess, limit = nearest - tolerance.rtol * magnitude, tolerance.atol
    result.excesses[name] = float(excess.max(initial=0))
    if wrong := int(np.count_nonzero(excess > limit)):
        worst = np.unravel_index(np.argmax(np.where(excess > limit, error, -1)), error.shape)
        detail = (
            f"{wrong} of {error.size} values wrong, by up to {error[worst]:.3g} at {list(map(int, worst))} "
            f"({actual[worst]:.7g}, where eager torch gives {expected[worst]:.7g})"
        )
        kind = "values" if np.isfinite(actual[worst]) else "non-finite values"
        result.differences.append(Difference(kind, name, detail))


def _distance(expected: Array, actual: Array) -> Array:
    gap = np.nan_to_num(np.abs(widened(expected) - widened(actual)), nan=np.inf, posinf=np.inf)
    # Two large integers can round to one float.
    return np.where(expected != actual, np.maximum(gap, 1), 0) if is_exact(expected) else np.asarray(gap)
