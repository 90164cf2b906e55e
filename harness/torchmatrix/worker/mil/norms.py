"""Normalisation. Statistics are summed in float64, since NumPy sums naively along most axes."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

from .declining import require
from .tensors import Array, per_channel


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
    "batch_norm": batch_norm,
    "instance_norm": instance_norm,
    "l2_norm": l2_norm,
    "layer_norm": layer_norm,
    "local_response_norm": local_response_norm,
}
