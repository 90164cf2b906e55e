"""Gives each output, and each part of it, a tolerance from how far eager torch is from its float64 self."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from torchmatrix.judge.detections import DetectionList, Outputs
from torchmatrix.judge.floats.values import compare
from torchmatrix.judge.tolerance import (
    Array,
    Part,
    Precision,
    Tolerance,
    derive,
    is_exact,
    mask_floor,
    widened,
    without_masks,
)

LOOSE = Tolerance(atol=0, rtol=1e-2)  # pairs detections across precisions, before the noise is known
STEP_EPSILONS = 8192  # an error beyond this many, at the output's scale, is no rounding error
# Places that are small by chance have the same noise as the rest. A few values say little of their noise.
MANY_VALUES = 32
GAP, GAP_WITH_LITTLE_EVIDENCE = 3, 30
WIDEST_RANGE = 100  # within one part, even if it has no gap
FLUSHED = 2**-40  # trained networks have channels this far below the rest, which a runtime may flush to zero
DEAD_SHARE, LARGEST_DEAD, LARGEST_DEAD_SCORE = 1e-5, 1e-3, 1e-5
LARGEST_NOISE = 1e-4  # of a part's scale; more comes from a step in the model


def derive_tolerances(
    eager: Sequence[Outputs],
    float64: Sequence[Outputs | None],
    lists: Sequence[DetectionList],
    model: Precision,
    backend: Precision,
) -> dict[str, Tolerance]:
    pairs = [(sample, precise) for sample, precise in zip(eager, float64, strict=True) if precise]
    listed = _noise_of_detections(pairs, lists)
    tolerances = {}
    for name in dict.fromkeys(name for sample in eager for name in sample):
        arrays = [sample[name] for sample in eager if name in sample]
        if is_exact(arrays[0]):
            tolerances[name] = Tolerance(0, 0)
            continue
        floor = mask_floor(arrays)
        values = without_masks(arrays, floor)
        if name in listed:
            tolerances[name] = derive(values, listed[name], model, backend)
            continue
        step = STEP_EPSILONS * model.epsilon * max(float(np.abs(array).max(initial=0)) for array in values)
        errors = [
            _rounding_errors(sample[name], precise[name], floor, step)
            for sample, precise in pairs
            if name in sample and sample[name].shape == precise[name].shape
        ]
        whole = derive(values, [float(error.max(initial=0)) for error in errors], model, backend)
        tolerances[name] = replace(whole, parts=find_parts(values, errors, whole, model, backend))
    return tolerances


def _rounding_errors(ours: Array, precise: Array, mask_floor: float, step: float) -> Array:
    """Eager's distances from float64, except at masks and at the few values that landed across a step."""
    with np.errstate(invalid="ignore", over="ignore"):
        errors = np.abs(widened(ours) - widened(precise))
        errors = np.where(np.isfinite(errors) & (np.abs(widened(ours)) < mask_floor), errors, 0)
    jumps = errors > step
    is_smooth_elsewhere = jumps.any() and np.median(errors) <= step / 100
    return np.where(jumps, 0, errors) if is_smooth_elsewhere else errors


def _noise_of_detections(
    pairs: Sequence[tuple[Outputs, Outputs]], lists: Sequence[DetectionList]
) -> dict[str, list[float]]:
    noise: dict[str, list[float]] = {name: [] for detections in lists for name in detections.members}
    for detections in lists:
        for sample, precise in pairs:
            ours = {name: array if is_exact(array) else widened(array) for name, array in sample.items()}
            ours = {name: ours[name] for name in detections.members}
            theirs = [precise[name] if is_exact(precise[name]) else widened(precise[name]) for name in ours]
            comparison = compare(ours, theirs, dict.fromkeys(ours, LOOSE), [detections])
            # A detection that only one precision finds is a step in the model, not rounding noise.
            for name, error in () if comparison.differences else comparison.errors.items():
                if math.isfinite(error):
                    noise[name].append(error)
    return noise


def find_parts(
    values: Sequence[Array], errors: Sequence[Array], whole: Tolerance, model: Precision, backend: Precision
) -> tuple[Part, ...]:
    """The parts of unlike scale in one output, such as the boxes and the scores in a detector's only tensor."""
    values, errors = ([array for array in arrays if array.size] for arrays in (values, errors))
    if not values or len({array.ndim for array in (*values, *errors)}) > 1:
        return ()
    best: tuple[float, int, list[Array]] = (0, 0, [])
    for axis in range(values[0].ndim):
        if len({array.shape[axis] for array in (*values, *errors)}) == 1:
            contrast, groups = _split_along(axis, values, errors)
            if contrast > best[0]:
                best = contrast, axis, groups
    _, axis, groups = best
    return tuple(_part(values, errors, axis, np.sort(group), whole, model, backend) for group in groups)


def _split_along(axis: int, values: Sequence[Array], errors: Sequence[Array]) -> tuple[float, list[Array]]:
    """How many times larger the first group of places is than the last, and the groups."""
    scales = _peaks(values, axis).max(0)
    scales = np.where(scales < FLUSHED * scales.max(), 0, scales)
    noises = _peaks(errors, axis).max(0) if errors else None
    values_a_place = sum(array.size for array in values) // len(scales)
    # Class numbers would bridge the gap between boxes and scores, so they are first set aside.
    integers = (_peaks([array % 1 for array in values], axis).max(0) == 0) & (scales > 1)
    for aside in (integers, np.zeros_like(integers)):
        groups = _groups(np.where(aside, 0, scales), noises, values_a_place)
        if groups[1:]:
            contrast = float(scales[groups[0]].max() / scales[groups[-1]].max())
            groups[0] = np.concatenate([groups[0], np.flatnonzero(scales == 0)])
            return contrast, [*groups, np.flatnonzero(aside)] if aside.any() else groups
    return 0, []


def _peaks(arrays: Sequence[Array], axis: int) -> Array:
    """The largest magnitude for each input and each place along the axis."""
    others = tuple(other for other in range(arrays[0].ndim) if other != axis)
    return np.stack([np.abs(array).max(others) for array in arrays])


def _groups(scales: Array, noises: Array | None, values_a_place: int) -> list[Array]:
    """The places that are not always zero, from the largest down."""
    order = np.argsort(-scales, kind="stable")[: np.count_nonzero(scales)]
    groups = []
    while cut := _next_cut(scales[order], None if noises is None else noises[order], values_a_place):
        groups.append(order[:cut])
        order = order[cut:]
    return [*groups, order]


def _next_cut(scales: Array, noises: Array | None, values_a_place: int) -> int:
    """How many of these falling scales make up the first part. 0 if all do."""
    if len(scales) < 2:
        return 0
    below = scales[1:]
    many = np.arange(len(below), 0, -1) * values_a_place >= MANY_VALUES
    gap = np.where(many & (noises is not None), GAP, GAP_WITH_LITTLE_EVIDENCE)
    cuts = (scales[:-1] >= gap * below) | ((noises is not None) & (scales[0] >= WIDEST_RANGE * below))
    if noises is not None:
        noise_above, noise_below = np.maximum.accumulate(noises)[:-1], np.maximum.accumulate(noises[::-1])[::-1][1:]
        # Values that are computed exactly, such as class numbers, have no noise to compare with.
        cuts &= np.maximum(noise_above, 2**-24 * scales[0]) >= gap * noise_below
    return int(np.argmax(cuts)) + 1 if cuts.any() else 0


def _part(
    values: Sequence[Array],
    errors: Sequence[Array],
    axis: int,
    indexes: Array,
    whole: Tolerance,
    model: Precision,
    backend: Precision,
) -> Part:
    own = [np.take(array, indexes, axis) for array in values]
    noises = [float(np.take(array, indexes, axis).max()) for array in errors]
    # A score may be large, and so have its largest error, on one input only.
    if noises and max(noises) <= LARGEST_NOISE * max(float(np.abs(array).max()) for array in own):
        noises = [max(noises)]
    tolerance = derive(own, noises, model, backend)
    underflow = min(max(model.smallest_in_part, backend.smallest_in_part), whole.atol)
    tolerance = replace(tolerance, atol=max(tolerance.atol, underflow))
    return Part(axis, tuple(map(int, indexes)), tolerance, _is_dead(own, whole))


def _is_dead(values: Sequence[Array], whole: Tolerance) -> bool:
    """Whether a part is tiny, both beside its output and in itself. Faint scores beside boxes are not."""
    low, high = min(float(array.min()) for array in values), max(float(array.max()) for array in values)
    may_be_scores = 0 <= 2 * low <= high
    return max(high, -low) < min(DEAD_SHARE * whole.scale, LARGEST_DEAD_SCORE if may_be_scores else LARGEST_DEAD)
