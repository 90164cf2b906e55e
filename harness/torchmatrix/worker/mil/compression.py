"""Weights that are stored as integers."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

from .tensors import Array


def constexpr_affine_dequantize(quantized_data: Array, zero_point: Array, scale: Array, axis: Array) -> Array:
    shape = [1] * quantized_data.ndim
    shape[int(axis)] = -1
    return np.reshape(scale, shape) * (quantized_data - np.reshape(zero_point, shape)).astype(np.float32)


def constexpr_blockwise_shift_scale(data: Array, scale: Array, offset: Array | None = None) -> Array:
    def for_each_value(blocks: Array) -> Array:
        for axis, (size, count) in enumerate(zip(data.shape, blocks.shape)):
            blocks = np.repeat(blocks, size // count, axis)
        return blocks

    shifted = data if offset is None else data - for_each_value(offset)
    return for_each_value(scale) * shifted.astype(np.float32)


OPS: dict[str, Callable[..., Any]] = {
    "constexpr_affine_dequantize": constexpr_affine_dequantize,
    "constexpr_blockwise_shift_scale": constexpr_blockwise_shift_scale,
}
