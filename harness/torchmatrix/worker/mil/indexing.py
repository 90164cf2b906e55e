"""Slices, gathers and other selections by position."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

from .declining import require
from .tensors import Array


def slice_by_index(
    x: Array,
    begin: Array,
    end: Array,
    stride: Array = None,
    begin_mask: Array = None,
    end_mask: Array = None,
    squeeze_mask: Array = None,
) -> Array:
    given = [item for item in (begin, end, stride, begin_mask, end_mask, squeeze_mask) if item is not None]
    require(all(len(item) == x.ndim for item in given), "with bounds for another rank")
    index: list[Any] = []
    for axis in range(x.ndim):
        first = None if begin_mask is not None and begin_mask[axis] else int(begin[axis])
        stop = None if end_mask is not None and end_mask[axis] else int(end[axis])
        squeezed = squeeze_mask is not None and squeeze_mask[axis]
        index.append((first or 0) if squeezed else slice(first, stop, None if stride is None else int(stride[axis])))
    return x[tuple(index)]


def slice_by_size(x: Array, begin: Array, size: Array) -> Array:
    require(len(begin) == len(size) == x.ndim, "with bounds for another rank")
    index = []
    for length, start, count in zip(x.shape, begin.tolist(), size.tolist()):
        first = start + length if start < 0 else start
        stop = length if count == -1 else first + count
        require(0 <= first < stop <= length, "with a slice that is empty or out of range")
        index.append(slice(first, stop))
    return x[tuple(index)]


def crop(x: Array, crop_height: Array, crop_width: Array) -> Array:
    require(min(*crop_height, *crop_width) >= 0, "by a negative amount")
    (top, bottom), (left, right) = crop_height, crop_width
    require(top + bottom < x.shape[-2] and left + right < x.shape[-1], "that leaves nothing")
    return x[..., top : x.shape[-2] - bottom, left : x.shape[-1] - right]


def _check_indices(indices: Array, size: Any, from_the_end: bool) -> None:
    require(from_the_end or np.all(indices >= 0), "with a negative index")
    require(np.all((-size <= indices) & (indices < size)), "with an index out of range")


def _for_each_in_batch(gather_one: Callable[..., Any], x: Array, indices: Array, batch_dims: int) -> Array:
    batch = x.shape[:batch_dims]
    require(batch_dims >= 0 and batch == indices.shape[:batch_dims], "with batches that differ")
    parts = [gather_one(x[position], indices[position]) for position in np.ndindex(*batch)]
    return np.stack(parts).reshape(batch + parts[0].shape)


def gather(
    x: Array, indices: Array, axis: Array, ios: int, batch_dims: Array = 0, validate_indices: Array = False
) -> Array:
    _check_indices(indices, x.shape[int(axis)], from_the_end=ios < 17)
    inner_axis = range(x.ndim)[int(axis)] - int(batch_dims)
    require(inner_axis >= 0, "along a batch axis")
    return _for_each_in_batch(lambda part, at: np.take(part, at, inner_axis), x, indices, int(batch_dims))


def gather_along_axis(x: Array, indices: Array, axis: Array, ios: int, validate_indices: Array = False) -> Array:
    _check_indices(indices, x.shape[int(axis)], from_the_end=ios < 17)
    same_elsewhere = np.array_equal(np.delete(x.shape, int(axis)), np.delete(indices.shape, int(axis)))
    require(same_elsewhere, "with indices of another shape")
    return np.take_along_axis(x, indices, int(axis))


def gather_nd(x: Array, indices: Array, batch_dims: Array = 0, validate_indices: Array = False) -> Array:
    _check_indices(indices, np.array(x.shape[int(batch_dims) :][: indices.shape[-1]]), from_the_end=False)
    return _for_each_in_batch(lambda part, at: part[tuple(np.moveaxis(at, -1, 0))], x, indices, int(batch_dims))


def one_hot(indices: Array, one_hot_vector_size: Array, axis: Array, on_value: Array, off_value: Array) -> Array:
    _check_indices(indices, one_hot_vector_size, from_the_end=False)
    hot = indices[..., None] == np.arange(int(one_hot_vector_size))
    return np.where(np.moveaxis(hot, -1, int(axis)), on_value, off_value)


def band_part(x: Array, lower: Array, upper: Array) -> Array:
    below_diagonal = np.arange(x.shape[-2])[:, None] - np.arange(x.shape[-1])
    band = ((lower < 0) | (below_diagonal <= lower)) & ((upper < 0) | (-below_diagonal <= upper))
    # The specification both sets the rest to zero and multiplies it by zero.
    require(np.all(band | np.isfinite(x)), "with an infinity or a NaN outside the band")
    return np.where(band, x, np.zeros_like(x))


OPS: dict[str, Callable[..., Any]] = {
    "band_part": band_part,
    "crop": crop,
    "gather": gather,
    "gather_along_axis": gather_along_axis,
    "gather_nd": gather_nd,
    "non_zero": lambda x: np.argwhere(x),
    "one_hot": one_hot,
    "slice_by_index": slice_by_index,
    "slice_by_size": slice_by_size,
}
