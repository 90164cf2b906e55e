"""Moves arrays between their declared types and the wider ones that ops compute in."""

from __future__ import annotations

from typing import Any

import numpy as np

from .declining import require

Array = Any  # a NumPy array of any rank, or a NumPy scalar


def widened(value: Any) -> Any:
    """A value in the type that ops compute in. Integers widen too, so that an overflow can be seen."""
    if isinstance(value, str):
        return value
    wider = {"f": np.float32, "i": np.int64, "u": np.int64}.get(value.dtype.kind, value.dtype)
    return value.astype(wider, copy=False)


def narrowed(value: Array, dtype: Any) -> Array:
    """A value in its declared type. Only a float is rounded: MIL says nothing of overflow or of integer rounding."""
    value = np.asarray(value)
    result = value.astype(dtype, copy=False)
    require(result.dtype.kind == "f" or np.array_equal(result, value), f"with a value that {result.dtype} cannot hold")
    return result


def as_floats(value: Array) -> Array:
    require(value.dtype.kind == "f", "on integers")
    return np.array(value, dtype=np.float32, order="C")


def per_channel(values: Array, x: Array) -> Array:
    """Values shaped to broadcast along the second axis of x."""
    return values.reshape([x.shape[1]] + [1] * (x.ndim - 2))
