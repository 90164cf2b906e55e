"""Resizing of the last two axes."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

from .declining import chosen, require
from .tensors import Array


def _between_corners(index: Array, old: int, new: int) -> Array:
    return index * (old - 1) / max(new - 1, 1)


# Where each index of the output samples the input.
_GRIDS: dict[str, Callable[..., Any]] = {
    "STRICT_ALIGN_CORNERS": _between_corners,
    "ALIGN_CORNERS": lambda index, old, new: _between_corners(index, old, new) if new > 1 else index + (old - 1) / 2,
    "DEFAULT": lambda index, old, new: index * old / new,
    "OFFSET_CORNERS": lambda index, old, new: (index + 0.5) * max(old - 1, 1) / new,
    "UNALIGN_CORNERS": lambda index, old, new: (index + 0.5) * old / new - 0.5,
}


def resize_bilinear(x: Array, target_size_height: Array, target_size_width: Array, sampling_mode: str) -> Array:
    grid = chosen(_GRIDS, "sampling_mode", sampling_mode)
    require(np.isfinite(x).all(), "of an infinity or a NaN")  # it may or may not spread to where its weight is zero
    for new in (int(target_size_width), int(target_size_height)):
        old = x.shape[-1]
        points = np.clip(grid(np.arange(new), old, new), 0, old - 1)
        before = points.astype(np.int64)
        share = points - before
        x = (x[..., before] * (1 - share) + x[..., np.minimum(before + 1, old - 1)] * share).swapaxes(-1, -2)
    return x


def resize_nearest_neighbor(x: Array, target_size_height: Array, target_size_width: Array) -> Array:
    for axis, new in ((-2, int(target_size_height)), (-1, int(target_size_width))):
        # The specification does not say which neighbour is nearest. Only at whole factors do the usual rules agree.
        require(new % x.shape[axis] == 0, "by a factor that is not whole")
        x = x.repeat(new // x.shape[axis], axis)
    return x


def resize(x: Array, shape: Array, resized_dims: Array, interpolation_mode: str, sampling_mode: str) -> Array:
    # How NEAREST_NEIGHBOR rounds a sampling point is not specified, and matters even at whole factors.
    require(interpolation_mode == "LINEAR", f"with interpolation_mode `{interpolation_mode}`")
    require(resized_dims == 2, f"of {resized_dims} axes")
    require(np.all(shape[-2:] > 0), "with a 0 in its shape")
    return resize_bilinear(x, shape[-2], shape[-1], sampling_mode)


def _scaled(size: int, factor: Array) -> int:
    exact = int(size * float(factor))
    require(exact == int(np.float32(size) * np.float32(factor)), "to a size that depends on rounding")
    return exact


def upsample_nearest_neighbor(x: Array, scale_factor_height: Array, scale_factor_width: Array) -> Array:
    height, width = _scaled(x.shape[-2], scale_factor_height), _scaled(x.shape[-1], scale_factor_width)
    return resize_nearest_neighbor(x, height, width)


def upsample_bilinear(
    x: Array,
    scale_factor_height: Array,
    scale_factor_width: Array,
    align_corners: Array,
    half_pixel_centers: Array = None,
) -> Array:
    if align_corners:
        require(not half_pixel_centers, "with both align_corners and half_pixel_centers")
        mode = "STRICT_ALIGN_CORNERS"
    else:
        mode = "UNALIGN_CORNERS" if half_pixel_centers is None or half_pixel_centers else "DEFAULT"
    height, width = _scaled(x.shape[-2], scale_factor_height), _scaled(x.shape[-1], scale_factor_width)
    return resize_bilinear(x, height, width, mode)


OPS: dict[str, Callable[..., Any]] = {
    "resize": resize,
    "resize_bilinear": resize_bilinear,
    "resize_nearest_neighbor": resize_nearest_neighbor,
    "upsample_bilinear": upsample_bilinear,
    "upsample_nearest_neighbor": upsample_nearest_neighbor,
}
