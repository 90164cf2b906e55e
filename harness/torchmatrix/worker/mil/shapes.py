"""Ops that make, join or rearrange tensors."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

from .declining import chosen, require
from .tensors import Array

_PAD_MODES: dict[str, Any] = {"constant": "constant", "reflect": "reflect", "replicate": "edge"}


def reshape(x: Array, shape: Array, ios: int) -> Array:
    sizes = shape.tolist()
    require(all(size >= -1 for size in sizes), "to a negative size")
    if 0 in sizes:
        require(ios >= 17 or len(sizes) == x.ndim, "with a 0 in a shape of another rank")
        inherited = ((1,) * len(sizes) + x.shape)[-len(sizes) :]  # matched from the right
        sizes = [size or own for size, own in zip(sizes, inherited)]
    return x.reshape(sizes)


def expand_dims(x: Array, axes: Array) -> Array:
    positions = range(x.ndim + len(axes))
    for axis in sorted(positions[axis] for axis in axes.tolist()):
        x = np.expand_dims(x, axis)
    return x


def squeeze(x: Array, axes: Array = None) -> Array:
    require(axes is None or axes.size, "over no axes")
    return x.squeeze(None if axes is None else tuple(axis for axis in axes.tolist() if x.shape[axis] == 1))


def flatten2d(x: Array, axis: Array) -> Array:
    return x.reshape(int(np.prod(x.shape[: int(axis)])), -1)


def concat(values: list[Array], axis: Array, interleave: Array) -> Array:
    parts = [np.atleast_1d(value) for value in values]
    joined = np.concatenate(parts, int(axis))
    return np.stack(parts, int(axis) % joined.ndim + 1).reshape(joined.shape) if interleave else joined


def split(x: Array, axis: Array, num_splits: Array = None, split_sizes: Array = None) -> list[Array]:
    if split_sizes is None:
        return list(np.split(x, int(num_splits), int(axis)))
    require(split_sizes.min() >= 0 and split_sizes.sum() == x.shape[int(axis)], "with sizes that do not add up")
    return list(np.split(x, np.cumsum(split_sizes)[:-1], int(axis)))


def tile(x: Array, reps: Array) -> Array:
    require(len(reps) == x.ndim, "with reps for another rank")
    require(np.all(reps > 0), "with reps below 1")
    return np.tile(x, reps)


def pad(x: Array, pad: Array, mode: str, constant_val: Array) -> Array:
    numpy_mode = chosen(_PAD_MODES, "mode", mode)
    require(np.all(pad >= 0), "by a negative amount")
    amounts = [[0, 0]] * (x.ndim - len(pad) // 2) + pad.reshape(-1, 2).tolist()
    if mode == "constant":
        return np.pad(x, amounts, constant_values=constant_val)
    limits = [size - 1 if mode == "reflect" else size for size in x.shape]
    require(all(max(pair) <= limit for pair, limit in zip(amounts, limits)), f"with more to {mode} than there is")
    return np.pad(x, amounts, numpy_mode)


def range_1d(start: Array, end: Array, step: Array) -> Array:
    exact = (float(end) - float(start)) / float(step)
    require(np.ceil(exact) == np.ceil((end - start) / step), "with a length that depends on rounding")
    return float(start) + float(step) * np.arange(np.ceil(exact))


def _blocks_to_space(x: Array, factor: int, channels_outermost: bool) -> Array:
    batch, _, height, width = x.shape
    if channels_outermost:
        blocks = x.reshape(batch, -1, factor, factor, height, width).transpose(0, 1, 4, 2, 5, 3)
    else:
        blocks = x.reshape(batch, factor, factor, -1, height, width).transpose(0, 3, 4, 1, 5, 2)
    return blocks.reshape(batch, -1, height * factor, width * factor)


def _blocks_to_depth(x: Array, factor: int, channels_outermost: bool) -> Array:
    batch, channels, height, width = x.shape
    blocks = x.reshape(batch, channels, height // factor, factor, width // factor, factor)
    order = (0, 1, 3, 5, 2, 4) if channels_outermost else (0, 3, 5, 1, 2, 4)
    return blocks.transpose(order).reshape(batch, -1, height // factor, width // factor)


OPS: dict[str, Callable[..., Any]] = {
    "concat": concat,
    "depth_to_space": lambda x, block_size: _blocks_to_space(x, int(block_size), channels_outermost=False),
    "expand_dims": expand_dims,
    "fill": lambda shape, value: np.full(shape.tolist(), value),
    "fill_like": lambda ref_tensor, value: np.full(ref_tensor.shape, value),
    "flatten2d": flatten2d,
    "pad": pad,
    "pixel_shuffle": lambda x, upscale_factor: _blocks_to_space(x, int(upscale_factor), channels_outermost=True),
    "pixel_unshuffle": lambda x, downscale_factor: _blocks_to_depth(x, int(downscale_factor), channels_outermost=True),
    "range_1d": range_1d,
    "reshape": reshape,
    "reverse": lambda x, axes=None: np.flip(x, None if axes is None else tuple(axes.tolist())),
    "shape": lambda x: np.array(x.shape),
    "space_to_depth": lambda x, block_size: _blocks_to_depth(x, int(block_size), channels_outermost=False),
    "split": split,
    "squeeze": squeeze,
    "stack": lambda values, axis: np.stack(values, int(axis)),
    "tile": tile,
    "transpose": lambda x, perm: x.transpose(perm.tolist()),
}
