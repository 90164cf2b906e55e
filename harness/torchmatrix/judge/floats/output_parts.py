"""Finds the parts of unlike scale in one output, such as the boxes and the scores in a detector's only tensor."""

from collections.abc import Sequence

import numpy as np

from torchmatrix.judge.tolerance import Array, Part, Precision, derive

# Places that are small by chance have the same noise as the rest. A few values say little of their noise.
MANY_VALUES = 32
GAP, GAP_WITH_LITTLE_EVIDENCE = 3, 30
WIDEST_RANGE = 100  # within one part, even if it has no gap
DEAD = 2**-40  # trained networks have channels this far below the rest, which a runtime may flush to zero
LARGEST_NOISE = 1e-4  # of a part's scale; more comes from a step in the model


def find_parts(
    values: Sequence[Array], errors: Sequence[Array], model: Precision, backend: Precision
) -> tuple[Part, ...]:
    """From eager's values and their distances from float64, for each input. Empty if the output is of one scale."""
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
    return tuple(_part(values, errors, axis, np.sort(group), model, backend) for group in groups)


def _split_along(axis: int, values: Sequence[Array], errors: Sequence[Array]) -> tuple[float, list[Array]]:
    """How many times larger the first group of places is than the last, and the groups."""
    scales = _peaks(values, axis).max(0)
    scales = np.where(scales < DEAD * scales.max(), 0, scales)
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
    """For each input and each place along the axis."""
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
    values: Sequence[Array], errors: Sequence[Array], axis: int, indexes: Array, model: Precision, backend: Precision
) -> Part:
    own = [np.take(array, indexes, axis) for array in values]
    noises = [float(np.take(array, indexes, axis).max()) for array in errors]
    # A score may be large, and so have its largest error, on one input only.
    if noises and max(noises) <= LARGEST_NOISE * max(float(np.abs(array).max()) for array in own):
        noises = [max(noises)]
    return Part(axis, tuple(map(int, indexes)), derive(own, noises, model, backend))
