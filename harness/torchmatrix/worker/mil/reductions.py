"""Reductions, ranking and normalisation. They sum in float64, since NumPy sums naively along most axes."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

from .values import Array, Unspecified, per_channel, require


def _reduction(reduce: Callable[..., Any]) -> Callable[..., Any]:
    def op(x: Array, keep_dims: Array, axes: Array = None) -> Array:
        require(axes is None or axes.size, "over no axes")
        over = None if axes is None else tuple(axes.tolist())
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


def _standardised(x: Array, axes: tuple[int, ...], epsilon: Array) -> Array:
    centred = x.astype(np.float64) - x.mean(axes, dtype=np.float64, keepdims=True)
    return centred / np.sqrt(np.square(centred).mean(axes, keepdims=True) + epsilon)


def _scaled_per_channel(x: Array, gamma: Array, beta: Array) -> Array:
    scaled = x if gamma is None else x * per_channel(gamma, x)
    return scaled if beta is None else scaled + per_channel(beta, x)


def batch_norm(
    x: Array, mean: Array, variance: Array, epsilon: Array, gamma: Array = None, beta: Array = None
) -> Array:
    return _scaled_per_channel((x - per_channel(mean, x)) / np.sqrt(per_channel(variance, x) + epsilon), gamma, beta)


def instance_norm(x: Array, epsilon: Array, gamma: Array = None, beta: Array = None) -> Array:
    require(x.ndim >= 3, "without spatial axes")
    return _scaled_per_channel(_standardised(x, tuple(range(2, x.ndim)), epsilon), gamma, beta)


def layer_norm(x: Array, axes: Array, epsilon: Array, gamma: Array = None, beta: Array = None) -> Array:
    normalised = [range(x.ndim)[axis] for axis in axes.tolist()]
    require(normalised, "over no axes")
    has_weights = gamma is not None or beta is not None
    require(not has_weights or normalised == sorted(normalised), "with weights for axes that are out of order")
    shape = [size if axis in normalised else 1 for axis, size in enumerate(x.shape)]
    result = _standardised(x, tuple(normalised), epsilon)
    scaled = result if gamma is None else result * gamma.reshape(shape)
    return scaled if beta is None else scaled + beta.reshape(shape)


def l2_norm(x: Array, epsilon: Array) -> Array:
    return x / np.sqrt(np.square(x, dtype=np.float64).sum((-3, -2, -1), keepdims=True) + epsilon)


def local_response_norm(x: Array, size: Array, alpha: Array, beta: Array, k: Array) -> Array:
    require(size % 2, "with an even size")  # the specification does not say which side gets the extra channel
    reach = int(size) // 2
    squares = np.pad(np.square(x, dtype=np.float64), [(0, 0), (reach, reach)] + [(0, 0)] * (x.ndim - 2))
    total = sum(squares[:, first : first + x.shape[1]] for first in range(int(size)))
    return x / (k + alpha / size * total) ** beta


OPS: dict[str, Callable[..., Any]] = {
    "argsort": lambda x, axis, ascending: _ranked(x, x.shape[int(axis)], int(axis), bool(ascending))[1],
    "batch_norm": batch_norm,
    "cumsum": cumsum,
    "instance_norm": instance_norm,
    "l2_norm": l2_norm,
    "layer_norm": layer_norm,
    "local_response_norm": local_response_norm,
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
