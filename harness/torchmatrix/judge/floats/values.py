"""Compares the outputs of one call with what eager torch gave."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from torchmatrix.judge.alignment import aligned_rows
from torchmatrix.judge.detections import DetectionList, Outputs, pair_up
from torchmatrix.judge.ties import Others, find_ties
from torchmatrix.judge.tolerance import Array, Tolerance, is_exact, widened
from torchmatrix.worker.protocol.arrays import complex_as_pairs

OWN_ERROR_FACTOR = 4


@dataclass(frozen=True)
class WrongValues:
    expected: Array
    actual: Array
    wrong: Array
    worst: tuple[int, ...]


@dataclass(frozen=True)
class Difference:
    kind: str
    output: str
    detail: str
    values: WrongValues | None = None


@dataclass
class Comparison:
    differences: list[Difference] = field(default_factory=list)
    errors: dict[str, float] = field(default_factory=dict)  # the greatest absolute error of each output
    excesses: dict[str, float] = field(default_factory=dict)  # beyond what rtol allows
    forgiven_detections: int = 0
    forgiven_values: dict[str, int] = field(default_factory=dict)
    undecided_values: dict[str, int] = field(default_factory=dict)  # they differ, and a tie may or may not be why
    unchecked_share: dict[str, float] = field(default_factory=dict)  # of an output, where any value would have done


def compare(
    expected: Outputs,
    arrays: Sequence[Array],
    tolerances: Mapping[str, Tolerance],
    detection_lists: Sequence[DetectionList],
    in_float64: Outputs | None = None,
    other_answers: Mapping[str, Others] | None = None,
) -> Comparison:
    """Compares one call's outputs. A value may also match `in_float64`, since either of torch's answers is right."""
    listed = {name for detections in detection_lists for name in detections.members}
    result = Comparison()
    if other_answers and len(arrays) == len(expected):
        arrays = [
            array if name in listed else _with_tied_rows(name, expected[name], array, other_answers[name], result)
            for name, array in zip(expected, arrays, strict=True)
        ]
    result.differences = layout_differences(expected, arrays, dict.fromkeys(listed, 0))
    if result.differences:
        return result
    actual = dict(zip(expected, map(complex_as_pairs, arrays), strict=True))
    pairs = {name: (expected[name], actual[name]) for name in expected if name not in listed}
    with np.errstate(invalid="ignore", over="ignore"):
        for detections in detection_lists:
            pairs |= _paired(expected, actual, detections, tolerances, result)
        for name, (ours, theirs) in pairs.items():
            second = in_float64.get(name) if in_float64 and name not in listed else None
            others = other_answers.get(name) if other_answers and name not in listed else None
            _compare_values(name, ours, theirs, second, others, tolerances[name], result)
    return result


def _with_tied_rows(name: str, expected: Array, actual: Array, others: Others, result: Comparison) -> Array:
    """An output with eager torch's rows, if it has gained or lost no more of them than ties with a threshold can."""
    shapes = [expected.shape, *(array.shape for array in others.get("rounded", ()))]
    if len({len(shape) for shape in (*shapes, actual.shape)}) > 1 or actual.dtype != expected.dtype:
        return actual
    free = [axis for axis, sizes in enumerate(zip(*shapes, strict=True)) if len(set(sizes)) > 1]
    if len(free) != 1 or _layout_difference(name, expected, actual, free[0]):
        return actual
    ours, theirs = (np.moveaxis(side, free[0], 0) for side in (expected, actual))
    tied, pairs = np.ptp([shape[free[0]] for shape in shapes]), aligned_rows(ours, theirs)
    if pairs is None and abs(len(ours) - len(theirs)) <= tied:
        result.undecided_values[name] = actual.size
        return expected
    if pairs is None or (unpaired := len(ours) + len(theirs) - 2 * len(pairs[0])) > tied:
        return actual
    if unpaired and not np.isfinite(np.delete(theirs, pairs[1], 0)).all():
        return actual
    result.forgiven_values |= {name: unpaired} if unpaired else {}
    lined_up = ours.copy()
    lined_up[pairs[0]] = theirs[pairs[1]]
    return np.moveaxis(lined_up, 0, free[0])


def layout_differences(expected: Outputs, arrays: Sequence[Array], free_axes: Mapping[str, int]) -> list[Difference]:
    """The differences in the number of outputs, or in their shapes and dtypes. A free axis may have any length."""
    if len(arrays) != len(expected):
        return [Difference("count", "the model", f"{len(arrays)} outputs, where eager torch gives {len(expected)}")]
    found = (
        _layout_difference(name, expected[name], complex_as_pairs(array), free_axes.get(name))
        for name, array in zip(expected, arrays, strict=True)
    )
    return list(filter(None, found))


def _layout_difference(name: str, expected: Array, actual: Array, free_axis: int | None) -> Difference | None:
    fixed = (axis for axis in range(expected.ndim) if axis != free_axis)
    if actual.ndim != expected.ndim or any(actual.shape[axis] != expected.shape[axis] for axis in fixed):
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
    result.forgiven_detections += pairing.forgiven
    return {n: (expected[n][pairing.expected_rows], actual[n][pairing.actual_rows]) for n in detections.members}


def _compare_values(
    name: str,
    expected: Array,
    actual: Array,
    second: Array | None,
    others: Others | None,
    tolerance: Tolerance,
    result: Comparison,
) -> None:
    error = nearest = _distance(expected, actual)
    if second is not None and second.shape == expected.shape:
        nearest = np.minimum(error, _distance(second, actual))
        if not is_exact(expected):  # where eager torch is unsure of a value, so may the back end be
            own_error = _distance(expected, second)
            nearest = nearest - np.where(own_error <= 2 * tolerance.scale, OWN_ERROR_FACTOR * own_error, 0)
    limit: Array | float = 0.0
    relative: Array | float = 0.0
    if is_exact(expected):
        excess = np.where(nearest > 0, np.inf, 0)
    else:
        relative = tolerance.rtol * np.where(np.isfinite(expected), np.abs(widened(expected)), 0)
        excess, limit = nearest - relative, tolerance.atol_at(expected)
    wrong = np.asarray(excess > limit)
    if others and wrong.any():
        ties = find_ties(expected, actual, others, limit + relative)
        if forgiven := np.count_nonzero(wrong & ties.explained):
            result.forgiven_values[name] = int(forgiven)
            result.unchecked_share[name] = float(ties.loose.mean())
        if undecided := np.count_nonzero(wrong & ties.undecided):
            result.undecided_values[name] = int(undecided)
        tied = wrong & (ties.explained | ties.undecided)
        error, excess, wrong = np.where(tied, 0, error), np.where(tied, 0, excess), wrong & ~tied
    result.errors[name] = float(np.where(np.isfinite(error) | wrong, error, 0).max(initial=0))
    result.excesses[name] = float(excess.max(initial=0))
    if wrong.any():
        worst = tuple(map(int, np.unravel_index(np.argmax(np.where(wrong, error, -1)), error.shape)))
        detail = (
            f"{np.count_nonzero(wrong)} of {error.size} values wrong, by up to {error[worst]:.3g} at {list(worst)} "
            f"({actual[worst]:.7g}, where eager torch gives {expected[worst]:.7g})"
        )
        kind = "values" if np.isfinite(actual[worst]) else "non-finite values"
        result.differences.append(Difference(kind, name, detail, WrongValues(expected, actual, wrong, worst)))


def _distance(expected: Array, actual: Array) -> Array:
    """The absolute difference, where NaN and each infinity equal themselves and are infinitely far from all else."""
    gap = np.nan_to_num(np.abs(widened(expected) - widened(actual)), nan=np.inf, posinf=np.inf)
    if is_exact(expected):  # two large integers can round to one float
        return np.where(expected != actual, np.maximum(gap, 1), 0)
    return np.where((expected == actual) | (np.isnan(expected) & np.isnan(widened(actual))), 0, gap)
