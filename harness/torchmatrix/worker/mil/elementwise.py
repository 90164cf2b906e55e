"""Elementwise arithmetic, comparisons and casts."""

from __future__ import annotations

import math
from typing import Any, Callable

import numpy as np

from .declining import chosen, require
from .tensors import Array, as_floats, narrowed

_CASTS = {"fp16": "float16", "fp32": "float32"}
_CASTS.update({name: name for name in ("bool", "int8", "int16", "int32", "uint8", "uint16")})


def cast(x: Array, dtype: str) -> Array:
    target = np.dtype(chosen(_CASTS, "dtype", dtype))
    if target.kind == "b":
        return x != 0
    return narrowed(np.trunc(x) if target.kind != "f" and x.dtype.kind == "f" else x, target)


def erf(x: Array) -> Array:
    return np.vectorize(math.erf, otypes=[np.float32])(as_floats(x))


def round_(x: Array) -> Array:
    require(not np.any(np.abs(x - np.trunc(x)) == 0.5), "with a value halfway between two integers")
    return np.rint(x)


def floor_div(x: Array, y: Array) -> Array:
    require(np.all(y != 0), "by zero")
    quotient = np.floor_divide(x, y)
    # 1.0 // 0.1 is 9, but floor(1.0 / 0.1) is 10, and the specification gives both definitions.
    require(np.all(quotient == np.floor(x / y)), "with a quotient within rounding of an integer")
    return quotient


def mod(x: Array, y: Array) -> Array:
    require(np.all(y != 0), "by zero")
    remainder = np.mod(x, y)
    require(np.all(remainder == np.fmod(x, y)), "with operands of opposite signs")
    return remainder


def power(x: Array, y: Array) -> Array:
    return np.power(x.astype(np.float64), y)  # integers would wrap around unseen


def _unary(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x: function(x)


def _binary(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, y: function(x, y)


def _extreme(function: Callable[..., Any]) -> Callable[..., Any]:
    def op(x: Array, y: Array) -> Array:
        result = function(x, y)
        # The documented formula drops some NaNs, and value inference keeps them all.
        require(not np.isnan(result).any(), "of a NaN")
        return result

    return op


_UNARY_IN_NUMPY = "abs ceil cos cosh exp exp2 floor logical_not sign sin sinh sqrt square tan tanh"
_BINARY_IN_NUMPY = "add equal greater greater_equal less less_equal logical_and logical_or logical_xor not_equal"

OPS: dict[str, Callable[..., Any]] = {
    **{name: _unary(getattr(np, name)) for name in _UNARY_IN_NUMPY.split()},
    **{name: _binary(getattr(np, name)) for name in _BINARY_IN_NUMPY.split()},
    "acos": _unary(np.arccos),
    "asin": _unary(np.arcsin),
    "atan": _unary(np.arctan),
    "atanh": _unary(np.arctanh),
    "cast": cast,
    "clip": lambda x, alpha, beta: np.minimum(np.maximum(x, alpha), beta),
    "erf": erf,
    "floor_div": floor_div,
    "identity": lambda x: x,
    "inverse": lambda x, epsilon: 1 / (x + epsilon),
    "log": lambda x, epsilon: np.log(x + epsilon),
    "maximum": _extreme(np.maximum),
    "minimum": _extreme(np.minimum),
    "mod": mod,
    "mul": _binary(np.multiply),
    "pow": power,
    "real_div": _binary(np.true_divide),
    "round": round_,
    "rsqrt": lambda x, epsilon: 1 / np.sqrt(x + epsilon),
    "select": lambda cond, a, b: np.where(cond, a, b),
    "sub": _binary(np.subtract),
    "threshold": lambda x, alpha: np.maximum(x, alpha),
}
