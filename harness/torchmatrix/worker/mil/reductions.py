"""Reductions, running sums and ranking."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

from .declining import Unspecified, require
from .tensors import Array


def _reduction(reduce: Callable[..., Any]) -> Callable[..., Any]:
    def op(x: Array, keep_dims: Array, axes: Array = None) -> Array:
        require(axes is None or axes.size, "over no axes")
        over = None if axes is None else tuple(axes.tolist())
        # NumPy sums naively along most axes, which loses too much in float32.
        return reduce(x.astype(np.float64), axis=over, keepdims=bool(keep_dims))

    return op


def _log_sum_exp(x: Array, axis: Any, keepdims: bool) -> Array:
    peak = x.max(axis, keepdims=True)
    require(not np.isinf(peak).any(), "with an infinite maximum")
    result = peak + np.log(np.exp(x - peak).sum(axis, keepdims=True))
    return result if keepdims else result.squeeze(axis)


def cumsum(x: Array, axis: Array, exclusive: Array, reverse: Array) -> Array:
    direction = -1 if reverse else 1
    sums = np.cumsum(np.moveaxis(x, int(axis), 0)[::direction], 0, dtype=np.float64)
    if exclusive:
        sums = np.concatenate([np.zeros_like(sums[:1]), sums[:-1]])
    return np.moveaxis(sums[::direction], 0, int(axis))


def _ranked(x: Array, count: int, axis: int, ascending: bool) -> list[Any]:
    """The first values in order, and their indices, which MIL leaves open among equals."""
    require(not np.isnan(x).any(), "of a NaN")
    rows = np.moveaxis(x, axis, -1)
    order = np.argsort(rows if ascending else -rows, -1)[..., : count + 1]
    leaders = np.take_along_axis(rows, order, -1)
    values, indices = (np.moveaxis(array[..., :count], -1, axis) for array in (leaders, order))
    return [values, Unspecified("with a tie") if np.any(leaders[..., 1:] == leaders[..., :-1]) else indices]


def topk(
    x: Array,
    k: Array,
    axis: Array,
    ascending: Array,
    ios: int,
    sort: Array = True,
    return_indices: Array = True,
    output_indices_dtype: str = "int32",  # the output declares the same
) -> list[Any]:
    size = x.shape[int(axis)]
    count = size if k == -1 and ios >= 17 else int(k)
    require(0 < count <= size, f"with k = {k} of {size}")
    require(sort or count == 1, "in no particular order")
    return _ranked(x, count, int(axis), bool(ascending))[: 2 if return_indices else 1]


def _index_of_first(ascending: bool) -> Callable[..., Any]:
    def op(x: Array, axis: Array, keep_dims: Array, output_dtype: str = "int32") -> Array:
        _, indices = _ranked(x, 1, int(axis), ascending)
        return indices if keep_dims or isinstance(indices, Unspecified) else indices.squeeze(int(axis))

    return op


OPS: dict[str, Callable[..., Any]] = {
    "argsort": lambda x, axis, ascending: _ranked(x, x.shape[int(axis)], int(axis), bool(ascending))[1],
    "cumsum": cumsum,
    "reduce_argmax": _index_of_first(ascending=False),
    "reduce_argmin": _index_of_first(ascending=True),
    "reduce_l1_norm": _reduction(lambda x, **over: np.abs(x).sum(**over)),
    "reduce_l2_norm": _reduction(lambda x, **over: np.sqrt(np.square(x).sum(**over))),
    "reduce_log_sum": _reduction(lambda x, **over: np.log(x.sum(**over))),
    "reduce_log_sum_exp": _reduction(_log_sum_exp),
    "reduce_max": _reduction(np.max),
    "reduce_mean": _reduction(np.mean),
    "reduce_min": _reduction(np.min),
    "reduce_prod": _reduction(np.prod),
    "reduce_sum": _reduction(np.sum),
    "reduce_sum_square": _reduction(lambda x, **over: np.square(x).sum(**over)),
    "topk": topk,
}
